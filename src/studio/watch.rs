//! What a page is shown of the board.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::board::Run;
use super::reply::{Refusal, Reply, charts, problem};
use super::{Studio, lock, settings};
use crate::config::differing;
use crate::document::chart::{Chart, Lines, Series, Stroke};
use crate::document::{Curve, climb, curves};
use crate::files::Folder;
use crate::report::training::overfitting;

/// For each run, the settings in which it differs from others of its kind.
fn differences(runs: &[Run]) -> Vec<String> {
    let of = |run: &Run| {
        let alike = runs.iter().filter(|other| other.is_fine_tuning() == run.is_fine_tuning());
        let all: Vec<_> = alike.map(|other| settings::values(&other.config)).collect();
        let (differing, own) = (differing(&all), settings::values(&run.config));
        let stated = own.iter().filter(|(flag, _)| differing.contains(flag.as_str()));
        stated.map(|(flag, value)| format!("{flag}={value}")).collect::<Vec<_>>().join(" ")
    };
    runs.iter().map(of).collect()
}

/// The run's two curves, and the validation curves of the `others`, or without those their training curves.
/// A run keeps its colour, and a training curve is dashed.
fn learning(shown: &Run, others: &[usize], runs: &[Run]) -> Vec<Chart> {
    let (mut all, mut strokes) = (Vec::<Curve>::new(), HashMap::new());
    for (run, differences) in runs.iter().zip(differences(runs)).rev() {
        let validation = run.history.validation_curve();
        let is_shown = run.number == shown.number;
        let mut add = |name: String, stroke: Stroke, curve| {
            strokes.insert(name.clone(), stroke);
            all.push((name, curve));
        };
        if is_shown || others.contains(&run.number) {
            if is_shown || validation.is_empty() {
                let differences = if validation.is_empty() { differences.as_str() } else { "" };
                let name = format!("run {}, training {differences}", run.number);
                add(name, Stroke::Dashed(run.number - 1), run.history.training_curve());
            }
            add(
                format!("run {}, validation {differences}", run.number),
                Stroke::Solid(run.number - 1),
                validation,
            );
        }
    }
    let mut charts = curves(&all, shown.history.kept_epoch().filter(|_| !shown.is_under_way()));
    charts.push(climb(&all, Some(shown.classes)));
    charts.into_iter().map(|chart| chart.stroked(|name| strokes[name])).collect()
}

/// What it gains on the drawings, and what that costs on the test set.
fn teaching(run: &Run) -> Vec<Chart> {
    let chart = |title: &str, name: &str, points: Vec<(f64, f64)>| {
        let (is_empty, series) = (points.is_empty(), vec![Series::new(name, points)]);
        (!is_empty).then(|| Chart::lines(title, Lines { series, ..Lines::of_accuracy("step") }))
    };
    let scores = || run.frames.iter().filter_map(|frame| Some((frame.step as f64, frame.scores?)));
    let drawings = scores().map(|(step, scores)| (step, scores.drawings * 100.0));
    let test = scores().filter_map(|(step, scores)| Some((step, scores.test? * 100.0)));
    let both = [
        chart("On your drawings", "drawings, which it trains on", drawings.collect()),
        chart("On the test set", "samples that it does not train on", test.collect()),
    ];
    both.into_iter().flatten().collect()
}

impl Studio {
    pub(super) fn board(&self, tab: &str) -> Value {
        let board = lock(&self.board);
        let show = |(run, differences): (&Run, String)| {
            let starter = match run.tab.as_str() {
                "" => "studio",
                own if own == tab => "this tab",
                _ if run.is_tab_closed => "closed tab",
                _ => "other tab",
            };
            let scores = [run.frames.first(), run.frames.last()].map(|frame| frame?.scores);
            json!({
                "number": run.number,
                "id": run.id(),
                "is_fine_tuning": run.is_fine_tuning(),
                "phase": run.phase,
                "is_under_way": run.is_under_way(),
                "is_stopping": run.is_under_way() && run.is_told_to_stop,
                "has_diverged": run.has_diverged(),
                "started_by": starter,
                "network": run.network,
                "differences": differences,
                "command": settings::command(&run.config),
                "step": run.history.step,
                "steps": run.total_steps,
                "seconds": run.history.seconds,
                "frames": run.frames.len(),
                "validation_accuracy": run.history.best().map(|(_, best)| best.accuracy()),
                "test_accuracy": run.outcome.as_ref().and_then(|outcome| outcome.test_accuracy),
                "before": scores[0],
                "after": scores[1],
                "samples": {
                    "drawings": run.task.data.train.len(),
                    "test": run.task.data.test.as_ref().map(|test| test.len()),
                    "validation": run.history.best().map(|(_, best)| best.samples),
                },
                "replayed": run.config.replay,
                "left_out": run.task.original().map(|original| original.lineage.trained_on.len()),
                "overfitting": overfitting(&run.history),
                "problem": run.error.as_ref().map(problem),
                "has_model": run.outcome.is_some(),
                "kept": run.kept.as_ref().map(|name| format!("{}/{name}", Folder::DEFAULT_PARENT)),
            })
        };
        board.runs().iter().zip(differences(board.runs())).map(show).collect()
    }

    /// The charts of a run, in which the `others` are drawn too.
    pub(super) fn curves(&self, number: usize, others: &[usize]) -> Reply {
        let drawn = {
            let mut board = lock(&self.board);
            board.run(number)?;
            let shown = board.runs().iter().filter(|run| run.number == number);
            shown
                .flat_map(|run| {
                    if run.is_fine_tuning() { teaching(run) } else { learning(run, others, board.runs()) }
                })
                .collect::<Vec<_>>()
        };
        Ok(charts(&drawn)?)
    }

    pub(super) fn frame(&self, number: usize, nth: usize) -> Reply {
        let frame = lock(&self.board).run(number)?.frames.get(nth).cloned();
        Ok(json!(*frame.ok_or_else(|| Refusal::missing(format!("frame {nth} of run {number}")))?))
    }
}
