//! One way to read an imported model, as a forward pass on the CPU. It covers more than our engines do.

use image::GrayImage;
use image::imageops::{FilterType, resize};
use rayon::prelude::*;

use super::linear::Linear;
use super::module::{Module, obstacle};
use super::pool::{Pool, Window};
use crate::config::Activation;
use crate::data::Normalisation;
use crate::engine::weighted_sums;
use crate::network::{Kind, Layer, Shape};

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

    /// The share by which its loss must be lower than ReLU's. In a model that was trained briefly with ReLU,
    /// its smooth relatives can do up to 5% better than ReLU itself.
    fn margin(self) -> f64 {
        match self {
            Self::Supported(Activation::Relu) => 0.0,
            Self::Supported(Activation::Tanh | Activation::Sigmoid) => 0.02,
            Self::Supported(Activation::Gelu) => 0.05,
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

/// The values of some samples between two modules.
struct Batch {
    values: Vec<f32>,
    shape: Shape,
}

impl Batch {
    fn run(&mut self, modules: &[Module], nonlinearity: Nonlinearity) {
        for module in modules {
            match module {
                &Module::Conv { ref filters, kernel, padding, stride } => {
                    self.layer(
                        Kind::Conv { filters: filters.bias.len(), kernel, padding, bias: true },
                        filters,
                    );
                    if stride > 1 {
                        // A stride keeps some of the outputs, as a pool of single pixels does.
                        self.pool(Pool::maximum(Window::Sliding { size: 1, stride, padding: 0 }));
                    }
                }
                &Module::Dilated { ref filters, kernel } => {
                    let wide = Kind::Conv {
                        filters: filters.bias.len(),
                        kernel: 2 * kernel - 1,
                        padding: kernel - 1,
                        bias: true,
                    };
                    self.layer(wide, &filters.dilated(kernel));
                }
                Module::Linear(own) => self.layer(Kind::Dense { outputs: own.bias.len(), bias: true }, own),
                &Module::Pool(pool) => self.pool(pool),
                Module::Norm(norm) => {
                    let channels =
                        norm.scales_and_shifts().map(|(scale, shift)| (scale as f32, shift as f32));
                    self.scale_and_shift(&channels.collect::<Vec<_>>());
                }
                &Module::Rescale(scale, shift) => self.scale_and_shift(&[(scale, shift)]),
                Module::Activation => nonlinearity.apply(&mut self.values),
                &Module::SecondActivation(second) => Nonlinearity::Supported(second).apply(&mut self.values),
                Module::Residual(branch) => {
                    let skipped = self.values.clone();
                    self.run(branch, nonlinearity);
                    self.values.iter_mut().zip(skipped).for_each(|(value, skipped)| *value += skipped);
                }
                // The pixels were resized before they were normalised.
                &Module::Resize(size) => self.shape.size = size,
            }
        }
    }

    fn layer(&mut self, kind: Kind, Linear { weight, bias }: &Linear) {
        let layer = Layer { kind, input: self.shape, activation: None };
        let mut values = vec![0.0; self.values.len() / self.shape.values() * layer.output().values()];
        weighted_sums(layer, [weight, bias], &self.values, &mut values, &mut Vec::new());
        *self = Self { values, shape: layer.output() };
    }

    fn pool(&mut self, pool: Pool) {
        self.values = pool.apply(&self.values, self.shape.size);
        self.shape.size = pool.window.output(self.shape.size);
    }

    fn scale_and_shift(&mut self, channels: &[(f32, f32)]) {
        let maps = self.values.chunks_mut(self.shape.values() / channels.len());
        for (map, (scale, shift)) in maps.zip(channels.iter().cycle()) {
            map.iter_mut().for_each(|value| *value = *value * scale + shift);
        }
    }
}

#[derive(Clone)]
pub struct Reading {
    /// The index of the candidate that its modules come from. The first is the commonest.
    pub candidate: usize,
    pub modules: Vec<Module>,
    pub image_size: [usize; 2],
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
            + 0.1 * f64::from(obstacle(&self.modules).is_some())
    }

    fn resized(&self, image: &[u8]) -> Option<Vec<u8>> {
        let [Module::Resize([new_height, new_width]), ..] = self.modules[..] else { return None };
        let [height, width] = self.image_size;
        let image = GrayImage::from_raw(width as u32, height as u32, image.into())?;
        Some(resize(&image, new_width as u32, new_height as u32, FilterType::Triangle).into_raw())
    }

    pub fn logits(&self, pixels: &[u8]) -> Vec<f32> {
        let (Normalisation { mean, std }, shape) =
            (self.normalisation, Shape { channels: 1, size: self.image_size });
        let of_batch = |pixels: &[u8]| {
            let images = pixels
                .chunks(shape.pixels())
                .flat_map(|image| self.resized(image).unwrap_or_else(|| image.into()));
            let mut batch =
                Batch { values: images.map(|grey| (f32::from(grey) / 255.0 - mean) / std).collect(), shape };
            batch.run(&self.modules, self.nonlinearity);
            batch.values
        };
        pixels.par_chunks(BATCH * shape.pixels()).flat_map_iter(of_batch).collect()
    }
}
