//! A network's forward pass in Burn's own operations.

use std::convert::Infallible;

use burn::tensor::ops::ConvOptions;
use burn::tensor::{Device, Tensor, TensorData, activation, module};
use mnist_gpu_kernels::conv::BatchNorm;
use rayon::prelude::*;

use super::description::Network;
use super::layer::{Kind, Layer};
use super::tensors::Tensors;
use crate::config::Activation;

/// A network's tensors on a Burn device, in the order of [`Network::tensors`]. A dense weight is Burn's
/// [inputs, outputs], a convolution's has a row for each filter, and every other tensor is one row.
#[derive(Clone, Default)]
pub struct Matrices(pub Vec<Tensor<2>>);

/// What differs between the uses of the forward pass. The defaults are those of inference.
pub trait Pass {
    type Error;

    fn linear(
        &self,
        x: Tensor<2>,
        weight: Tensor<2>,
        bias: Option<Tensor<1>>,
    ) -> Result<Tensor<2>, Self::Error> {
        Ok(module::linear(x, weight, bias))
    }

    fn activate<const D: usize>(&self, kind: Activation, x: Tensor<D>) -> Tensor<D> {
        activate(kind, x)
    }

    /// The means and variances to normalise `x` with. The running means are the tensor with this index.
    fn statistics<const D: usize>(
        &mut self,
        _index: usize,
        _x: &Tensor<D>,
        running: [Tensor<2>; 2],
    ) -> [Tensor<2>; 2] {
        running
    }

    /// `number` counts the layers that dropout follows.
    fn dropout(&self, _number: usize, x: Tensor<2>) -> Result<Tensor<2>, Self::Error> {
        Ok(x)
    }

    /// Sees the output of each layer.
    fn watch<const D: usize>(&mut self, _output: &Tensor<D>) {}
}

pub struct Inference;

impl Pass for Inference {
    type Error = Infallible;
}

impl Matrices {
    pub fn upload(tensors: &Tensors, device: &Device) -> Self {
        let matrices = tensors.0.iter().map(|tensor| match (&tensor.shape[..], &tensor.values) {
            (&[outputs, inputs], values) => TensorData::new(transposed(values, outputs), [inputs, outputs]),
            (&[filters, _, ..], values) => TensorData::new(values.clone(), [filters, values.len() / filters]),
            (_, values) => TensorData::new(values.clone(), [1, values.len()]),
        });
        Self(matrices.map(|data| Tensor::from_data(data, device)).collect())
    }

    pub fn download(&self, network: &Network, device: &crate::device::Device) -> crate::Result<Tensors> {
        let values = self.0.iter().zip(network.tensors()).map(|(matrix, (_, tensor))| {
            device.read_in_place(if tensor.shape.len() == 2 {
                matrix.clone().transpose()
            } else {
                matrix.clone()
            })
        });
        Ok(Tensors::new(network, values.collect::<crate::Result<Vec<_>>>()?))
    }

    /// The logits of normalised inputs, which are a row for each sample.
    pub fn forward<P: Pass>(
        &self,
        network: &Network,
        inputs: Tensor<2>,
        pass: &mut P,
    ) -> Result<Tensor<2>, P::Error> {
        let (layers, mut x) = (network.tensor_ranges(), inputs);
        if !network.is_mlp() {
            let ([samples, _], [height, width]) = (x.dims(), network.image_size());
            let mut maps = x.reshape([samples, 1, height, width]);
            for (layer, own) in &layers[..network.first_dense()] {
                maps = match layer.kind {
                    Kind::Conv { filters, kernel, padding, bias } => {
                        let weight = self.0[own.start].clone().reshape([
                            filters,
                            layer.input.channels,
                            kernel,
                            kernel,
                        ]);
                        let options = ConvOptions::new([1; 2], [padding; 2], [1; 2], 1);
                        module::conv2d(maps, weight, bias.then(|| self.vector(own.start + 1)), options)
                    }
                    Kind::MaxPool => module::max_pool2d(maps, [2; 2], [2; 2], [0; 2], [1; 2], false),
                    Kind::AvgPool => module::avg_pool2d(maps, [2; 2], [2; 2], [0; 2], true, false),
                    Kind::BatchNorm => self.normalise(own.start, maps, pass),
                    Kind::Dense { .. } => unreachable!("it comes after the layers that work on feature maps"),
                };
                maps = finish(*layer, maps, pass);
            }
            x = maps.flatten(1, 3);
        }
        for (index, (layer, own)) in layers.iter().enumerate().skip(network.first_dense()) {
            x = match layer.kind {
                Kind::Dense { bias, .. } => {
                    pass.linear(x, self.0[own.start].clone(), bias.then(|| self.vector(own.start + 1)))?
                }
                Kind::BatchNorm => self.normalise(own.start, x, pass),
                Kind::Conv { .. } | Kind::MaxPool | Kind::AvgPool => {
                    unreachable!("it comes before the dense layers")
                }
            };
            x = finish(*layer, x, pass);
            if let Some(number) = network.dropout_number(index) {
                x = pass.dropout(number, x)?;
            }
        }
        Ok(x)
    }

    fn vector(&self, index: usize) -> Tensor<1> {
        self.0[index].clone().squeeze_dim(0)
    }

    /// The batch norm whose tensors begin at `first`. The channels of `x` are its second axis.
    fn normalise<const D: usize>(&self, first: usize, x: Tensor<D>, pass: &mut impl Pass) -> Tensor<D> {
        let [weight, bias, running @ ..] = [0, 1, 2, 3].map(|nth| self.0[first + nth].clone());
        let [mean, variance] = pass.statistics(first + 2, &x, running);
        let mut shape = [1; D];
        shape[1] = x.dims()[1];
        let scale = weight / (variance + BatchNorm::EPSILON).sqrt();
        (x - mean.reshape(shape)) * scale.reshape(shape) + bias.reshape(shape)
    }
}

fn finish<const D: usize>(layer: Layer, sums: Tensor<D>, pass: &mut impl Pass) -> Tensor<D> {
    let output = layer.activation.into_iter().fold(sums, |sums, kind| pass.activate(kind, sums));
    pass.watch(&output);
    output
}

fn activate<const D: usize>(kind: Activation, x: Tensor<D>) -> Tensor<D> {
    match kind {
        Activation::Relu => activation::relu(x),
        // Burn's own GELU differentiates the tanh approximation on a GPU.
        Activation::Gelu => x.clone() * ((x * std::f32::consts::FRAC_1_SQRT_2).erf() + 1.0) * 0.5,
        Activation::Tanh => activation::tanh(x),
        Activation::Sigmoid => activation::sigmoid(x),
    }
}

/// Transposes a matrix that is not empty. It goes by strips of columns, so that each cache line is read once.
pub fn transposed(values: &[f32], rows: usize) -> Vec<f32> {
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
