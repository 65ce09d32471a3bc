//! Where everything lies in the fused engine's few large buffers.

use mnist_gpu_kernels::layer::LayerPlaces;
use mnist_gpu_kernels::{Buffer, padded};

use crate::Result;
use crate::device::{Accelerator, BurnRuntime, tensor_over};
use crate::network::{Layer, Network, Pair, Tensors};

#[derive(Clone, Debug)]
pub struct Layout {
    pub network: Network,
    /// For each layer.
    pub places: Vec<LayerPlaces>,
    /// Rows of prepared inputs, which lie at the start of the activations.
    pub input_rows: usize,
    /// Rows that go through the network at once, at most.
    pub rows: usize,
    /// The lengths of the buffers.
    pub parameters: usize,
    pub activations: usize,
    pub deltas: usize,
}

impl Layout {
    pub fn new(network: &Network, rows: usize, input_rows: usize) -> Self {
        let (rows, input_rows) = (padded(rows), padded(input_rows.max(rows)));
        let (mut parameters, mut activations, mut deltas) = (0, 0, 0);
        let take = |end: &mut usize, len: usize| std::mem::replace(end, *end + len);
        let place = |(index, layer): (usize, &Layer)| match *layer {
            Layer::Dense { inputs, outputs, .. } => {
                let (inputs, outputs) = (padded(inputs), padded(outputs));
                LayerPlaces {
                    inputs,
                    outputs,
                    input: take(&mut activations, inputs * if index == 0 { input_rows } else { rows }),
                    delta: take(&mut deltas, outputs * rows),
                    weights: take(&mut parameters, outputs * inputs),
                    // Rounded up, so that the next layer's 16-bit copy is aligned for binding.
                    bias: take(&mut parameters, outputs.next_multiple_of(128)),
                }
            }
        };
        let places = network.layers.iter().enumerate().map(place).collect();
        Self { network: network.clone(), places, input_rows, rows, parameters, activations, deltas }
    }

    /// The parameters with their padding of zeros.
    pub fn flatten(&self, tensors: &Tensors) -> Vec<f32> {
        let mut flat = vec![0.0; self.parameters];
        for ([weight, bias], places) in tensors.layers().iter().zip(&self.places) {
            let rows = weight.values.chunks(weight.values.len() / bias.values.len());
            for (row, to) in rows.zip(flat[places.weights..].chunks_mut(places.inputs)) {
                to[..row.len()].copy_from_slice(row);
            }
            flat[places.bias..][..bias.values.len()].copy_from_slice(&bias.values);
        }
        flat
    }

    /// Burn tensors that show the parameters in `flat`. Their strides step over the padding, and
    /// turn our [outputs, inputs] into Burn's [inputs, outputs].
    pub fn views<R: BurnRuntime>(&self, on: &Accelerator<R>, flat: &Buffer) -> Result<Vec<Pair>> {
        let pair = |(layer, places): (&Layer, &LayerPlaces)| match *layer {
            Layer::Dense { inputs, outputs, .. } => {
                let weight = flat.slice(places.weights, places.outputs * places.inputs)?;
                let bias = flat.slice(places.bias, places.outputs)?;
                Ok((
                    R::floats(tensor_over(on, &weight, &[inputs, outputs], &[1, places.inputs])),
                    R::floats(tensor_over(on, &bias, &[outputs], &[1])),
                ))
            }
        };
        self.network.layers.iter().zip(&self.places).map(pair).collect()
    }
}
