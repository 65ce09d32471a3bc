//! Classifying pictures and unlabelled tables.

use std::path::{Path, PathBuf};

use mnist_gpu_kernels::reference::{argmax, log_softmax};
use rayon::prelude::*;

use crate::data::source::{Format, sniff};
use crate::data::{self, Dataset, Images, digits, picture};
use crate::device::{Device, Mode};
use crate::model::Model;
use crate::{Error, Result};

/// Sets of strokes on black are darker than this on average: MNIST 0.13, Fashion-MNIST 0.29.
const STROKES_MEAN: f32 = 0.25;

/// What a model makes of one image.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The name of the most probable class.
    pub label: String,
    /// For each class, in the order of [`Model::classes`].
    pub probabilities: Vec<f64>,
}

/// The samples of one file, ready for the model.
pub struct Input {
    pub path: PathBuf,
    pub pixels: Vec<u8>,
    /// Whether they are the digits of one picture, rather than the rows of a table.
    pub is_picture: bool,
}

/// Reads files and folders. Each file stands or falls alone.
pub fn read_all(paths: &[PathBuf], model: &Model, raw: bool) -> Vec<Result<Input>> {
    let expand = |path: &PathBuf| match path.is_dir().then(|| picture::in_folder(path)) {
        None => vec![Ok(path.clone())],
        Some(Ok(files)) if files.is_empty() => vec![Ok(path.clone())],
        Some(Ok(files)) => files.into_iter().map(Ok).collect(),
        Some(Err(error)) => vec![Err(error)],
    };
    paths
        .iter()
        .flat_map(expand)
        .collect::<Vec<_>>()
        .into_par_iter()
        .map(|path| read(&path?, model, raw))
        .collect()
}

/// `raw` only scales a picture. That is also right for a model that was not trained on strokes.
pub fn read(path: &Path, model: &Model, raw: bool) -> Result<Input> {
    if path.is_dir() || sniff(path)? != Format::Picture {
        return read_set(path, None, model);
    }
    let picture = picture::open(path)?;
    // A mean of exactly one half is a habit of PyTorch tutorials, not a measurement of the data.
    let as_it_is = raw || model.normalisation.mean > STROKES_MEAN && model.normalisation.mean != 0.5;
    let pixels = if as_it_is {
        picture::scaled(&picture, model.image_size)
    } else {
        digits::find(&picture, model.image_size).concat()
    };
    if pixels.is_empty() {
        return Err(Error::new(format!("no digit found in {}", path.display()))
            .fix("Write larger or darker, or crop the picture. --raw takes it as it is."));
    }
    Ok(Input { path: path.into(), pixels, is_picture: true })
}

/// The test part of a data set, or all of it.
pub fn read_set(path: &Path, split: Option<&str>, model: &Model) -> Result<Input> {
    let images = data::read_test(Some(path), split)?;
    model
        .check_image_size(images.size)
        .map_err(|why| Error::new(format!("the checkpoint does not fit {}: {why}", path.display())))?;
    Ok(Input { path: path.into(), pixels: images.pixels, is_picture: false })
}

/// The images as a set of the model's size.
pub fn as_set(model: &Model, pixels: Vec<u8>) -> Dataset {
    Images::new("", model.image_size, pixels, None).unlabelled()
}

pub fn classify(device: &Device, mode: Mode, model: &Model, set: &Dataset) -> Result<Vec<Prediction>> {
    let predict = |row: &[f32]| Prediction {
        label: model.classes[argmax(row)].clone(),
        probabilities: log_softmax(row).into_iter().map(f64::exp).collect(),
    };
    Ok(super::finite_logits(device, mode, model, set)?.chunks(model.classes.len()).map(predict).collect())
}
