//! The library's front door: train, save, load, predict.

use std::path::Path;

use crate::checkpoint::{self, Assumptions};
use crate::config::DataFlags;
use crate::data::Dataset;
use crate::device::Device;
use crate::engine::Plan;
use crate::eval::input::Input;
use crate::scoring::predict::{self, Prediction};
use crate::{Config, Error, Model, Result};

/// Trains a network in memory, and returns the weights that did best on the validation set.
///
/// # Errors
///
/// If the settings or the data are unusable, the backend is missing, or the loss diverges.
pub fn train(config: &Config) -> Result<Model> {
    let (data, device, _) = crate::train::open(config)?;
    let sets = crate::train::split(&data, config)?;
    let trained = crate::train::in_memory(&device, &Plan::new(config, &sets.train)?, &sets, &mut ())?;
    trained.map(|(model, _)| model.trained_on(&data)).ok_or_else(|| Error::new("training was stopped"))
}

impl Model {
    /// Opens a `model.safetensors`, or the folder of a run.
    ///
    /// # Errors
    ///
    /// If the file is missing, damaged, or of a newer format.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        checkpoint::load(path.as_ref(), &Assumptions::default()).map(|loaded| loaded.model)
    }

    /// Writes the model as safetensors, replacing `path` in one step.
    ///
    /// # Errors
    ///
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        checkpoint::save(self, path.as_ref())
    }

    /// Classifies images of [`Model::image_size`], given one after the other as rows of grey
    /// bytes. It runs on the CPU, which is done before a GPU has started.
    ///
    /// # Errors
    ///
    /// If `pixels` is not one or more whole images.
    pub fn predict(&self, pixels: &[u8]) -> Result<Vec<Prediction>> {
        let [height, width] = self.image_size;
        if pixels.is_empty() || !pixels.len().is_multiple_of(height * width) {
            return Err(Error::new(format!(
                "{} bytes are not a whole number of {height}×{width} images",
                pixels.len()
            )));
        }
        self.classify(&predict::as_set(self, pixels.to_vec()))
    }

    /// Classifies the digits in a picture in reading order, or the samples of a data file.
    /// Pictures are prepared as they were in training.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, does not fit the model, or shows no digit.
    pub fn predict_file(&self, path: impl AsRef<Path>) -> Result<Vec<Prediction>> {
        let input = Input::read(path.as_ref(), self, &DataFlags::default())?;
        self.classify(&predict::as_set(self, input.pixels))
    }

    fn classify(&self, set: &Dataset) -> Result<Vec<Prediction>> {
        let cpu = Device::cpu();
        let answers = predict::classify(&cpu, cpu.scoring_mode(None)?, self, set, true)?;
        let prediction = |answer: predict::Answer| Prediction {
            label: self.classes[answer.class].clone(),
            probabilities: answer.probabilities,
        };
        Ok(answers.into_iter().map(prediction).collect())
    }
}
