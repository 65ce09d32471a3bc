//! The network: its weights on the host, and the same as a Burn module.

mod mlp;
mod weights;

pub use mlp::Mlp;
pub use weights::{Layer, Weights, parameter_count};

use crate::config::Activation;
use crate::data::Normalisation;
use crate::{Error, Result};

/// A trained network, with all that is needed to use it.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(crate) weights: Weights,
    pub(crate) activation: Activation,
    pub(crate) normalisation: Normalisation,
    /// Height and width.
    pub(crate) image_size: [usize; 2],
    pub(crate) classes: Vec<String>,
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
