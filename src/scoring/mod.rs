//! Scoring a model on labelled samples.

mod confusion;
pub mod predict;

use mnist_gpu_kernels::reference::{argmax, log_softmax};
use serde::{Deserialize, Serialize};

pub use confusion::Confusion;

use crate::data::Dataset;
use crate::device::{Device, Mode};
use crate::engine::{self, Tally};
use crate::network::{Model, parameter_count};
use crate::{Error, Result};

const MISTAKES_KEPT: usize = 24;
/// Logits that the host holds at once.
const LOGITS_HELD: usize = 8 << 20;
/// Multiply-adds that a laptop does in under a second.
const SMALL_JOB_PRODUCTS: usize = 30_000_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mistake {
    pub sample: usize,
    pub label: usize,
    pub predicted: usize,
    pub confidence: f64,
    /// In Base64.
    pub pixels: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evaluation {
    pub samples: usize,
    pub accuracy: f64,
    pub loss: f64,
    pub confusion: Confusion,
    /// The wrong answers that the model was surest of.
    pub mistakes: Vec<Mistake>,
}

impl Evaluation {
    pub fn of(device: &Device, mode: Mode, model: &Model, set: &Dataset) -> Result<Self> {
        let (mut confusion, mut tally) = (Confusion::new(model.classes.len()), Tally::default());
        let mut wrong = Vec::new();
        for_each_sample(device, mode, model, set, |sample, logits| {
            let (label, predicted, log_shares) =
                (set.labels[sample] as usize, argmax(logits), log_softmax(logits));
            confusion.add(label, predicted, 1);
            tally +=
                Tally { loss_sum: -log_shares[label], correct: usize::from(label == predicted), samples: 1 };
            if label != predicted {
                let confidence = log_shares[predicted].exp();
                wrong.push(Mistake { sample, label, predicted, confidence, pixels: String::new() });
            }
        })?;
        wrong.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
        wrong.truncate(MISTAKES_KEPT);
        wrong.iter_mut().for_each(|mistake| {
            mistake.pixels =
                base64::Engine::encode(&base64::prelude::BASE64_STANDARD, set.image(mistake.sample))
        });
        Ok(Self {
            samples: set.len(),
            accuracy: tally.accuracy(),
            loss: tally.loss(),
            confusion,
            mistakes: wrong,
        })
    }

    /// Scores in f32, as `eval` does. That takes kernels that training did not, and the CPU is
    /// done with a small job before they could be compiled.
    pub fn after_training(device: &Device, trained: Mode, model: &Model, set: &Dataset) -> Result<Self> {
        let small = parameter_count(&model.weights.widths()) * set.len() < SMALL_JOB_PRODUCTS;
        let (device, engine) = if small { (&Device::cpu(), None) } else { (device, Some(trained.engine)) };
        Self::of(device, device.scoring_mode(engine)?, model, set)
    }

    /// Whether a stored evaluation can be of a model with so many classes.
    pub fn has_classes(&self, classes: usize) -> bool {
        self.confusion.classes() == classes
            && self.mistakes.iter().all(|mistake| mistake.label.max(mistake.predicted) < classes)
    }

    pub fn interval(&self) -> [f64; 2] {
        wilson_interval(self.accuracy, self.samples)
    }
}

/// Wilson's 95% interval for a share, which unlike the normal one holds near 100%.
pub fn wilson_interval(share: f64, samples: usize) -> [f64; 2] {
    const Z: f64 = 1.959_964;
    let pull = Z * Z / samples as f64;
    let reach = (pull * (share * (1.0 - share) + pull / 4.0)).sqrt();
    [-reach, reach].map(|reach| (share + pull / 2.0 + reach) / (1.0 + pull))
}

/// Hands over each sample's logits in turn.
fn for_each_sample(
    device: &Device,
    mode: Mode,
    model: &Model,
    set: &Dataset,
    mut take: impl FnMut(usize, &[f32]),
) -> Result<()> {
    let at_once = LOGITS_HELD / model.classes.len();
    for first in (0..set.len()).step_by(at_once) {
        let part = if set.len() <= at_once {
            set.clone()
        } else {
            set.select(first..set.len().min(first + at_once))
        };
        let logits = engine::logits(device, mode, model, &part)?;
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Err(Error::new("the model's outputs overflow")
                .fix("Its training probably diverged: train it again with a lower --lr."));
        }
        logits.chunks(model.classes.len()).zip(first..).for_each(|(row, sample)| take(sample, row));
    }
    Ok(())
}
