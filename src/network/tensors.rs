//! Tensors on the host: the form in which weights pass between engines and into files.

use mnist_gpu_kernels::random::host::{draw, symmetric};

use super::description::Network;
use super::layer::FirstValues;
use crate::config::{Activation, Config, ConvLayer, WeightInit};

/// A weight, a bias or a batch norm's running statistic, laid out as in PyTorch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NamedTensor {
    /// Such as `layers.0.weight`.
    pub name: String,
    /// \[outputs, inputs\] for a dense weight, \[filters, channels, height, width\] for a convolution's,
    /// and \[outputs\] for the others.
    pub shape: Vec<usize>,
    /// Row by row.
    pub values: Vec<f32>,
}

/// A number for each parameter of a network: its weights, or one moment of its optimizer.
/// They come in the order of [`Network::tensors`].
#[derive(Clone, Debug, PartialEq)]
pub struct Tensors(pub Vec<NamedTensor>);

impl Tensors {
    /// Names the values of each tensor, which must be as many as its shape holds.
    pub fn new(network: &Network, values: impl IntoIterator<Item = Vec<f32>>) -> Self {
        let named = network.tensors().zip(values);
        Self(
            named.map(|((name, tensor), values)| NamedTensor { name, shape: tensor.shape, values }).collect(),
        )
    }

    pub fn zeros(network: &Network) -> Self {
        Self::new(network, network.tensors().map(|(_, tensor)| vec![0.0; tensor.shape.iter().product()]))
    }

    /// The first weights. With the default `init`, the fused engine draws an MLP's on its device, and gets the same.
    pub fn random(network: &Network, init: WeightInit, key: u32) -> Self {
        let layers = network.layers.iter().map(|layer| layer.tensors()).filter(|tensors| !tensors.is_empty());
        let mut all = Vec::new();
        for (tensors, number) in layers.zip(0..) {
            let (key, mut counters) = (draw(key, number), 0..);
            for tensor in tensors {
                let (centre, bound) = tensor.first_values.centre_and_bound(init);
                let counters = counters.by_ref().take(tensor.shape.iter().product());
                all.push(counters.map(|counter| centre + bound * symmetric(key, counter) as f32).collect());
            }
        }
        Self::new(network, all)
    }

    /// The network of formats 1 and 2 that begins with `conv` and has these tensors, if each layer feeds the
    /// next and the first takes such images.
    pub fn plain_network(
        &self,
        conv: &[ConvLayer],
        image_size: [usize; 2],
        activation: Activation,
    ) -> Option<Network> {
        let dense = self.0.iter().filter(|tensor| tensor.shape.len() == 2);
        let mut hidden: Vec<usize> = dense.map(|weight| weight.shape[0]).collect();
        let (classes, kernel) = (hidden.pop()?, self.0[0].shape.get(2).copied().unwrap_or(1));
        let config = Config { conv: conv.into(), kernel, ..Config::default() };
        config.check().ok()?;
        Network::new(&Config { hidden, activation, ..config }, image_size, classes)
            .ok()
            .filter(|network| self.fits(network))
    }

    /// The weight and bias of the last layer, which has a row for each class.
    pub fn classifier_mut(&mut self) -> &mut [NamedTensor] {
        let first = self.0.len() - 2;
        &mut self.0[first..]
    }

    pub fn values(&self) -> impl Iterator<Item = &[f32]> {
        self.0.iter().map(|tensor| tensor.values.as_slice())
    }

    pub fn fits(&self, network: &Network) -> bool {
        self.0
            .iter()
            .map(|tensor| (tensor.name.clone(), tensor.shape.clone()))
            .eq(network.tensors().map(|(name, tensor)| (name, tensor.shape)))
    }

    pub fn checksum(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        self.values().for_each(|values| crc.update(bytemuck::cast_slice(values)));
        crc.sum()
    }

    pub fn is_finite(&self) -> bool {
        self.values().flatten().all(|value| value.is_finite())
    }
}

impl FirstValues {
    /// The values are uniform within the bound of the centre.
    fn centre_and_bound(self, init: WeightInit) -> (f32, f32) {
        let root = |fan: usize| (fan as f32).sqrt();
        match (self, init) {
            (Self::Constant(value), _) => (value, 0.0),
            (Self::Weight { fan_in, .. } | Self::Bias { fan_in }, WeightInit::Uniform) => {
                (0.0, root(fan_in).recip())
            }
            (Self::Weight { fan_in, .. }, WeightInit::He) => (0.0, root(6) / root(fan_in)),
            (Self::Weight { fan_in, fan_out }, WeightInit::Xavier) => (0.0, root(6) / root(fan_in + fan_out)),
            (Self::Bias { .. }, _) | (_, WeightInit::Zeros) => (0.0, 0.0),
        }
    }
}
