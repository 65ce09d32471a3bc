//! A training set that a program holds in memory.

use super::{class_names, count_images};
use crate::data::{Data, Images};
use crate::{Config, Error, Result, limits};

/// Labelled greyscale images of one size.
#[derive(Clone, Debug)]
pub struct Samples {
    pixels: Vec<u8>,
    labels: Vec<u32>,
    image_size: [usize; 2],
    classes: Vec<String>,
}

impl Samples {
    /// `pixels` holds one image after the other, row by row, and `image_size` is their height and
    /// width. The classes are the numbers from 0 to the largest label.
    ///
    /// # Errors
    ///
    /// Unless there is one whole image for each label, and the sizes are within the documented limits.
    pub fn new(pixels: Vec<u8>, labels: Vec<u32>, image_size: [usize; 2]) -> Result<Self> {
        let (images, classes) =
            (count_images(&pixels, image_size)?, labels.iter().max().map_or(0, |&last| last as usize + 1));
        if images != labels.len() {
            return Err(Error::new(format!("there are {images} images and {} labels", labels.len())));
        }
        let sizes = [
            ("samples", images, limits::SAMPLES),
            ("pixels in a sample", pixels.len() / images, limits::PIXELS),
            ("classes", classes, limits::CLASSES),
        ];
        if let Some((what, count, limit)) = sizes.into_iter().find(|(_, count, limit)| count > limit) {
            return Err(Error::new(format!("there are {count} {what}, and the limit is {limit}")));
        }
        Ok(Self {
            pixels,
            labels,
            image_size,
            classes: (0..classes).map(|class| class.to_string()).collect(),
        })
    }

    /// Names the classes: a label is a place in this list. A class may have no samples.
    ///
    /// # Errors
    ///
    /// If a label has no name, or two names are the same.
    pub fn with_classes(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let classes = class_names(names)?;
        match self.labels.iter().find(|&&label| label as usize >= classes.len()) {
            Some(label) => Err(Error::new(format!(
                "there are {} class names, and a sample has the label {label}",
                classes.len()
            ))),
            None => Ok(Self { classes, ..self }),
        }
    }

    pub(super) fn into_data(self, config: &Config) -> Data {
        Data::in_memory(
            Images::new("the samples", self.image_size, self.pixels, None),
            self.labels,
            self.classes,
            config,
        )
    }
}
