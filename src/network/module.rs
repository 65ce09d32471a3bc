//! The network as a Burn module. Every engine trains the parameters of one.

use burn::module::{Module, Param, ParamId};
use burn::nn::conv::Conv2d;
use burn::nn::pool::MaxPool2dConfig;
use burn::nn::{Linear, PaddingConfig2d};
use burn::tensor::{Device, Tensor, TensorData, activation, module};
use rayon::prelude::*;

use super::{Layer, Network, Tensors};
use crate::Result;
use crate::config::Activation;
use crate::data::Normalisation;

/// A layer's weight and bias. A dense weight is Burn's [inputs, outputs], and a convolution's has a row
/// for each filter.
pub type Pair = (Tensor<2>, Tensor<1>);

/// A [`Model`](crate::Model) as a Burn module, made of Burn's own layers.
#[derive(Module, Debug)]
pub struct BurnModel {
    convolutions: Vec<Conv2d>,
    layers: Vec<Linear>,
    #[module(skip)]
    network: Network,
    #[module(skip)]
    normalisation: Normalisation,
}

impl BurnModel {
    /// The logits \[batch, classes\] of images \[batch, height × width\], whose pixels run from 0 to 1.
    /// It normalises them itself, and uses only Burn's own operations.
    pub fn forward(&self, images: Tensor<2>) -> Tensor<2> {
        let Normalisation { mean, std } = self.normalisation;
        let linear =
            |x, weight, bias| Ok::<_, std::convert::Infallible>(module::linear(x, weight, Some(bias)));
        let Ok(logits) = self.forward_with((images - mean) / std, linear, |_, x| Ok(x));
        logits
    }

    /// Its dense layers, from the input to the classes. They take normalised pixels, or what
    /// the convolutions make of those.
    pub fn linears(&self) -> &[Linear] {
        &self.layers
    }

    /// Its convolutions, without the activations and pools between them.
    pub fn convolutions(&self) -> &[Conv2d] {
        &self.convolutions
    }

    /// Takes a pair for each layer that has one, as it is, without a copy.
    pub(crate) fn new(
        network: &Network,
        normalisation: Normalisation,
        pairs: impl IntoIterator<Item = Pair>,
    ) -> Self {
        let (mut convolutions, mut layers, mut pairs) = (Vec::new(), Vec::new(), pairs.into_iter());
        for layer in &network.layers {
            match *layer {
                Layer::Conv { inputs, outputs, kernel, .. } => {
                    convolutions.extend(pairs.next().map(|(weight, bias)| Conv2d {
                        weight: parameter(weight.reshape([outputs, inputs, kernel, kernel])),
                        bias: Some(parameter(bias)),
                        stride: [1; 2],
                        kernel_size: [kernel; 2],
                        dilation: [1; 2],
                        groups: 1,
                        padding: PaddingConfig2d::Same,
                    }))
                }
                Layer::Pool { .. } => {}
                Layer::Dense { .. } => {
                    layers.extend(pairs.next().map(|(weight, bias)| Linear {
                        weight: parameter(weight),
                        bias: Some(parameter(bias)),
                    }))
                }
            }
        }
        Self { convolutions, layers, network: network.clone(), normalisation }
    }

    /// With every parameter a leaf that gets a gradient.
    pub(crate) fn trainable(mut self) -> Self {
        fn track<const D: usize>(param: &mut Param<Tensor<D>>) {
            *param = parameter(param.val().detach().require_grad());
        }
        self.convolutions.iter_mut().for_each(|layer| track(&mut layer.weight));
        self.layers.iter_mut().for_each(|layer| track(&mut layer.weight));
        let biases = self.convolutions.iter_mut().map(|layer| &mut layer.bias);
        biases.chain(self.layers.iter_mut().map(|layer| &mut layer.bias)).flatten().for_each(track);
        self
    }

    /// A copy of this module with other parameters.
    pub(crate) fn with(&self, pairs: impl IntoIterator<Item = Pair>) -> Self {
        Self::new(&self.network, self.normalisation, pairs)
    }

    pub(crate) fn upload(tensors: &Tensors, device: &Device) -> impl Iterator<Item = Pair> {
        tensors.layers().iter().map(move |[weight, bias]| {
            let outputs = bias.values.len();
            let inputs = weight.values.len() / outputs;
            let weight = match weight.shape[..] {
                [_, _] => TensorData::new(transposed(&weight.values, outputs), [inputs, outputs]),
                _ => TensorData::new(weight.values.clone(), [outputs, inputs]),
            };
            let bias = TensorData::new(bias.values.clone(), [outputs]);
            (Tensor::from_data(weight, device), Tensor::from_data(bias, device))
        })
    }

