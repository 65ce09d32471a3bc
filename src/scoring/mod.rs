//! Scoring a model on labelled samples.

mod calibration;
mod confusion;
pub mod explain;
pub mod predict;

use serde::{Deserialize, Serialize};

pub use calibration::{Reliability, calibrated, temperature};
pub use confusion::Confusion;

use crate::data::Dataset;
use crate::device::{Device, Mode};
use crate::engine::{self, Predictor, Tally};
use crate::network::{Model, Network, argmax, log_softmax};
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
    /// The expected calibration error. `None` if it was stored without one.
    pub calibration_error: Option<f64>,
    #[serde(default)]
    pub reliability: Option<Reliability>,
    pub confusion: Confusion,
    /// The wrong answers that the model was surest of.
    pub mistakes: Vec<Mistake>,
    /// Each sample's predicted class and its confidence. They are not stored.
    #[serde(skip)]
    pub answers: Vec<(usize, f64)>,
}

impl Evaluation {
    pub fn of(device: &Device, mode: Mode, model: &Model, set: &Dataset) -> Result<Self> {
        let (mut confusion, mut tally) = (Confusion::new(model.classes.len()), Tally::default());
        let (mut wrong, mut reliability) = (Vec::new(), Reliability::default());
        let mut answers = Vec::with_capacity(set.len());
        let predictor = engine::predictor(device, mode, model, set.len())?;
        for_each_sample(predictor.as_ref(), model.classes.len(), set, |sample, logits| {
            let (label, predicted, log_shares) =
                (set.labels[sample] as usize, argmax(logits), log_softmax(logits));
            confusion.add(label, predicted, 1);
            tally +=
                Tally { loss_sum: -log_shares(label), correct: usize::from(label == predicted), samples: 1 };
            let confidence = log_shares(predicted).exp();
            reliability.add(confidence, label == predicted);
            answers.push((predicted, confidence));
            if label != predicted {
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
            calibration_error: Some(reliability.error()),
            reliability: Some(reliability),
            confusion,
            mistakes: wrong,
            answers,
        })
    }

    pub fn on_cpu(model: &Model, set: &Dataset) -> Result<Self> {
        let cpu = Device::cpu();
        Self::of(&cpu, cpu.scoring_mode(None)?, model, set)
    }

    pub fn after_training(device: &Device, trained: Mode, model: &Model, set: &Dataset) -> Result<Self> {
        let (device, mode) = after_training(device, trained, model, set)?;
        Self::of(&device, mode, model, set)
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

/// Whether so many right answers show that a model knows a set: with 97.5% confidence, they close half
/// the gap between always naming the commonest class and never erring.
pub fn shows_skill(accuracy: f64, set: &Dataset) -> bool {
    let commonest = set.class_counts().into_iter().max().unwrap_or(0) as f64 / set.len() as f64;
    wilson_interval(accuracy, set.len())[0] > (1.0 + commonest) / 2.0
}

/// Wilson's 95% interval for a share, which unlike the normal one holds near 100%.
pub fn wilson_interval(share: f64, samples: usize) -> [f64; 2] {
    const Z: f64 = 1.959_964;
    let pull = Z * Z / samples as f64;
    let reach = (pull * (share * (1.0 - share) + pull / 4.0)).sqrt();
    [-reach, reach].map(|reach| (share + pull / 2.0 + reach) / (1.0 + pull))
}

/// Scoring in f32 takes kernels that training did not, and the CPU is done with a small job before they
/// could be compiled.
pub fn is_for_the_cpu(network: &Network, set: &Dataset) -> bool {
    network.multiply_adds() * set.len() < SMALL_JOB_PRODUCTS
}

/// Where to score in f32, as `eval` does.
fn after_training(device: &Device, trained: Mode, model: &Model, set: &Dataset) -> Result<(Device, Mode)> {
    let (device, engine) = if is_for_the_cpu(&model.network, set) {
        (Device::cpu(), None)
    } else {
        (device.clone(), Some(trained.engine))
    };
    device.scoring_mode(engine).map(|mode| (device, mode))
}

/// Hands over each sample's logits in turn.
fn for_each_sample(
    predictor: &dyn Predictor,
    classes: usize,
    set: &Dataset,
    mut take: impl FnMut(usize, &[f32]),
) -> Result<()> {
    let at_once = LOGITS_HELD / classes;
    for first in (0..set.len()).step_by(at_once) {
        let part = if set.len() <= at_once {
            set.clone()
        } else {
            set.select(first..set.len().min(first + at_once))
        };
        let logits = predictor.logits(&part)?;
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Err(Error::new("the model's outputs overflow")
                .fix("Its training probably diverged: train it again with a lower --lr."));
        }
        logits.chunks(classes).zip(first..).for_each(|(row, sample)| take(sample, row));
    }
    Ok(())
}
