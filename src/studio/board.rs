//! The studio's own runs, which live in memory until they are kept. Only the last can be training
//! on; any before it that are under way have been told to stop.

use std::sync::{Arc, OnceLock};

use serde::Serialize;

use super::frames::Frame;
use super::models::Opened;
use super::reply::{Refusal, Reply};
use crate::checkpoint::History;
use crate::engine::{Plan, State};
use crate::train::Task;
use crate::{Config, Error};

/// The oldest runs with a model make way beyond these. Each parameter is held six times, as f32.
const MOST_RUNS: usize = 7;
const MOST_PARAMETERS: usize = 32_000_000;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Starting,
    Training,
    Scoring,
    Finished,
    Stopped,
    Failed,
}

pub struct Run {
    /// From 1.
    pub number: usize,
    /// The tab that started it; empty for the first model's, which the studio did.
    pub tab: String,
    pub is_tab_closed: bool,
    pub config: Config,
    pub task: Arc<Task>,
    pub network: String,
    pub parameters: usize,
    pub classes: usize,
    pub total_steps: usize,
    pub phase: Phase,
    pub is_told_to_stop: bool,
    pub history: History,
    pub frames: Vec<Arc<Frame>>,
    pub error: Option<Error>,
    pub outcome: Option<Arc<Outcome>>,
    /// The name of its folder.
    pub kept: Option<String>,
}

pub struct Outcome {
    pub opened: Arc<Opened>,
    pub test_accuracy: Option<f64>,
    /// For keeping it. It is read after the rest has been shown.
    pub state: OnceLock<State>,
}

impl Run {
    pub fn id(&self) -> String {
        format!("studio:{}", self.number)
    }

    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Training | Phase::Scoring)
    }

    /// Whether it failed, or ended with a loss that is worse than guessing.
    pub fn has_diverged(&self) -> bool {
        let loss = self.history.curve.last().map_or(0.0, |point| point.train.loss());
        self.phase == Phase::Failed || !self.is_under_way() && loss > 1.1 * (self.classes as f64).ln()
    }

    pub fn is_fine_tuning(&self) -> bool {
        self.config.init.is_some()
    }
}

/// Who starts a run.
#[derive(Clone, Copy, Default)]
pub struct Starter<'a> {
    /// Empty for the studio itself.
    pub tab: &'a str,
    /// Whether the user has agreed that old runs are dropped.
    pub may_drop: bool,
}

#[derive(Default)]
pub struct Board {
    runs: Vec<Run>,
    started: usize,
}

impl Board {
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn run(&mut self, number: usize) -> Reply<&mut Run> {
        let run = self.runs.iter_mut().find(|run| run.number == number);
        run.ok_or_else(|| Refusal::missing(format!("run {number} among the studio's last {MOST_RUNS}")))
    }

    pub fn under_way(&mut self) -> Option<&mut Run> {
        self.runs.last_mut().filter(|run| run.is_under_way())
    }

    /// A tab's new run stops its own that is still under way, but not another tab's. Unless the page has
    /// asked, and so `may_drop` holds, a run is refused for which an unkept one would have to make way.
    pub fn add(&mut self, Starter { tab, may_drop }: Starter, plan: &Plan, task: Arc<Task>) -> Reply<usize> {
        let surplus = self.surplus(Some(plan.network.parameter_count()));
        if let Some(run) =
            self.runs.iter().find(|run| !may_drop && run.kept.is_none() && surplus.contains(&run.number))
        {
            let error = Error::new(format!(
                "the studio's list of runs is full, so this one would replace run {}, which has not been kept",
                run.number
            ));
            return Err(Refusal::question(error.fix("Drop the oldest runs from now on?")));
        }
        if let Some(run) = self.under_way() {
            if run.tab != tab {
                let whose = if run.tab.is_empty() { "the first model" } else { "from another tab" };
                let error = Error::new(format!("run {} ({whose}) is still training", run.number));
                return Err(Refusal::busy(error.fix("Wait for it, or press Stop.")));
            }
            run.is_told_to_stop = true;
        }
        self.started += 1;
        self.runs.push(Run {
            number: self.started,
            tab: tab.into(),
            is_tab_closed: false,
            config: plan.config.clone(),
            task,
            network: plan.network.to_string(),
            parameters: plan.network.parameter_count(),
            classes: plan.network.classes(),
            total_steps: plan.total_steps(),
            phase: Phase::Starting,
            is_told_to_stop: false,
            history: History::default(),
            frames: Vec::new(),
            error: None,
            outcome: None,
            kept: None,
        });
        Ok(self.started)
    }

    /// The numbers of the runs that must make way, perhaps for a coming one of so many parameters. Those
    /// on the disk go first. A failed run has no model, and pushes out none that has.
    fn surplus(&self, coming: Option<usize>) -> Vec<usize> {
        let mut held: Vec<&Run> = self.runs.iter().filter(|run| run.phase != Phase::Failed).collect();
        let newest = coming.or_else(|| held.pop().map(|run| run.parameters));
        held.sort_by_key(|run| run.kept.is_none());
        let fits = |rest: &[&Run]| {
            rest.len() < MOST_RUNS
                && rest.iter().map(|run| run.parameters).chain(newest).sum::<usize>() <= MOST_PARAMETERS
        };
        let count = (0..held.len()).find(|&count| fits(&held[count..])).unwrap_or(held.len());
        held[..count].iter().map(|run| run.number).collect()
    }

    /// Drops old runs once a new one has ended. Of failed runs, the latest stays.
    pub fn make_room(&mut self) {
        if self.under_way().is_none() {
            let surplus = self.surplus(None);
            let last_failure = self.runs.iter().rfind(|run| run.phase == Phase::Failed).map(|run| run.number);
            let is_crowded = self.runs.len() > MOST_RUNS;
            self.runs.retain(|run| match run.phase {
                Phase::Failed => !is_crowded || Some(run.number) == last_failure,
                _ => !surplus.contains(&run.number),
            });
        }
    }
}
