//! A network: its one description, its tensors on the host, and the same as a Burn module.
//!
//! Whatever handles a network walks its [`Layer`]s and matches on them without a wildcard, so a
//! new kind of layer does not compile until all of them handle it.

mod layer;
mod logits;
mod model;
mod module;
mod provenance;
mod tensors;

use std::fmt;

pub use layer::Layer;
pub use logits::{argmax, log_softmax};
pub use model::Model;
pub use module::{BurnModel, Pair, activate};
pub use provenance::Provenance;
pub use tensors::{NamedTensor, Tensors};

use crate::config::{Activation, Config, ConvLayer, ConvLayers};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    /// Height and width.
    pub image_size: [usize; 2],
    /// Convolutions and pools, if any, and then at least one dense layer.
    pub layers: Vec<Layer>,
}

impl Network {
    /// The network that some settings describe, if such images can go through it.
    pub fn new(config: &Config, image_size: [usize; 2], classes: usize) -> Result<Self> {
        let ([height, width], conv) = (image_size, ConvLayers(config.conv.clone()));
        if !conv.0.is_empty() && height == 1 {
            return Err(Error::usage(format!(
                "--conv needs images, and this data is rows of {width} numbers with no known shape"
            ))
            .fix("Give it as an IDX, npy or npz array of [samples, height, width], or use --conv none."));
        }
        Self::of(image_size, (&conv.0, config.kernel), &config.hidden, config.activation, classes).ok_or_else(
            || {
                Error::usage(format!("--conv {conv} pools {height}×{width} images to nothing"))
                    .fix(format!("Each pool halves them, so give at most {}.", height.min(width).ilog2()))
            },
        )
    }

    /// `None` if the pools leave nothing.
    pub fn of(
        image_size: [usize; 2],
        (conv, kernel): (&[ConvLayer], usize),
        hidden: &[usize],
        activation: Activation,
        classes: usize,
    ) -> Option<Self> {
        let (mut layers, mut size, mut channels) = (Vec::new(), image_size, 1);
        for layer in conv {
            layers.push(match *layer {
                ConvLayer::Filters(outputs) => Layer::Conv {
                    size,
                    inputs: std::mem::replace(&mut channels, outputs),
                    outputs,
                    kernel,
                    activation,
                },
                ConvLayer::Pool => {
                    let halved = size.map(|side| side / 2);
                    Layer::Pool { size: std::mem::replace(&mut size, halved), channels }
                }
            });
        }
        let mut inputs = size[0].checked_mul(size[1])?.checked_mul(channels).filter(|&inputs| inputs > 0)?;
        for (outputs, activation) in
            hidden.iter().map(|&width| (width, Some(activation))).chain([(classes, None)])
        {
            layers.push(Layer::Dense {
                inputs: std::mem::replace(&mut inputs, outputs),
                outputs,
                activation,
            });
        }
        Some(Self { image_size, layers })
    }

    /// The network that begins with `conv` and has these tensors, if each layer feeds the next and the first
    /// takes such images.
    pub fn of_tensors(
        tensors: &Tensors,
        conv: &[ConvLayer],
        image_size: [usize; 2],
        activation: Activation,
    ) -> Option<Self> {
        let widths: Vec<usize> = tensors.layers().iter().map(|[_, bias]| bias.values.len()).collect();
        let convolutions = conv.iter().filter(|&&layer| layer != ConvLayer::Pool).count();
        let (&classes, hidden) = widths.get(convolutions..)?.split_last()?;
        let kernel = tensors.0[0].shape.get(2).copied().unwrap_or(1);
        Config { conv: conv.into(), kernel, ..Config::default() }.check().ok()?;
        Self::of(image_size, (conv, kernel), hidden, activation, classes)
            .filter(|network| !widths.contains(&0) && tensors.fits(network))
    }

    pub fn pixels(&self) -> usize {
        self.image_size[0] * self.image_size[1]
    }

    pub fn classes(&self) -> usize {
        self.layers[self.layers.len() - 1].outputs()
    }

    /// What `--conv` names.
    pub fn conv(&self) -> Vec<ConvLayer> {
        let named = |layer: &Layer| match *layer {
            Layer::Conv { outputs, .. } => Some(ConvLayer::Filters(outputs)),
            Layer::Pool { .. } => Some(ConvLayer::Pool),
            Layer::Dense { .. } => None,
        };
        self.layers.iter().filter_map(named).collect()
    }

    /// The side of its filters, if it has convolutions.
    pub fn kernel(&self) -> Option<usize> {
        match self.layers[0] {
            Layer::Conv { kernel, .. } => Some(kernel),
            Layer::Pool { .. } | Layer::Dense { .. } => None,
        }
    }

    pub fn is_mlp(&self) -> bool {
        self.kernel().is_none()
    }

    /// The widths that `--hidden` names.
    pub fn hidden(&self) -> Vec<usize> {
        let width = |layer: &Layer| match *layer {
            Layer::Conv { .. } | Layer::Pool { .. } => None,
            Layer::Dense { outputs, activation, .. } => activation.map(|_| outputs),
        };
        self.layers.iter().filter_map(width).collect()
    }

    /// The activation of the hidden layers, if there are any.
    pub fn activation(&self) -> Option<Activation> {
        self.layers[0].activation()
    }

    /// A copy of this network with another activation and number of classes.
    pub fn with(&self, activation: Activation, classes: usize) -> Self {
        let layer = |layer: &Layer| match *layer {
            Layer::Conv { size, inputs, outputs, kernel, .. } => {
                Layer::Conv { size, inputs, outputs, kernel, activation }
            }
            Layer::Pool { .. } => *layer,
            Layer::Dense { inputs, outputs, activation: Some(_) } => {
                Layer::Dense { inputs, outputs, activation: Some(activation) }
            }
            Layer::Dense { inputs, activation: None, .. } => {
                Layer::Dense { inputs, outputs: classes, activation: None }
            }
        };
        Self { image_size: self.image_size, layers: self.layers.iter().map(layer).collect() }
    }

    /// The name and shape of each tensor: every layer's weight, then its bias. Pools are not counted.
    pub fn tensor_shapes(&self) -> impl Iterator<Item = (String, Vec<usize>)> {
        let shapes = self.layers.iter().filter_map(|layer| layer.shapes());
        shapes.enumerate().flat_map(|(index, shapes)| tensors::names(index).into_iter().zip(shapes))
    }

    pub fn parameter_count(&self) -> usize {
        self.tensor_shapes().map(|(_, shape)| shape.iter().product::<usize>()).sum()
    }

    /// The numbers that one sample takes on its way through.
    pub fn activation_count(&self) -> usize {
        self.pixels() + self.layers.iter().map(|layer| layer.outputs()).sum::<usize>()
    }
}

/// 784-128-10, or 28×28-32c3-pool-128-10.
impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [height, width] = self.image_size;
        if self.is_mlp() { write!(f, "{}", self.pixels()) } else { write!(f, "{height}×{width}") }?;
        self.layers.iter().try_for_each(|layer| match layer {
            Layer::Conv { outputs, kernel, .. } => write!(f, "-{outputs}c{kernel}"),
            Layer::Pool { .. } => write!(f, "-pool"),
            Layer::Dense { outputs, .. } => write!(f, "-{outputs}"),
        })
    }
}
