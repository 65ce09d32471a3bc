//! One way to read an imported model, as a forward pass on the CPU. It covers more than our engines do.

use std::sync::Arc;

use image::GrayImage;
use image::imageops::{FilterType, resize};
use rayon::prelude::*;

use super::linear::Linear;
use super::module::Module;
use crate::config::Activation;
use crate::data::Normalisation;
use crate::engine::run_layer;
use crate::network::{Kind, Layer, NamedTensor, Shape};

/// So many samples go through the layers together.
const BATCH: usize = 32;

/// An activation that people use. Those that cannot be run are tried so that none is taken for another.
#[derive(Clone, Copy, PartialEq)]
pub enum Nonlinearity {
    Supported(Activation),
    LeakyRelu,
    Elu,
    Silu,
}

impl Nonlinearity {
    /// The commonest first.
    pub const ALL: [Self; 7] = [
        Self::Supported(Activation::Relu),
        Self::Supported(Activation::Tanh),
        Self::Supported(Activation::Sigmoid),
        Self::Supported(Activation::Gelu),
        Self::LeakyRelu,
        Self::Elu,
        Self::Silu,
    ];

    /// The activation, or else its name in PyTorch.
    pub fn supported(self) -> std::result::Result<Activation, &'static str> {
        match self {
            Self::Supported(activation) => Ok(activation),
            Self::LeakyRelu => Err("LeakyReLU"),
            Self::Elu => Err("ELU or SELU"),
            Self::Silu => Err("SiLU or Mish"),
        }
    }

    /// The share by which its loss must be lower than ReLU's. Smooth relatives of ReLU often do up to 4%
    /// better than ReLU itself in a model that was trained with it.
    fn margin(self) -> f64 {
        match self {
            Self::Supported(Activation::Relu) => 0.0,
            Self::Supported(Activation::Tanh | Activation::Sigmoid) => 0.02,
            Self::Supported(Activation::Gelu) => 0.04,
            Self::LeakyRelu | Self::Elu | Self::Silu => 0.1,
        }
    }

    fn apply(self, values: &mut [f32]) {
        fn each(values: &mut [f32], function: impl Fn(f32) -> f32) {
            values.iter_mut().for_each(|value| *value = function(*value));
        }
        let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());
        match self {
            Self::Supported(Activation::Relu) => each(values, |x| x * f32::from(x > 0.0)),
            Self::Supported(Activation::Tanh) => each(values, |x| 2.0 * sigmoid(2.0 * x) - 1.0),
            Self::Supported(Activation::Sigmoid) => each(values, sigmoid),
            Self::Supported(Activation::Gelu) => {
                each(values, |x| x * (0.5 + 0.5 * libm::erff(x * std::f32::consts::FRAC_1_SQRT_2)))
            }
            Self::LeakyRelu => each(values, |x| x.max(0.2 * x)),
            Self::Elu => each(values, |x| if x > 0.0 { x } else { x.exp() - 1.0 }),
            Self::Silu => each(values, |x| x * sigmoid(x)),
        }
    }
}

enum Step {
    Layer(Layer, Vec<NamedTensor>),
    Activation,
    /// A scale and a shift for each channel of so many pixels.
    Affine(Vec<(f32, f32)>, usize),
    /// It keeps every so-manyth row and column of such maps.
    Subsample([usize; 2], usize),
    /// It averages each channel of so many pixels.
    Average(usize),
}

/// A list of modules, ready to be run.
pub struct Runnable {
    steps: Vec<Step>,
    image_size: [usize; 2],
    resized: Option<[usize; 2]>,
    has_obstacle: bool,
}

