//! From a network's layers to the operations that the kernels have. A maximum is fused into the layer before it.

use mnist_gpu_kernels::activation::Activation;
use mnist_gpu_kernels::conv::{AveragePool, BatchNorm, Convolution, Map, Pool};

use crate::config;
use crate::network::{Kind, Network};

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Convolution(Convolution),
    Norm(BatchNorm),
    MaxPool(Pool),
    AvgPool(AveragePool),
    Dense { has_bias: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub op: Op,
    pub input: Map,
    pub output: Map,
    /// The activation that its output has last passed through.
    pub activation: Activation,
    /// If dropout follows it: how many such layers come before it.
    pub dropout_number: Option<usize>,
}

impl Node {
    pub fn is_dense(&self) -> bool {
        matches!(self.op, Op::Dense { .. })
    }

    /// Whether it keeps the places of maxima.
    pub fn has_argmaxes(&self) -> bool {
        match self.op {
            Op::Convolution(Convolution { pools, .. }) | Op::Norm(BatchNorm { pools, .. }) => pools,
            Op::MaxPool(_) => true,
            Op::AvgPool(_) | Op::Dense { .. } => false,
        }
    }

    /// The number of values, for each sample, in the largest feature map that it keeps.
    pub fn largest_map(&self) -> usize {
        match self.op {
            Op::Convolution(conv) if !conv.is_first() => conv.sums().pitch,
            _ => self.output.pitch,
        }
    }
}

fn in_kernels(activation: Option<config::Activation>) -> Activation {
    match activation {
        None => Activation::Identity,
        Some(config::Activation::Relu) => Activation::Relu,
        Some(config::Activation::Gelu) => Activation::Gelu,
        Some(config::Activation::Tanh) => Activation::Tanh,
        Some(config::Activation::Sigmoid) => Activation::Sigmoid,
    }
}

pub fn lower(network: &Network) -> Vec<Node> {
    let (mut nodes, mut layers) = (Vec::<Node>::new(), network.layers.iter().enumerate().peekable());
    while let Some((index, &layer)) = layers.next() {
        let can_pool = matches!(layer.kind, Kind::Conv { .. } | Kind::BatchNorm);
        let pool = layers.next_if(|(_, next)| can_pool && next.kind == Kind::MaxPool);
        let (shape, pools) = (pool.map_or(layer, |(_, &pool)| pool).output(), pool.is_some());
        let input = nodes.last().map_or(Map::of_images(network.image_size()), |below| below.output);
        let output = match layers.peek() {
            _ if index >= network.first_dense() => Map::of_neurons(shape.channels),
            Some((_, next)) if next.is_dense() => Map::new(shape.size, shape.channels).as_rows(),
            _ => Map::new(shape.size, shape.channels),
        };
        let mut activation = in_kernels(layer.activation);
        let op = match layer.kind {
            Kind::Conv { kernel, padding, bias: has_bias, .. } => {
                Op::Convolution(Convolution { input, output, kernel, padding, has_bias, pools, activation })
            }
            Kind::BatchNorm => Op::Norm(BatchNorm { input, output, pools, activation }),
            Kind::MaxPool => {
                activation = nodes.last().map_or(activation, |below| below.activation);
                Op::MaxPool(Pool { input, output })
            }
            Kind::AvgPool => Op::AvgPool(AveragePool { input, output }),
            Kind::Dense { bias: has_bias, .. } => Op::Dense { has_bias },
        };
        nodes.push(Node { op, input, output, activation, dropout_number: network.dropout_number(index) });
    }
    nodes
}
