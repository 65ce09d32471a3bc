//! The library's front door.

mod model;
mod predictor;
mod samples;
mod trainer;

use std::collections::HashSet;

pub use predictor::Predictor;
pub use samples::Samples;
pub use trainer::{Epoch, Trained, Trainer};

use crate::{Config, Error, Model, Result, limits};

/// Trains a network in memory, and returns the weights that did best on the validation set.
/// [`Trainer`] does the same with more say.
///
/// # Errors
///
/// If the settings or the data are unusable, the backend is missing, or the loss diverges.
pub fn train(config: &Config) -> Result<Model> {
    Trainer::new(config).run().map(|trained| trained.model)
}

/// How many images these bytes are.
fn count_images(pixels: &[u8], [height, width]: [usize; 2]) -> Result<usize> {
    let each = height.saturating_mul(width);
    if pixels.is_empty() || !pixels.len().is_multiple_of(each) {
        return Err(Error::new(format!(
            "{} bytes are not a whole number of {height}×{width} images",
            pixels.len()
        )));
    }
    Ok(pixels.len() / each)
}

fn class_names(names: impl IntoIterator<Item = impl Into<String>>) -> Result<Vec<String>> {
    let names: Vec<String> = names.into_iter().take(limits::CLASSES + 1).map(Into::into).collect();
    if names.len() > limits::CLASSES || names.iter().collect::<HashSet<_>>().len() < names.len() {
        return Err(Error::new(format!(
            "class names must differ from each other, and be at most {}",
            limits::CLASSES
        )));
    }
    Ok(names)
}
