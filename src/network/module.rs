//! The network as a Burn module.

use burn::module::{Module, Param, ParamId, RunningState};
use burn::nn::conv::Conv2d;
use burn::nn::{BatchNorm, Linear, PaddingConfig2d};
use burn::tensor::Tensor;
use mnist_gpu_kernels::conv;

use super::description::Network;
use super::forward::{Inference, Matrices};
use super::layer::Kind;
use crate::data::Normalisation;

/// A [`Model`](crate::Model) as a Burn module, made of Burn's own layers.
#[derive(Module, Debug)]
pub struct BurnModel {
    convolutions: Vec<Conv2d>,
    norms: Vec<BatchNorm>,
    layers: Vec<Linear>,
    #[module(skip)]
    network: Network,
    #[module(skip)]
    normalisation: Normalisation,
}

impl BurnModel {
    /// The logits \[batch, classes\] of images \[batch, height × width\], whose pixels run from 0 to 1.
    /// It normalises them itself, and uses only Burn's own operations. Batch norms take their running statistics.
    pub fn forward(&self, images: Tensor<2>) -> Tensor<2> {
        let Normalisation { mean, std } = self.normalisation;
        let Ok(logits) = self.matrices().forward(&self.network, (images - mean) / std, &mut Inference);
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

    /// Its batch norms, from the input to the classes.
    pub fn norms(&self) -> &[BatchNorm] {
        &self.norms
    }

    /// Takes the tensors as they are, without a copy. On a device with autodiff, each parameter gets a gradient.
    pub(crate) fn new(network: &Network, normalisation: Normalisation, matrices: &Matrices) -> Self {
        let (mut convolutions, mut norms, mut layers) = (Vec::new(), Vec::new(), Vec::new());
        for (layer, own) in network.tensor_ranges() {
            let matrix = |nth: usize| matrices.0[own.start + nth].clone();
            let vector = |nth: usize| matrix(nth).squeeze_dim::<1>(0);
            match layer.kind {
                Kind::Conv { filters, kernel, padding, bias } => convolutions.push(Conv2d {
                    weight: parameter(matrix(0).reshape([filters, layer.input.channels, kernel, kernel])),
                    bias: bias.then(|| parameter(vector(1))),
                    stride: [1; 2],
                    kernel_size: [kernel; 2],
                    dilation: [1; 2],
                    groups: 1,
                    padding: PaddingConfig2d::Explicit(padding, padding, padding, padding),
                }),
                Kind::MaxPool | Kind::AvgPool => {}
                Kind::BatchNorm => norms.push(BatchNorm {
                    gamma: parameter(vector(0)),
                    beta: parameter(vector(1)),
                    running_mean: RunningState::new(vector(2)),
                    running_var: RunningState::new(vector(3)),
                    momentum: conv::BatchNorm::MOMENTUM.into(),
                    epsilon: conv::BatchNorm::EPSILON.into(),
                }),
                Kind::Dense { bias, .. } => {
                    layers.push(Linear {
                        weight: parameter(matrix(0)),
                        bias: bias.then(|| parameter(vector(1))),
                    });
                }
            }
        }
        Self { convolutions, norms, layers, network: network.clone(), normalisation }
    }

    fn matrices(&self) -> Matrices {
        let row = |vector: Tensor<1>| vector.unsqueeze::<2>();
        let with_bias = |weight, bias: &Option<Param<Tensor<1>>>| {
            [weight].into_iter().chain(bias.as_ref().map(|bias| row(bias.val()))).collect::<Vec<_>>()
        };
        let mut convolutions =
            self.convolutions.iter().map(|conv| with_bias(conv.weight.val().flatten(1, 3), &conv.bias));
        let mut layers = self.layers.iter().map(|linear| with_bias(linear.weight.val(), &linear.bias));
        let mut norms = self.norms.iter().map(|norm| {
            [norm.gamma.val(), norm.beta.val(), norm.running_mean.value(), norm.running_var.value()]
                .map(row)
                .to_vec()
        });
        let own = self.network.layers.iter().filter_map(|layer| match layer.kind {
            Kind::Conv { .. } => convolutions.next(),
            Kind::MaxPool | Kind::AvgPool => None,
            Kind::BatchNorm => norms.next(),
            Kind::Dense { .. } => layers.next(),
        });
        Matrices(own.flatten().collect())
    }
}

fn parameter<const D: usize>(tensor: Tensor<D>) -> Param<Tensor<D>> {
    Param::initialized(ParamId::new(), tensor.detach().require_grad())
}
