//! Samples in memory: [`Images`] as a file gives them, and a [`Dataset`] as a network takes them.

use std::collections::HashMap;
use std::sync::Arc;

use mnist_gpu_kernels::Gpu;
use mnist_gpu_kernels::batch::{Recipe, Samples};
use rayon::prelude::*;

use super::list;
use crate::{Error, Result, limits};

/// The labels of one file: the distinct names, and each sample's place among them.
#[derive(Debug, Default)]
pub struct Labels {
    pub names: Vec<String>,
    pub places: Vec<u32>,
    known: HashMap<String, u32>,
}

impl Labels {
    /// Adds a sample's label. The error continues a sentence about the file.
    pub fn push(&mut self, name: &str) -> std::result::Result<(), String> {
        let place = match self.known.get(name) {
            Some(&place) => place,
            None if self.names.len() == limits::CLASSES => {
                return Err(format!("has more than the limit of {} classes", limits::CLASSES));
            }
            None => {
                self.known.insert(name.into(), self.names.len() as u32);
                self.names.push(name.into());
                self.names.len() as u32 - 1
            }
        };
        self.places.push(place);
        Ok(())
    }

    /// Adds a label that is a number, so that 7 and 7.0 are one class.
    pub fn push_number(&mut self, number: f64) -> std::result::Result<(), String> {
        if number.fract() != 0.0 || number.abs() > 1e15 {
            return Err(format!("has the label {number}, which is not a whole number"));
        }
        self.push(&(number as i64).to_string())
    }
}

/// Greyscale images of one size, row by row, perhaps with labels. There is at least one.
#[derive(Debug)]
pub struct Images {
    pub origin: String,
    /// Height and width. A table that does not tell the shape has a height of 1.
    pub size: [usize; 2],
    pub pixels: Vec<u8>,
    pub labels: Option<Labels>,
    pub notices: Vec<String>,
}

impl Images {
    pub fn new(
        origin: impl std::fmt::Display,
        size: [usize; 2],
        pixels: Vec<u8>,
        labels: Option<Labels>,
    ) -> Self {
        Self { origin: origin.to_string(), size, pixels, labels, notices: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.pixels.len() / (self.size[0] * self.size[1])
    }

    pub fn class_names(&self) -> Result<&[String]> {
        self.labels.as_ref().map(|labels| labels.names.as_slice()).ok_or_else(|| {
            Error::new(format!(
                "{} has no labels, so there is nothing to learn or to score against",
                self.origin
            ))
            .fix("Add a `label` column or the labels file. To classify these images, use `predict`.")
        })
    }

    /// Numbers the labels by their place in `classes`.
    pub fn labelled(self, classes: &[String]) -> Result<Dataset> {
        let (names, places): (_, HashMap<_, _>) = (self.class_names()?, classes.iter().zip(0u32..).collect());
        let unknown: Vec<String> = names.iter().filter(|name| !places.contains_key(name)).cloned().collect();
        if !unknown.is_empty() {
            return Err(Error::new(format!(
                "its classes are {}, and the data also has {}",
                list(classes),
                list(&unknown)
            )));
        }
        let numbers: Vec<u32> = names.iter().map(|name| places[name]).collect();
        let labels = self
            .labels
            .iter()
            .flat_map(|labels| &labels.places)
            .map(|&place| numbers[place as usize])
            .collect();
        Ok(Dataset {
            pixels: Arc::new(self.pixels),
            labels: Arc::new(labels),
            size: self.size,
            classes: classes.to_vec(),
        })
    }

    /// For prediction: every sample gets the first class.
    pub fn unlabelled(self) -> Dataset {
        Dataset {
            labels: Arc::new(vec![0; self.count()]),
            pixels: Arc::new(self.pixels),
            size: self.size,
            classes: Vec::new(),
        }
    }
}

/// Numbers by value, then names by their characters.
pub fn sort_classes(classes: &mut [String]) {
    classes
        .sort_by_cached_key(|name| (name.parse::<i64>().map_or((1, 0), |number| (0, number)), name.clone()));
}

/// The network's input is (pixel / 255 - mean) / std.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Normalisation {
    pub mean: f32,
    pub std: f32,
}

impl Normalisation {
    /// Samples in their stored order, undistorted.
    pub fn recipe(self) -> Recipe {
        Recipe { shuffle: None, warp: None, mean: self.mean, std: self.std }
    }
}

/// Labelled images. Clones share the samples.
#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    pub pixels: Arc<Vec<u8>>,
    pub labels: Arc<Vec<u32>>,
    pub size: [usize; 2],
    pub classes: Vec<String>,
}

impl Dataset {
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    pub fn pixels_each(&self) -> usize {
        self.size[0] * self.size[1]
    }

    pub fn image(&self, sample: usize) -> &[u8] {
        &self.pixels[sample * self.pixels_each()..][..self.pixels_each()]
    }

    pub fn select(&self, samples: impl Iterator<Item = usize>) -> Self {
        let (images, labels): (Vec<&[u8]>, Vec<u32>) =
            samples.map(|sample| (self.image(sample), self.labels[sample])).unzip();
        Self { pixels: Arc::new(images.concat()), labels: Arc::new(labels), ..self.clone() }
    }

    /// The mean and standard deviation of all pixels.
    pub fn normalisation(&self) -> Normalisation {
        // Runs this short cannot overflow 32 bits, in which the sums vectorise.
        let run = |run: &[u8]| {
            run.iter()
                .map(|&grey| u32::from(grey))
                .fold((0, 0), |(sum, squares), grey| (sum + grey, squares + grey * grey))
        };
        // Whole numbers this small add up exactly in f64, so the order does not matter.
        let runs =
            self.pixels.par_chunks(1 << 16).map(run).map(|(sum, squares)| (sum.into(), squares.into()));
        let (sum, squares): (f64, f64) = runs.reduce(|| (0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
        let count = self.pixels.len() as f64;
        let std = (squares / count - (sum / count).powi(2)).max(0.0).sqrt() / 255.0;
        Normalisation { mean: (sum / count / 255.0) as f32, std: if std > 1e-6 { std as f32 } else { 1.0 } }
    }

    /// Tells this set from any other that a user might mistake for it.
    pub fn fingerprint(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        crc.update(&self.pixels);
        self.labels.iter().for_each(|label| crc.update(&label.to_le_bytes()));
        crc.sum()
    }

    pub fn upload<R: cubecl::Runtime>(&self, gpu: &Gpu<R>) -> Result<Samples> {
        Ok(Samples::upload(gpu, &self.pixels, &self.labels, self.size)?)
    }
}