impl Runnable {
    pub fn new(modules: &[Module], image_size: [usize; 2]) -> Self {
        let (mut steps, mut resized, mut shape) = (Vec::new(), None, Shape { channels: 1, size: image_size });
        let layer = |shape: &mut Shape, kind: Kind, weights: Option<&Linear>| {
            let layer = Layer { kind, input: *shape, activation: None };
            *shape = layer.output();
            let values =
                weights.into_iter().flat_map(|weights| [weights.weight.clone(), weights.bias.clone()]);
            Step::Layer(
                layer,
                values.map(|values| NamedTensor { name: String::new(), shape: Vec::new(), values }).collect(),
            )
        };
        for module in modules {
            match module {
                &Module::Conv { ref filters, kernel, padding, stride } => {
                    steps.push(layer(
                        &mut shape,
                        Kind::Conv { filters: filters.bias.len(), kernel, padding, bias: true },
                        Some(filters),
                    ));
                    steps.extend((stride > 1).then_some(Step::Subsample(shape.size, stride)));
                    shape.size = shape.size.map(|side| side.div_ceil(stride));
                }
                Module::Linear(own) => steps.push(layer(
                    &mut shape,
                    Kind::Dense { outputs: own.bias.len(), bias: true },
                    Some(own),
                )),
                Module::MaxPool => steps.push(layer(&mut shape, Kind::MaxPool, None)),
                Module::AvgPool => steps.push(layer(&mut shape, Kind::AvgPool, None)),
                Module::Norm(norm) => {
                    let channels =
                        norm.scales_and_shifts().map(|(scale, shift)| (scale as f32, shift as f32));
                    steps.push(Step::Affine(channels.collect(), shape.values() / norm.means.len()));
                }
                &Module::Rescale(scale, shift) => {
                    steps.push(Step::Affine(vec![(scale, shift)], shape.values()))
                }
                Module::Activation => steps.push(Step::Activation),
                Module::GlobalAverage => {
                    steps.push(Step::Average(shape.pixels()));
                    shape = Shape::of_neurons(shape.channels);
                }
                &Module::Resize(size) => (resized, shape.size) = (Some(size), size),
            }
        }
        Self {
            steps,
            image_size,
            resized,
            has_obstacle: modules.iter().any(|module| module.obstacle().is_some()),
        }
    }

    fn resized(&self, image: &[u8]) -> Option<Vec<u8>> {
        let ([height, width], [new_height, new_width]) = (self.image_size, self.resized?);
        let image = GrayImage::from_raw(width as u32, height as u32, image.into())?;
        Some(resize(&image, new_width as u32, new_height as u32, FilterType::Triangle).into_raw())
    }
}

impl Step {
    fn run(&self, mut values: Vec<f32>, nonlinearity: Nonlinearity) -> Vec<f32> {
        match *self {
            Self::Layer(layer, ref tensors) => return run_layer(layer, tensors, &values),
            Self::Activation => nonlinearity.apply(&mut values),
            Self::Affine(ref channels, pixels) => {
                for (channel, (scale, shift)) in values.chunks_mut(pixels).zip(channels.iter().cycle()) {
                    channel.iter_mut().for_each(|value| *value = *value * scale + shift);
                }
            }
            Self::Subsample([height, width], stride) => {
                let rows =
                    values.chunks(height * width).flat_map(|channel| channel.chunks(width).step_by(stride));
                return rows.flat_map(|row| row.iter().step_by(stride)).copied().collect();
            }
            Self::Average(pixels) => {
                return values
                    .chunks(pixels)
                    .map(|channel| channel.iter().sum::<f32>() / pixels as f32)
                    .collect();
            }
        }
        values
    }
}

#[derive(Clone)]
pub struct Reading {
    /// The index of its list of modules. The first is the commonest.
    pub candidate: usize,
    pub runnable: Arc<Runnable>,
    pub nonlinearity: Nonlinearity,
    pub normalisation: Normalisation,
}

impl Reading {
    /// The factor by which its loss is raised for being uncommon.
    pub fn handicap(&self) -> f64 {
        let is_normalised = self.normalisation != Normalisation { mean: 0.0, std: 1.0 };
        1.0 + self.nonlinearity.margin()
            + 0.01 * f64::from(is_normalised)
            + 0.03 * f64::from(self.candidate > 0)
            + 0.1 * f64::from(self.runnable.has_obstacle)
    }

    pub fn logits(&self, pixels: &[u8]) -> Vec<f32> {
        let (
            Self { runnable, nonlinearity, normalisation: Normalisation { mean, std }, .. },
            [height, width],
        ) = (self, self.runnable.image_size);
        let of_batch = |batch: &[u8]| {
            let images = batch
                .chunks(height * width)
                .flat_map(|image| runnable.resized(image).unwrap_or_else(|| image.into()));
            let inputs = images.map(|grey| (f32::from(grey) / 255.0 - mean) / std).collect();
            runnable.steps.iter().fold(inputs, |values, step| step.run(values, *nonlinearity))
        };
        pixels.par_chunks(BATCH * height * width).flat_map_iter(of_batch).collect()
    }
}
