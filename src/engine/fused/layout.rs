//! Where everything lies in the fused engine's few large buffers.
//!
//! ```text
//!     a model's parameters   │ dense layers │ convolutions and norms │ running statistics │
//!     activations            │ prepared images │ the input of each other dense layer │
//!     deltas                 │ the delta of each dense layer │
//! ```
//!
//! One launch sums the gradients of all dense layers, so all that it reads lies in those buffers. Every other
//! feature map has a buffer of its own.

use std::ops::Range;

use mnist_gpu_kernels::conv::Convolution;
use mnist_gpu_kernels::layer::{Group, LayerPlaces};
use mnist_gpu_kernels::{Buffer, padded};

use super::lowering::{Node, Op, lower};
use super::strided::Strided;
use crate::Result;
use crate::device::{Accelerator, BurnRuntime};
use crate::network::{Matrices, Network, Tensors};

#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub node: Node,
    /// Where its trained parameters begin, and its running statistics.
    pub parameters: usize,
    pub statistics: usize,
    /// If it is a dense layer.
    pub dense: Option<LayerPlaces>,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub network: Network,
    pub group: Group,
    pub nodes: Vec<Placed>,
    /// Rows of prepared inputs, which lie at the start of the activations.
    pub input_rows: usize,
    /// Rows that have an outcome: those of every model, in all prepared passes.
    pub outcome_rows: usize,
    /// Rows that go through one model at once, at most.
    pub rows: usize,
    /// Where one model's dense layers end, where its trained parameters end, and where all of it ends.
    pub dense_parameters: usize,
    pub trained_parameters: usize,
    pub parameters: usize,
    /// The lengths of the buffers.
    pub activations: usize,
    pub deltas: usize,
}

/// Takes `len` elements from the end of a buffer, and says where they begin.
fn take(end: &mut usize, len: usize) -> usize {
    std::mem::replace(end, *end + len)
}

impl Layout {
    /// Each model goes through `prepared_rows` rows from one preparation to the next.
    pub fn new(network: &Network, group: Group, rows: usize, prepared_rows: usize) -> Self {
        let rows = padded(rows);
        let (input_rows, all_rows) = (rows.max(group.batches * prepared_rows), group.models * rows);
        let (mut parameters, mut activations, mut deltas) = (0, input_rows * padded(network.pixels()), 0);
        let unplaced = |node| Placed { node, parameters: 0, statistics: 0, dense: None };
        let mut nodes: Vec<Placed> = lower(network).into_iter().map(unplaced).collect();
        for (index, placed) in nodes.iter_mut().enumerate() {
            let Node { op: Op::Dense { has_bias }, input, output, .. } = placed.node else { continue };
            let (inputs, outputs) = (input.pitch, output.pitch);
            placed.parameters = parameters;
            placed.dense = Some(LayerPlaces {
                inputs,
                outputs,
                live: [output.channels, (input.pixels() - 1) * input.stride + input.channels],
                input: if index == 0 { 0 } else { take(&mut activations, inputs * all_rows) },
                delta: take(&mut deltas, outputs * all_rows),
                weights: take(&mut parameters, outputs * inputs),
                // Rounded up, so that the next layer's 16-bit copy is aligned for binding.
                bias: take(&mut parameters, outputs.next_multiple_of(128)),
                has_bias,
            });
        }
        let dense_parameters = parameters;
        for placed in &mut nodes {
            match placed.node.op {
                Op::Convolution(conv) => placed.parameters = take(&mut parameters, conv.parameters()),
                Op::Norm(norm) => placed.parameters = take(&mut parameters, norm.parameters()),
                Op::MaxPool(_) | Op::AvgPool(_) | Op::Dense { .. } => {}
            }
        }
        let trained_parameters = parameters;
        for placed in &mut nodes {
            if let Op::Norm(norm) = placed.node.op {
                placed.statistics = take(&mut parameters, norm.parameters());
            }
        }
        Self {
            network: network.clone(),
            group,
            nodes,
            input_rows,
            outcome_rows: all_rows.max(group.models * prepared_rows),
            rows,
            dense_parameters,
            trained_parameters,
            parameters,
            activations,
            deltas,
        }
    }

    pub fn dense_layers(&self) -> Vec<LayerPlaces> {
        self.nodes.iter().filter_map(|placed| placed.dense).collect()
    }

    /// Some models' share of a buffer that is laid out as the parameters are.
    pub fn share(&self, all: &Buffer, models: Range<usize>) -> Result<Buffer> {
        Ok(all.slice(models.start * self.parameters, models.len() * self.parameters)?)
    }

    /// Where each tensor lies in a model's parameters, in the network's order.
    fn tensors(&self) -> impl Iterator<Item = Strided> {
        self.nodes.iter().flat_map(|&Placed { node, parameters: start, statistics, dense }| {
            let Node { input, output, .. } = node;
            let row = |start| Strided::row(start, output.channels);
            let (weight, bias) = match (node.op, dense) {
                (Op::Convolution(conv @ Convolution { kernel, has_bias, .. }), _) => {
                    let shape = [output.channels, input.channels, kernel * kernel];
                    let strides = [1, output.stride, input.stride * output.stride];
                    (Strided { start, shape, strides }, has_bias.then_some(start + conv.bias_start()))
                }
                (Op::Dense { .. }, Some(LayerPlaces { inputs: pitch, bias, has_bias, .. })) => {
                    // PyTorch flattens channel by channel, and our maps lie pixel by pixel.
                    let (shape, strides) = match input.pixels() {
                        1 => ([output.channels, 1, input.channels], [pitch, pitch, 1]),
                        pixels => ([output.channels, input.channels, pixels], [pitch, 1, input.stride]),
                    };
                    (Strided { start, shape, strides }, has_bias.then_some(bias))
                }
                (Op::Norm(_), _) => {
                    return [start, start + input.stride, statistics, statistics + input.stride]
                        .map(row)
                        .into();
                }
                (Op::MaxPool(_) | Op::AvgPool(_) | Op::Dense { .. }, _) => return Vec::new(),
            };
            [weight].into_iter().chain(bias.map(row)).collect()
        })
    }

    /// One model's parameters with their padding of zeros.
    pub fn flatten(&self, tensors: &Tensors) -> Vec<f32> {
        let mut flat = vec![0.0; self.parameters];
        self.tensors().zip(tensors.values()).for_each(|(place, values)| place.write(values, &mut flat));
        flat
    }

    /// The other way.
    pub fn unflatten(&self, flat: &[f32]) -> Tensors {
        Tensors::new(&self.network, self.tensors().map(|place| place.read(flat)))
    }

    /// Burn tensors that show the parameters in `flat`. Their strides step over the padding, and turn our
    /// [outputs, inputs] into Burn's [inputs, outputs]. Where no strides can give Burn's order, it copies them.
    pub fn views<R: BurnRuntime>(&self, on: &Accelerator<R>, flat: &Buffer) -> Result<Matrices> {
        let views = self.tensors().zip(self.network.tensors()).map(|(place, (_, tensor))| {
            place.view(on, flat).map(|view| if tensor.shape.len() == 2 { view.transpose() } else { view })
        });
        views.collect::<Result<_>>().map(Matrices)
    }
}
