//! Predictions from weights that stay ready.

use super::count_images;
use crate::config::Backend;
use crate::device::Device;
use crate::scoring::predict::{self, Answer};
use crate::{Model, Prediction, Result, engine};

/// Images that go through a GPU at once.
const BATCH: usize = 1024;

/// A model on a device, where its weights stay between calls. It stays on the thread that made it.
pub struct Predictor {
    resident: Box<dyn engine::Predictor>,
    classes: Vec<String>,
    image_size: [usize; 2],
}

impl Predictor {
    /// Puts a model on a backend's first device. It computes in f32.
    ///
    /// # Errors
    ///
    /// If the backend is missing, or has no room for the model.
    pub fn new(model: &Model, backend: Backend) -> Result<Self> {
        let device = if backend == Backend::Cpu { Device::cpu() } else { Device::open(backend, None)?.0 };
        let resident = engine::predictor(&device, device.scoring_mode(None)?, model, BATCH)?;
        Ok(Self { resident, classes: model.classes.clone(), image_size: model.image_size() })
    }

    /// As [`Model::predict`].
    ///
    /// # Errors
    ///
    /// If `pixels` is not one or more whole images, or the device fails.
    pub fn predict(&self, pixels: &[u8]) -> Result<Vec<Prediction>> {
        let prediction = |answer: Answer| Prediction {
            label: self.classes[answer.class].clone(),
            probabilities: answer.probabilities,
        };
        Ok(self.answers(pixels)?.into_iter().map(prediction).collect())
    }

    pub(super) fn answers(&self, pixels: &[u8]) -> Result<Vec<Answer>> {
        count_images(pixels, self.image_size)?;
        let set = predict::as_set(self.image_size, pixels.to_vec());
        predict::classify(self.resident.as_ref(), self.classes.len(), &set, true)
    }
}
