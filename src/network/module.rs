//! The network as a Burn module. Every engine trains the parameters of one.

use burn::module::{Module, Param, ParamId};
use burn::nn::Linear;
use burn::tensor::{Device, Tensor, TensorData, activation, module};
use rayon::prelude::*;

use super::{Layer, Network, Tensors};
use crate::Result;
use crate::config::Activation;
use crate::data::Normalisation;

/// A layer's weight and bias. Burn's weights are [inputs, outputs].
pub type Pair = (Tensor<2>, Tensor<1>);

/// A [`Model`](crate::Model) as a Burn module, made of Burn's own layers.
#[derive(Module, Debug)]
pub struct BurnModel {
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

    /// Its dense layers, from the input to the classes. They take normalised pixels.
    pub fn linears(&self) -> &[Linear] {
        &self.layers
    }

    /// Takes a pair for each layer as it is, without a copy.
    pub(crate) fn new(
        network: &Network,
        normalisation: Normalisation,
        pairs: impl IntoIterator<Item = Pair>,
    ) -> Self {
        let layer = |(layer, (weight, bias)): (&Layer, Pair)| match layer {
            Layer::Dense { .. } => Linear {
                weight: Param::initialized(ParamId::new(), weight),
                bias: Some(Param::initialized(ParamId::new(), bias)),
            },
        };
        Self {
            layers: network.layers.iter().zip(pairs).map(layer).collect(),
            network: network.clone(),
            normalisation,
        }
    }

    /// The same network with other parameters.
    pub(crate) fn with(&self, pairs: impl IntoIterator<Item = Pair>) -> Self {
        Self::new(&self.network, self.normalisation, pairs)
    }

    pub(crate) fn upload(tensors: &Tensors, device: &Device) -> impl Iterator<Item = Pair> {
        tensors.layers().iter().map(move |[weight, bias]| {
            let outputs = bias.values.len();
            let weight = TensorData::new(
                transposed(&weight.values, outputs),
                [weight.values.len() / outputs, outputs],
            );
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
        self.layers.iter().filter_map(|layer| Some((layer.weight.val(), layer.bias.as_ref()?.val())))
    }

    /// Lets go of the parameters, so that Burn can update them in place.
    pub(crate) fn take_pairs(&mut self) -> Vec<Pair> {
        let pairs = self.pairs().collect();
        self.layers.clear();
        pairs
    }

    pub(crate) fn download(&self, device: &crate::device::Device) -> Result<Tensors> {
        let matrices = self.pairs().flat_map(|(weight, bias)| [weight.transpose(), bias.unsqueeze()]);
        let values: Vec<_> = matrices.map(|matrix| device.read_in_place(matrix)).collect::<Result<_>>()?;
        Ok(Tensors::new(&self.network, values))
    }

    /// The logits of normalised inputs. `linear` computes a dense layer, and `dropout` treats the
    /// output of hidden layer i.
    pub(crate) fn forward_with<E>(
        &self,
        mut x: Tensor<2>,
        linear: impl Fn(Tensor<2>, Tensor<2>, Tensor<1>) -> std::result::Result<Tensor<2>, E>,
        dropout: impl Fn(usize, Tensor<2>) -> std::result::Result<Tensor<2>, E>,
    ) -> std::result::Result<Tensor<2>, E> {
        for (index, (layer, (weight, bias))) in self.network.layers.iter().zip(self.pairs()).enumerate() {
            x = match *layer {
                Layer::Dense { activation: None, .. } => linear(x, weight, bias)?,
                Layer::Dense { activation: Some(kind), .. } => {
                    dropout(index, activate(kind, linear(x, weight, bias)?))?
                }
            };
        }
        Ok(x)
    }
}

fn activate(kind: Activation, x: Tensor<2>) -> Tensor<2> {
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
