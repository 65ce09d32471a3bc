//! The network as a Burn module.

use burn::module::{Module, Param};
use burn::nn::Linear;
use burn::tensor::{Device, Tensor, TensorData, activation};

use super::{Layer, Weights};
use crate::Result;
use crate::config::Activation;
use crate::device::read_tensor;

#[derive(Module, Debug)]
pub struct Mlp {
    pub layers: Vec<Linear>,
}

impl Mlp {
    pub fn new(weights: &Weights, device: &Device) -> Self {
        let layer = |layer: &Layer| {
            let (inputs, outputs) = (layer.inputs, layer.outputs());
            let weight = Tensor::from_data(
                TensorData::new(transposed(&layer.weight, outputs), [inputs, outputs]),
                device,
            );
            (weight, Tensor::from_data(TensorData::new(layer.bias.clone(), [outputs]), device))
        };
        Self::from_tensors(weights.layers.iter().map(layer))
    }

    /// Burn's weights are [inputs, outputs].
    pub fn from_tensors(layers: impl Iterator<Item = (Tensor<2>, Tensor<1>)>) -> Self {
        let linear = |(weight, bias)| Linear {
            weight: Param::from_tensor(weight),
            bias: Some(Param::from_tensor(bias)),
        };
        Self { layers: layers.map(linear).collect() }
    }

    pub fn tensors(&self) -> impl Iterator<Item = (Tensor<2>, Tensor<1>)> {
        self.layers.iter().filter_map(|layer| Some((layer.weight.val(), layer.bias.as_ref()?.val())))
    }

    pub fn weights(&self) -> Result<Weights> {
        let layer = |(weight, bias): (Tensor<2>, Tensor<1>)| {
            let [inputs, _] = weight.dims();
            Ok(Layer { inputs, weight: transposed(&read_tensor(weight)?, inputs), bias: read_tensor(bias)? })
        };
        Ok(Weights { layers: self.tensors().map(layer).collect::<Result<_>>()? })
    }

    /// The logits. `linear` computes a layer; `dropout` treats the output of hidden layer i.
    pub fn forward(
        &self,
        mut x: Tensor<2>,
        kind: Activation,
        linear: impl Fn(Tensor<2>, Tensor<2>, Tensor<1>) -> Result<Tensor<2>>,
        dropout: impl Fn(usize, Tensor<2>) -> Result<Tensor<2>>,
    ) -> Result<Tensor<2>> {
        for (index, (weight, bias)) in self.tensors().enumerate() {
            x = linear(x, weight, bias)?;
            if index + 1 < self.layers.len() {
                let activated = match kind {
                    Activation::Relu => activation::relu(x),
                    // Burn's own GELU differentiates the tanh approximation on a GPU.
                    Activation::Gelu => x.clone() * ((x * std::f32::consts::FRAC_1_SQRT_2).erf() + 1.0) * 0.5,
                    Activation::Tanh => activation::tanh(x),
                };
                x = dropout(index, activated)?;
            }
        }
        Ok(x)
    }
}

fn transposed(values: &[f32], rows: usize) -> Vec<f32> {
    let cols = values.len() / rows;
    (0..cols).flat_map(|col| values[col..].iter().step_by(cols).copied()).collect()
}
