//! The network as a Burn module.

use burn::module::{Module, Param, ParamId};
use burn::nn::Linear;
use burn::tensor::{Device, Tensor, TensorData, activation};
use rayon::prelude::*;

use super::{Layer, Weights};
use crate::Result;
use crate::config::Activation;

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
            weight: Param::initialized(ParamId::new(), weight),
            bias: Some(Param::initialized(ParamId::new(), bias)),
        };
        Self { layers: layers.map(linear).collect() }
    }

    pub fn tensors(&self) -> impl Iterator<Item = (Tensor<2>, Tensor<1>)> {
        self.layers.iter().filter_map(|layer| Some((layer.weight.val(), layer.bias.as_ref()?.val())))
    }

    pub fn weights(&self, device: &crate::device::Device) -> Result<Weights> {
        let (weights, biases): (Vec<_>, Vec<_>) = self.tensors().unzip();
        let layer = |(weight, bias): (Vec<f32>, Vec<f32>)| {
            let inputs = weight.len() / bias.len();
            Layer { inputs, weight: transposed(&weight, inputs), bias }
        };
        Ok(Weights {
            layers: device.read(weights)?.into_iter().zip(device.read(biases)?).map(layer).collect(),
        })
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

/// Goes by strips of columns, so that each cache line is read once.
fn transposed(values: &[f32], rows: usize) -> Vec<f32> {
    const STRIP: usize = 16;
    let (cols, mut result) = (values.len() / rows, vec![0.0; values.len()]);
    result.par_chunks_mut(STRIP * rows).enumerate().for_each(|(strip, target)| {
        for (row, source) in values.chunks(cols).enumerate() {
            for (column, &value) in target.chunks_mut(rows).zip(&source[strip * STRIP..]) {
                column[row] = value;
            }
        }
    });
    result
}
