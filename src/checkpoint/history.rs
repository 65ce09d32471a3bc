//! What a run has measured so far.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::engine::{Plan, Tally};
use crate::{Result, files};

/// The training curve has about this many points, however many steps there are.
const CURVE_POINTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    /// Steps taken by its end.
    pub step: usize,
    pub last_rate: f64,
    pub train: Tally,
    pub validation: Option<Tally>,
}

/// The mean over a few steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// Steps taken by its end.
    pub step: usize,
    pub rate: f64,
    pub train: Tally,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub step: usize,
    pub curve: Vec<Point>,
    pub epochs: Vec<Epoch>,
    /// The epoch under way.
    pub current: Tally,
    /// Training time, summed over interruptions.
    pub seconds: f64,
    /// `None` if it was stored without.
    #[serde(default)]
    steps_per_epoch: Option<usize>,
}

impl History {
    pub fn add_step(&mut self, plan: &Plan, tally: Tally) {
        let stride = plan.total_steps().div_ceil(CURVE_POINTS);
        self.steps_per_epoch = Some(plan.steps_per_epoch());
        // The first steps are too unlike each other to share a point.
        if self.step.is_multiple_of(stride) || self.step < stride && self.step.is_power_of_two() {
            self.curve.push(Point { step: 0, rate: plan.rate(self.step), train: Tally::default() });
        }
        self.step += 1;
        self.current += tally;
        if let Some(point) = self.curve.last_mut() {
            point.step = self.step;
            point.train += tally;
        }
    }

    pub fn end_epoch(&mut self, plan: &Plan, validation: Option<Tally>) {
        self.epochs.push(Epoch {
            step: self.step,
            last_rate: plan.rate(self.step - 1),
            train: std::mem::take(&mut self.current),
            validation,
        });
    }

    /// The index and score of the epoch with the best validation accuracy; the latest of equals.
    pub fn best(&self) -> Option<(usize, Tally)> {
        self.epochs
            .iter()
            .enumerate()
            .filter_map(|(index, epoch)| Some((index, epoch.validation?)))
            .max_by_key(|(_, tally)| tally.correct)
    }

    /// The epoch whose weights are the result, counted from 1, if a validation set chose it.
    pub fn kept_epoch(&self) -> Option<usize> {
        self.best().map(|(index, _)| index + 1)
    }

    /// The points of the training curve, each with the epochs that had passed by its end.
    pub fn points(&self) -> impl Iterator<Item = (f64, &Point)> {
        let per_epoch = self.steps_per_epoch.or(self.epochs.first().map(|first| first.step));
        self.curve.iter().filter_map(move |point| Some((point.step as f64 / per_epoch?.max(1) as f64, point)))
    }

    pub fn training_curve(&self) -> Vec<(f64, Tally)> {
        self.points().map(|(epoch, point)| (epoch, point.train)).collect()
    }

    pub fn validation_curve(&self) -> Vec<(f64, Tally)> {
        self.epochs
            .iter()
            .zip(1..)
            .filter_map(|(epoch, number)| Some((f64::from(number), epoch.validation?)))
            .collect()
    }

    /// Whether all steps are taken, or `--patience` has run out.
    pub fn is_complete(&self, plan: &Plan) -> bool {
        let has_waited = |patience: usize| {
            let best = self.best().map(|(_, tally)| tally.correct);
            let reached =
                self.epochs.iter().position(|epoch| epoch.validation.map(|tally| tally.correct) == best);
            best.and(reached).is_some_and(|reached| self.epochs.len() > reached + patience)
        };
        self.step >= plan.total_steps() || plan.config.patience.is_some_and(has_waited)
    }

    /// A row for each epoch. There are no times in it, so equal runs write equal files.
    pub fn write_csv(&self, path: &Path) -> Result<()> {
        let header = [
            "epoch",
            "step",
            "learning_rate",
            "train_loss",
            "train_accuracy",
            "validation_loss",
            "validation_accuracy",
        ];
        let rows = self.epochs.iter().zip(1usize..).map(|(epoch, number)| {
            let figures = |tally: Option<Tally>| {
                [tally.map(|t| t.loss()), tally.map(|t| t.accuracy())]
                    .map(|figure| figure.map_or(String::new(), |figure| format!("{figure:.6}")))
            };
            [
                &[number.to_string(), epoch.step.to_string(), format!("{:.6e}", epoch.last_rate)][..],
                &figures(Some(epoch.train)),
                &figures(epoch.validation),
            ]
            .concat()
        });
        files::write_csv(path, std::iter::once(header.map(String::from).to_vec()).chain(rows)).map(drop)
    }
}
