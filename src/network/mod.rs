//! The network: its weights on the host, and the same as a Burn module.

mod module;
mod tensors;

pub use module::Mlp;
pub use tensors::{Layer, Weights, parameter_count};

use crate::config::{Activation, Prepare};
use crate::data::{Data, Normalisation, labels};
use crate::pictures::{MNIST_FILL, Preparation};
use crate::{Error, Result};

/// Sets of strokes on black are darker than this on average: MNIST 0.13, Fashion-MNIST 0.29.
const STROKES_MEAN: f32 = 0.25;

/// A trained network, with all that is needed to use it.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(crate) weights: Weights,
    pub(crate) activation: Activation,
    pub(crate) normalisation: Normalisation,
    /// Height and width.
    pub(crate) image_size: [usize; 2],
    pub(crate) classes: Vec<String>,
    /// The numbers by which its data knows the classes, if those were given names.
    pub(crate) class_numbers: Option<Vec<String>>,
    /// `None` if the checkpoint does not say.
    pub(crate) preparation: Option<Preparation>,
}

impl Model {
    /// The names of the classes, in the order of the network's outputs.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The height and width of the images that it takes.
    pub fn image_size(&self) -> [usize; 2] {
        self.image_size
    }

    /// Records how the data was read, so that other data is read alike.
    pub(crate) fn trained_on(self, data: &Data) -> Self {
        Self { preparation: data.preparation, class_numbers: data.class_numbers.clone(), ..self }
    }

    /// How pictures become its samples. Without a record, the brightness of its training set decides.
    pub(crate) fn preparation(&self, wanted: Prepare) -> Preparation {
        // A mean of exactly one half is a habit of PyTorch tutorials, not a measurement of the data.
        let is_bright = self.normalisation.mean > STROKES_MEAN && self.normalisation.mean != 0.5;
        match (wanted, self.preparation) {
            (Prepare::Raw, _) => Preparation::Raw,
            (Prepare::Digits, None | Some(Preparation::Raw)) => Preparation::Digits { fill: MNIST_FILL },
            (_, Some(recorded)) => recorded,
            (_, None) if is_bright => Preparation::Raw,
            (_, None) => Preparation::DigitsUnlessDark,
        }
    }

    /// Takes the argument of `--class-names`.
    pub(crate) fn name_classes(&mut self, names: &str) -> Result<()> {
        let numbers = self.class_numbers.get_or_insert_with(|| self.classes.clone());
        self.classes = labels::named(numbers, &labels::given_names(names))?;
        Ok(())
    }

    pub(crate) fn check_image_size(&self, size: [usize; 2]) -> Result<()> {
        let ([height, width], [data_height, data_width]) = (self.image_size, size);
        // A table of pixels does not say how they were arranged.
        let flat = (height == 1 || data_height == 1) && height * width == data_height * data_width;
        if self.image_size == size || flat {
            return Ok(());
        }
        Err(Error::new(format!(
            "it takes {height}×{width} images, and the data has {data_height}×{data_width}"
        )))
    }
}
