//! Where everything lies in the fused engine's few large buffers.

use std::ops::Range;

use mnist_gpu_kernels::layer::{Group, LayerPlaces};
use mnist_gpu_kernels::{Buffer, padded};

use crate::Result;
use crate::device::{Accelerator, BurnRuntime, tensor_over};
use crate::network::{Layer, Network, Pair, Tensors};

#[derive(Clone, Debug)]
pub struct Layout {
    pub network: Network,
    pub group: Group,
    /// For each layer.
    pub places: Vec<LayerPlaces>,
    /// Rows of prepared inputs, which lie at the start of the activations.
    pub input_rows: usize,
    /// Rows that have an outcome: those of every model, in all prepared passes.
    pub outcome_rows: usize,
    /// Rows that go through one model at once, at most.
    pub rows: usize,
    /// Of one model.
    pub parameters: usize,
    /// The lengths of the buffers.
    pub activations: usize,
    pub deltas: usize,
}

impl Layout {
    /// Each model goes through `prepared_rows` rows from one preparation to the next.
    pub fn new(network: &Network, group: Group, rows: usize, prepared_rows: usize) -> Self {
        let rows = padded(rows);
        let (input_rows, all_rows) = (rows.max(group.batches * prepared_rows), group.models * rows);
        let outcome_rows = all_rows.max(group.models * prepared_rows);
        let (mut parameters, mut activations, mut deltas) = (0, 0, 0);
        let take = |end: &mut usize, len: usize| std::mem::replace(end, *end + len);
        let place = |(index, layer): (usize, &Layer)| match *layer {
            Layer::Dense { inputs, outputs, .. } => {
                let (live, inputs, outputs) = ([outputs, inputs], padded(inputs), padded(outputs));
                LayerPlaces {
                    inputs,
                    outputs,
                    live,
                    input: take(&mut activations, inputs * if index == 0 { input_rows } else { all_rows }),
                    delta: take(&mut deltas, outputs * all_rows),
                    weights: take(&mut parameters, outputs * inputs),
                    // Rounded up, so that the next layer's 16-bit copy is aligned for binding.
                    bias: take(&mut parameters, outputs.next_multiple_of(128)),
                }
            }
        };
        let places = network.layers.iter().enumerate().map(place).collect();
        Self {
            network: network.clone(),
            group,
            places,
            input_rows,
            outcome_rows,
            rows,
            parameters,
            activations,
            deltas,
        }
    }

    /// Some models' share of a buffer that is laid out as the parameters are.
    pub fn share(&self, all: &Buffer, models: Range<usize>) -> Result<Buffer> {
        Ok(all.slice(models.start * self.parameters, models.len() * self.parameters)?)
    }

    /// One model's parameters with their padding of zeros.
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

    /// The other way.
    pub fn unflatten(&self, flat: &[f32]) -> Tensors {
        let layer =
            |&LayerPlaces { inputs: cols, live: [outputs, inputs], weights, bias, .. }: &LayerPlaces| {
                let rows: Vec<&[f32]> =
                    flat[weights..].chunks(cols).take(outputs).map(|row| &row[..inputs]).collect();
                [rows.concat(), flat[bias..][..outputs].to_vec()]
            };
        Tensors::new(&self.network, self.places.iter().flat_map(layer))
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
