//! Tensors on the host: the form in which weights pass between engines and into files.

use mnist_gpu_kernels::random::host::{draw, symmetric};

use super::Network;

/// A weight or a bias, laid out as in PyTorch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NamedTensor {
    /// Such as `layers.0.weight`.
    pub name: String,
    /// \[outputs, inputs\] for a dense weight, \[filters, channels, height, width\] for a convolution's,
    /// and \[outputs\] for a bias.
    pub shape: Vec<usize>,
    /// Row by row.
    pub values: Vec<f32>,
}

/// A number for each parameter of a network: its weights, or one moment of its optimizer.
/// They come in the order of [`Network::tensor_shapes`].
#[derive(Clone, Debug, PartialEq)]
pub struct Tensors(pub Vec<NamedTensor>);

/// The names of a layer's weight and bias.
pub(super) fn names(layer: usize) -> [String; 2] {
    ["weight", "bias"].map(|part| format!("layers.{layer}.{part}"))
}

impl Tensors {
    /// Names the values of each tensor, which must be as many as its shape holds.
    pub fn new(network: &Network, values: impl IntoIterator<Item = Vec<f32>>) -> Self {
        let named = network.tensor_shapes().zip(values);
        Self(named.map(|((name, shape), values)| NamedTensor { name, shape, values }).collect())
    }

    /// Names layers that have no network yet. Each is a weight's shape, its values, and the bias.
    pub fn of_layers(layers: impl IntoIterator<Item = (Vec<usize>, Vec<f32>, Vec<f32>)>) -> Self {
        let tensors = layers.into_iter().enumerate().flat_map(|(index, (shape, weight, bias))| {
            let [weight_name, bias_name] = names(index);
            [
                NamedTensor { name: weight_name, shape, values: weight },
                NamedTensor { name: bias_name, shape: vec![bias.len()], values: bias },
            ]
        });
        Self(tensors.collect())
    }

    pub fn zeros(network: &Network) -> Self {
        Self::new(network, network.tensor_shapes().map(|(_, shape)| vec![0.0; shape.iter().product()]))
    }

    /// Uniform within ±1/√inputs, which is PyTorch's and Burn's default. The fused engine draws the
    /// same numbers on its device.
    pub fn random(network: &Network, key: u32) -> Self {
        let mut tensors = Self::zeros(network);
        for ([weight, bias], layer) in tensors.layers_mut().iter_mut().zip(0..) {
            let inputs = weight.values.len() / bias.values.len();
            let (key, bound) = (draw(key, layer), (inputs as f32).sqrt().recip());
            for (value, counter) in weight.values.iter_mut().chain(&mut bias.values).zip(0..) {
                *value = bound * symmetric(key, counter) as f32;
            }
        }
        tensors
    }

    /// Each layer's weight and bias.
    pub fn layers(&self) -> &[[NamedTensor; 2]] {
        self.0.as_chunks().0
    }

    pub fn layers_mut(&mut self) -> &mut [[NamedTensor; 2]] {
        self.0.as_chunks_mut().0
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
        self.0.iter().map(|tensor| (tensor.name.clone(), tensor.shape.clone())).eq(network.tensor_shapes())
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