    pub(crate) fn network(&self) -> &Network {
        &self.network
    }

    pub(crate) fn normalisation(&self) -> Normalisation {
        self.normalisation
    }

    pub(crate) fn pairs(&self) -> impl Iterator<Item = Pair> {
        let convolutions =
            self.convolutions.iter().map(|layer| (layer.weight.val().flatten(1, 3), &layer.bias));
        let all = convolutions.chain(self.layers.iter().map(|layer| (layer.weight.val(), &layer.bias)));
        all.filter_map(|(weight, bias)| Some((weight, bias.as_ref()?.val())))
    }

    /// Lets go of the parameters, so that Burn can update them in place.
    pub(crate) fn take_pairs(&mut self) -> Vec<Pair> {
        let pairs = self.pairs().collect();
        (self.convolutions, self.layers) = Default::default();
        pairs
    }

    pub(crate) fn download(&self, device: &crate::device::Device) -> Result<Tensors> {
        let matrices = self.pairs().enumerate().flat_map(|(index, (weight, bias))| {
            [if index < self.convolutions.len() { weight } else { weight.transpose() }, bias.unsqueeze()]
        });
        let values: Vec<_> = matrices.map(|matrix| device.read_in_place(matrix)).collect::<Result<_>>()?;
        Ok(Tensors::new(&self.network, values))
    }

    /// The logits of normalised inputs. `linear` computes a dense layer, and `dropout` treats the
    /// output of dense layer i.
    pub(crate) fn forward_with<E>(
        &self,
        x: Tensor<2>,
        linear: impl Fn(Tensor<2>, Tensor<2>, Tensor<1>) -> std::result::Result<Tensor<2>, E>,
        dropout: impl Fn(usize, Tensor<2>) -> std::result::Result<Tensor<2>, E>,
    ) -> std::result::Result<Tensor<2>, E> {
        let mut x = if self.network.is_mlp() { x } else { self.features(x, |_| ()) };
        let dense = &self.network.layers[self.network.layers.len() - self.layers.len()..];
        for (index, (layer, Linear { weight, bias })) in dense.iter().zip(&self.layers).enumerate() {
            let weight = weight.val();
            let bias =
                bias.as_ref().map_or_else(|| Tensor::zeros([layer.outputs()], &weight.device()), Param::val);
            x = linear(x, weight, bias)?;
            if let Some(kind) = layer.activation() {
                x = dropout(index, activate(kind, x))?;
            }
        }
        Ok(x)
    }

    /// What each layer but the last gives for normalised inputs.
    pub(crate) fn activity(&self, inputs: Tensor<2>) -> Vec<Tensor<2>> {
        let mut outputs = Vec::new();
        let mut x = self.features(inputs, |maps| outputs.push(maps.clone().flatten(1, 3)));
        let dense = &self.network.layers[outputs.len()..];
        for (kind, linear) in dense.iter().filter_map(|layer| layer.activation()).zip(&self.layers) {
            x = activate(kind, linear.forward(x));
            outputs.push(x.clone());
        }
        outputs
    }

    /// What the convolutions and pools make of normalised inputs. `watch` sees the output of each.
    fn features(&self, inputs: Tensor<2>, mut watch: impl FnMut(&Tensor<4>)) -> Tensor<2> {
        let ([samples, _], [height, width]) = (inputs.dims(), self.network.image_size);
        let (mut x, mut next) = (inputs.reshape([samples, 1, height, width]), 0);
        for layer in &self.network.layers {
            x = match *layer {
                Layer::Conv { activation, .. } => {
                    next += 1;
                    activate(activation, self.convolutions[next - 1].forward(x))
                }
                Layer::Pool { .. } => MaxPool2dConfig::new([2, 2]).init().forward(x),
                Layer::Dense { .. } => break,
            };
            watch(&x);
        }
        x.flatten(1, 3)
    }
}

fn parameter<const D: usize>(tensor: Tensor<D>) -> Param<Tensor<D>> {
    Param::initialized(ParamId::new(), tensor)
}

pub fn activate<const D: usize>(kind: Activation, x: Tensor<D>) -> Tensor<D> {
    match kind {
        Activation::Relu => activation::relu(x),
        // Burn's own GELU differentiates the tanh approximation on a GPU.
        Activation::Gelu => x.clone() * ((x * std::f32::consts::FRAC_1_SQRT_2).erf() + 1.0) * 0.5,
        Activation::Tanh => activation::tanh(x),
        Activation::Sigmoid => activation::sigmoid(x),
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
