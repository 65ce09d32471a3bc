//! Scoring a model on labelled samples.

pub mod predict;

use mnist_gpu_kernels::reference::{argmax, log_softmax};
use serde::{Deserialize, Serialize};

use crate::checkpoint::Loaded;
use crate::data::{Dataset, Images};
use crate::device::{Device, Mode};
use crate::engine::{self, Tally};
use crate::model::{Model, parameter_count};
use crate::{Error, Result};

const MISTAKES_KEPT: usize = 24;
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
    /// `confusion[true][predicted]`.
    pub confusion: Vec<Vec<usize>>,
    /// The wrong answers that the model was surest of.
    pub mistakes: Vec<Mistake>,
}

impl Evaluation {
    pub fn of(device: &Device, mode: Mode, model: &Model, set: &Dataset) -> Result<Self> {
        let (logits, classes) = (finite_logits(device, mode, model, set)?, model.classes.len());
        let mut confusion = vec![vec![0; classes]; classes];
        let mut wrong = Vec::new();
        for (sample, row) in logits.chunks(classes).enumerate() {
            let (label, predicted) = (set.labels[sample] as usize, argmax(row));
            confusion[label][predicted] += 1;
            if label != predicted {
                wrong.push(Mistake {
                    sample,
                    label,
                    predicted,
                    confidence: log_softmax(row)[predicted].exp(),
                    pixels: String::new(),
                });
            }
        }
        wrong.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
        wrong.truncate(MISTAKES_KEPT);
        wrong.iter_mut().for_each(|mistake| {
            mistake.pixels =
                base64::Engine::encode(&base64::prelude::BASE64_STANDARD, set.image(mistake.sample))
        });
        let tally = Tally::of_logits(&logits, &set.labels);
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
        let square = self.confusion.len() == classes && self.confusion.iter().all(|row| row.len() == classes);
        square && self.mistakes.iter().all(|mistake| mistake.label.max(mistake.predicted) < classes)
    }

    pub fn interval(&self) -> [f64; 2] {
        wilson_interval(self.accuracy, self.samples)
    }

    /// The share of this class's predictions that were right; `None` if it was never predicted.
    pub fn precision(&self, class: usize) -> Option<f64> {
        share(self.confusion[class][class], self.confusion.iter().map(|row| row[class]).sum())
    }

    /// The share of this class's samples that were found; `None` if there were none.
    pub fn recall(&self, class: usize) -> Option<f64> {
        share(self.confusion[class][class], self.confusion[class].iter().sum())
    }
}

fn share(part: usize, whole: usize) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// Wilson's 95% interval for a share, which unlike the normal one holds near 100%.
pub fn wilson_interval(share: f64, samples: usize) -> [f64; 2] {
    const Z: f64 = 1.959_964;
    let pull = Z * Z / samples as f64;
    let reach = (pull * (share * (1.0 - share) + pull / 4.0)).sqrt();
    [-reach, reach].map(|reach| (share + pull / 2.0 + reach) / (1.0 + pull))
}

fn finite_logits(device: &Device, mode: Mode, model: &Model, set: &Dataset) -> Result<Vec<f32>> {
    let logits = engine::logits(device, mode, model, set)?;
    if logits.iter().all(|logit| logit.is_finite()) {
        return Ok(logits);
    }
    Err(Error::new("the model's outputs overflow")
        .fix("Its training probably diverged: train it again with a lower --lr."))
}

/// Numbers the labels of `images` as the model does. The error continues "does not fit the data: ".
pub fn fit_to_model(loaded: &mut Loaded, images: Images) -> Result<Dataset> {
    let mut names = images.class_names()?.to_vec();
    // A state dict's classes are positions, and torchvision numbers folders in sorted order.
    if loaded.foreign
        && names.len() == loaded.model.classes.len()
        && !names.iter().all(|name| loaded.model.classes.contains(name))
    {
        crate::data::sort_classes(&mut names);
        loaded.model.classes = names;
    }
    loaded.model.check_image_size(images.size)?;
    images.labelled(&loaded.model.classes)
}

/// Whether the samples are so much brighter or darker than the model's training set that they
/// are probably of another kind, as Fashion-MNIST is to MNIST.
pub fn looks_foreign(model: &Model, set: &Dataset) -> bool {
    (set.normalisation().mean - model.normalisation.mean).abs() > 0.15 * model.normalisation.std
}
