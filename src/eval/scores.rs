//! What `eval` finds for each model, and the same as rows of JSON.

use std::path::PathBuf;

use serde::Serialize;

use super::paired::Paired;
use super::robustness::Point;
use super::test_set::TestSet;
use crate::scoring::{Confusion, Evaluation};

/// A model with its answers for a test set.
pub struct Scored {
    pub path: PathBuf,
    pub set: TestSet,
    pub evaluation: Evaluation,
    /// Empty without `--robustness`.
    pub robustness: Vec<Point>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    checkpoint: String,
    /// What it was scored on.
    data: &'a str,
    samples: usize,
    accuracy: f64,
    accuracy_interval: [f64; 2],
    balanced_accuracy: f64,
    loss: f64,
    calibration_error: Option<f64>,
    rank: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    against_first: Option<Paired>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    robustness: &'a [Point],
    classes: &'a [String],
    counts: Vec<usize>,
    precision: Vec<Option<f64>>,
    recall: Vec<Option<f64>>,
    f1: Vec<Option<f64>>,
    #[serde(serialize_with = "Confusion::serialize_rows")]
    confusion: Confusion,
}

impl Scored {
    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    pub fn classes(&self) -> &[String] {
        &self.set.samples.classes
    }

    pub fn answer(&self, sample: usize) -> &str {
        &self.classes()[self.evaluation.answers[sample].0]
    }

    pub fn is_right(&self, sample: usize) -> bool {
        self.evaluation.answers[sample].0 == self.set.samples.labels[sample] as usize
    }

    /// Its rank by accuracy, from 1, if all the models were scored on the same samples.
    pub fn rank_among(&self, all: &[Self]) -> Option<usize> {
        let better = all.iter().filter(|other| other.evaluation.accuracy > self.evaluation.accuracy);
        all.iter().all(|other| other.set.has_samples_of(&self.set)).then(|| 1 + better.count())
    }
}

/// The rows are in the order in which the models were given.
pub fn rows(all: &[Scored]) -> Vec<Row<'_>> {
    let rows = all.iter().enumerate().map(|(index, scored)| {
        let Evaluation { samples, accuracy, loss, calibration_error, ref confusion, .. } = scored.evaluation;
        let classes = || 0..scored.classes().len();
        Row {
            checkpoint: scored.name(),
            data: &scored.set.name,
            samples,
            accuracy,
            accuracy_interval: scored.evaluation.interval(),
            balanced_accuracy: confusion.balanced_accuracy(),
            loss,
            calibration_error,
            rank: scored.rank_among(all),
            against_first: (index > 0).then(|| Paired::of(scored, &all[0])).flatten(),
            robustness: &scored.robustness,
            classes: scored.classes(),
            counts: classes().map(|class| confusion.samples(class)).collect(),
            precision: classes().map(|class| confusion.precision(class)).collect(),
            recall: classes().map(|class| confusion.recall(class)).collect(),
            f1: classes().map(|class| confusion.f1(class)).collect(),
            confusion: confusion.clone(),
        }
    });
    rows.collect()
}
