//! What a finished run leaves beside its model.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{History, JOURNAL_FILE, STATE_FILE};
use crate::config::{Arithmetic, Backend, Engine as Kind};
use crate::engine::Strategy;
use crate::scoring::Evaluation;
use crate::{Error, Result};

pub const SUMMARY_FILE: &str = "summary.json";
pub const DETAILS_FILE: &str = "details.json";
pub const METRICS_FILE: &str = "metrics.csv";

/// `summary.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub backend: Backend,
    pub device: String,
    pub engine: Kind,
    pub precision: Arithmetic,
    /// The type that the products read: `f32`, `bf16` or `f16`.
    pub operands: String,
    #[serde(flatten)]
    pub strategy: Strategy,
    pub parameters: usize,
    /// The distinct samples that were trained on, the replayed ones included.
    pub train_samples: usize,
    #[serde(default)]
    pub replayed_samples: usize,
    pub validation_samples: Option<usize>,
    pub test_samples: Option<usize>,
    /// Those that were run.
    pub epochs: usize,
    /// Whether `--patience` ended it.
    #[serde(default)]
    pub stopped_early: bool,
    pub steps: usize,
    pub setup_seconds: f64,
    pub train_seconds: f64,
    /// The training loss of the last epoch.
    pub train_loss: f64,
    /// The epoch whose weights are the result, counted from 1.
    pub best_epoch: usize,
    pub validation_accuracy: Option<f64>,
    pub test_accuracy: Option<f64>,
    pub test_loss: Option<f64>,
    pub test_calibration_error: Option<f64>,
    /// What calibration divided the last layer by.
    pub temperature: Option<f32>,
    /// After fine-tuning: how the model did, and does, on the test set of the data that it first knew.
    pub original_test: Option<OriginalTest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OriginalTest {
    pub data: String,
    pub samples: usize,
    /// How many more samples the set has, which are not scored because they were trained on.
    pub left_out: usize,
    pub accuracy_before: f64,
    pub accuracy_after: f64,
}

/// `details.json`: what a report shows beyond the summary, so that it can be drawn without the data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Details {
    pub history: History,
    /// The name of the data set. `None` if it was stored without.
    #[serde(default)]
    pub data: Option<String>,
    /// On the test set, or else on the validation set.
    pub evaluation: Option<Evaluation>,
}

/// A sweep's folder looks like a run that has not begun, and resuming it would replace the winner.
pub fn check_not_a_sweep(folder: &Path) -> Result<()> {
    if folder.join(JOURNAL_FILE).exists() {
        return Err(Error::file(folder, "is a sweep, not a run")
            .fix("`sweep --resume` finishes it, or draws its page again."));
    }
    Ok(())
}

/// Whether a folder holds the checkpoint of a run that was stopped, or is still going.
pub fn is_unfinished(folder: &Path) -> bool {
    folder.join(STATE_FILE).exists() && !folder.join(SUMMARY_FILE).exists()
}
