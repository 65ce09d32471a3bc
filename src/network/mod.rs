//! A network: its one description, its tensors on the host, and the same as a Burn module.
//!
//! Whatever handles a network walks its [`Layer`]s and matches on them without a wildcard, so a
//! new kind of layer does not compile until all of them handle it.

mod logits;
mod model;
mod module;
mod tensors;

use std::fmt;

pub use logits::{argmax, log_softmax};
pub use model::Model;
pub use module::{BurnModel, Pair};
pub use tensors::{NamedTensor, Tensors};

use crate::config::Activation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// A hidden layer has an activation, and dropout after it. The last layer has neither.
    Dense { inputs: usize, outputs: usize, activation: Option<Activation> },
}

impl Layer {
    /// The numbers that it gives for each sample.
    pub fn outputs(self) -> usize {
        match self {
            Self::Dense { outputs, .. } => outputs,
        }
    }

    /// The shapes of its weight and its bias, as PyTorch has them.
    pub fn shapes(self) -> [Vec<usize>; 2] {
        match self {
            Self::Dense { inputs, outputs, .. } => [vec![outputs, inputs], vec![outputs]],
        }
    }

    /// Of its forward pass, for one sample.
    pub fn multiply_adds(self) -> usize {
        match self {
            Self::Dense { inputs, outputs, .. } => inputs * outputs,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    /// Height and width.
    pub image_size: [usize; 2],
    /// There is at least one.
    pub layers: Vec<Layer>,
}

impl Network {
    pub fn mlp(image_size: [usize; 2], hidden: &[usize], activation: Activation, classes: usize) -> Self {
        let mut inputs = image_size[0] * image_size[1];
        let sizes = hidden.iter().map(|&width| (width, Some(activation))).chain([(classes, None)]);
        let layers = sizes.map(|(outputs, activation)| Layer::Dense {
            inputs: std::mem::replace(&mut inputs, outputs),
            outputs,
            activation,
        });
        Self { image_size, layers: layers.collect() }
    }

    /// The MLP that has these tensors, if each layer feeds the next and the first takes such images.
    pub fn of_dense(tensors: &Tensors, image_size: [usize; 2], activation: Activation) -> Option<Self> {
        let widths: Vec<usize> = tensors.layers().iter().map(|[_, bias]| bias.values.len()).collect();
        let (&classes, hidden) = widths.split_last()?;
        let has_none_empty = image_size[0].checked_mul(image_size[1])? > 0 && !widths.contains(&0);
        Some(Self::mlp(image_size, hidden, activation, classes))
            .filter(|network| has_none_empty && tensors.fits(network))
    }

    pub fn pixels(&self) -> usize {
        self.image_size[0] * self.image_size[1]
    }

    pub fn classes(&self) -> usize {
        self.layers[self.layers.len() - 1].outputs()
    }

    /// The widths that `--hidden` names.
    pub fn hidden(&self) -> Vec<usize> {
        let width = |layer: &Layer| match *layer {
            Layer::Dense { outputs, activation, .. } => activation.map(|_| outputs),
        };
        self.layers.iter().filter_map(width).collect()
    }

    /// That of the hidden layers, if there are any.
    pub fn activation(&self) -> Option<Activation> {
        self.layers.iter().find_map(|layer| match *layer {
            Layer::Dense { activation, .. } => activation,
        })
    }

    /// The same layers, with another activation and number of classes.
    pub fn with(&self, activation: Activation, classes: usize) -> Self {
        let layer = |layer: &Layer| match *layer {
            Layer::Dense { inputs, outputs, activation: Some(_) } => {
                Layer::Dense { inputs, outputs, activation: Some(activation) }
            }
            Layer::Dense { inputs, activation: None, .. } => {
                Layer::Dense { inputs, outputs: classes, activation: None }
            }
        };
        Self { image_size: self.image_size, layers: self.layers.iter().map(layer).collect() }
    }

    /// The name and shape of each tensor: every layer's weight, then its bias.
    pub fn tensor_shapes(&self) -> impl Iterator<Item = (String, Vec<usize>)> {
        self.layers
            .iter()
            .enumerate()
            .flat_map(|(index, layer)| tensors::names(index).into_iter().zip(layer.shapes()))
    }

    pub fn parameter_count(&self) -> usize {
        self.layers.iter().flat_map(|layer| layer.shapes()).map(|shape| shape.iter().product::<usize>()).sum()
    }

    /// The numbers that one sample takes on its way through.
    pub fn activation_count(&self) -> usize {
        self.pixels() + self.layers.iter().map(|layer| layer.outputs()).sum::<usize>()
    }
}

/// 784-128-10.
impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.pixels())?;
        self.layers.iter().try_for_each(|layer| match layer {
            Layer::Dense { outputs, .. } => write!(f, "-{outputs}"),
        })
    }
}
