//! Samples in memory: [`Images`] as a file gives them, and a [`Dataset`] as a network takes them.

use std::sync::Arc;

use mnist_gpu_kernels::random::host::shuffle;
use rayon::prelude::*;

use super::{Labels, Notes};
use crate::files::checksum;
use crate::text::list;
use crate::{Error, Result};

const SCATTER_KEY: u32 = 0x5ca7;

/// Greyscale images of one size, row by row, perhaps with labels. There is at least one.
#[derive(Debug)]
pub struct Images {
    pub origin: String,
    /// Height and width. A table that does not tell the shape has a height of 1.
    pub size: [usize; 2],
    pub pixels: Vec<u8>,
    pub labels: Option<Labels>,
    /// Why there are no labels, if the file may hold some.
    pub unclear_labels: Option<Error>,
    /// What the file calls each sample.
    pub ids: Option<Vec<String>>,
    /// Whether the page reader made some of them.
    pub has_photos: bool,
    pub notes: Notes,
}

impl Images {
    pub fn new(
        origin: impl std::fmt::Display,
        size: [usize; 2],
        pixels: Vec<u8>,
        labels: Option<Labels>,
    ) -> Self {
        Self {
            origin: origin.to_string(),
            size,
            pixels,
            labels,
            unclear_labels: None,
            ids: None,
            has_photos: false,
            notes: Notes::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.pixels.len() / (self.size[0] * self.size[1])
    }

    /// About so many images, from all over the set.
    pub fn spread(&self, count: usize) -> impl Iterator<Item = &[u8]> {
        self.pixels.chunks(self.size[0] * self.size[1]).step_by((self.count() / count) | 1)
    }

    pub fn labels(&self) -> Result<&Labels> {
        self.labels.as_ref().ok_or_else(|| {
            self.unclear_labels.clone().unwrap_or_else(|| {
                Error::new(format!(
                    "{} has no labels, so there is nothing to learn or to score against",
                    self.origin
                ))
                .fix("Add a `label` column or the labels file. To classify these images, use `predict`.")
            })
        })
    }

    /// Numbers the labels by their place in `classes`.
    pub fn labelled(self, classes: &[String]) -> Result<Dataset> {
        let labels = self.labels()?.numbered(classes).map_err(|unknown| {
            Error::new(format!("its classes are {}, and the data also has {}", list(classes), list(&unknown)))
        })?;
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

/// Swaps the rows and columns of each image, and gives their new size.
pub(super) fn transpose(pixels: &mut [u8], [height, width]: [usize; 2]) -> [usize; 2] {
    for image in pixels.chunks_mut(height * width) {
        let stored = image.to_vec();
        for (col, row) in image.chunks_mut(height).enumerate() {
            row.iter_mut().zip(stored[col..].iter().step_by(width)).for_each(|(to, &grey)| *to = grey);
        }
    }
    [width, height]
}

/// The network's input is (pixel / 255 - mean) / std.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Normalisation {
    /// The mean of the training set's pixels, on a scale from 0 to 1.
    pub mean: f32,
    /// Their standard deviation.
    pub std: f32,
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

    /// Whether both are clones of one set.
    pub fn shares_samples(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pixels, &other.pixels) && Arc::ptr_eq(&self.labels, &other.labels)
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

    /// At most so many samples, in a fixed random order, since files are often sorted by class.
    pub fn scattered(&self, most: usize) -> Self {
        let count = self.len() as u32;
        self.select((0..count).take(most).map(|position| shuffle(SCATTER_KEY, position, count) as usize))
    }

    /// The samples of one or more sets of the same size and classes, one set after the other.
    pub fn joined(sets: &[&Self]) -> Self {
        let pixels = sets.iter().map(|set| &set.pixels[..]).collect::<Vec<_>>().concat();
        let labels = sets.iter().map(|set| &set.labels[..]).collect::<Vec<_>>().concat();
        Self { pixels: pixels.into(), labels: labels.into(), ..sets[0].clone() }
    }

    pub fn transposed(&self) -> Self {
        let mut pixels = self.pixels.to_vec();
        let size = transpose(&mut pixels, self.size);
        Self { pixels: pixels.into(), size, ..self.clone() }
    }

    /// A checksum of each image, by which it is known in another set.
    pub fn image_checksums(&self) -> impl Iterator<Item = u32> {
        self.pixels.chunks(self.pixels_each()).map(checksum)
    }

    pub fn class_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.classes.len()];
        self.labels.iter().for_each(|&label| counts[label as usize] += 1);
        counts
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
        crc.update(&self.labels.iter().flat_map(|label| label.to_le_bytes()).collect::<Vec<u8>>());
        crc.sum()
    }
}
