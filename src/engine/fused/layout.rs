//! Where everything lies in the fused engine's few large buffers.

use mnist_gpu_kernels::layer::LayerPlaces;
use mnist_gpu_kernels::padded;

use crate::network::Weights;

#[derive(Clone, Debug)]
pub struct Layout {
    /// Unpadded, from the inputs to the classes.
    pub widths: Vec<usize>,
    pub layers: Vec<LayerPlaces>,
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
    pub fn new(widths: &[usize], rows: usize, input_rows: usize) -> Self {
        let (rows, input_rows) = (padded(rows), padded(input_rows.max(rows)));
        let mut layout = Self {
            widths: widths.to_vec(),
            layers: Vec::new(),
            input_rows,
            rows,
            parameters: 0,
            activations: 0,
            deltas: 0,
        };
        let take = |end: &mut usize, len: usize| std::mem::replace(end, *end + len);
        for (index, pair) in widths.windows(2).enumerate() {
            let (inputs, outputs) = (padded(pair[0]), padded(pair[1]));
            layout.layers.push(LayerPlaces {
                inputs,
                outputs,
                input: take(&mut layout.activations, inputs * if index == 0 { input_rows } else { rows }),
                delta: take(&mut layout.deltas, outputs * rows),
                weights: take(&mut layout.parameters, outputs * inputs),
                // Rounded up, so that the next layer's 16-bit copy is aligned for binding.
                bias: take(&mut layout.parameters, outputs.next_multiple_of(128)),
            });
        }
        layout
    }

    pub fn classes(&self) -> usize {
        self.widths[self.layers.len()]
    }

    /// The parameters with their padding of zeros.
    pub fn flatten(&self, weights: &Weights) -> Vec<f32> {
        let mut flat = vec![0.0; self.parameters];
        for (layer, places) in weights.layers.iter().zip(&self.layers) {
            for (row, to) in
                layer.weight.chunks(layer.inputs).zip(flat[places.weights..].chunks_mut(places.inputs))
            {
                to[..row.len()].copy_from_slice(row);
            }
            flat[places.bias..][..layer.outputs()].copy_from_slice(&layer.bias);
        }
        flat
    }

    pub fn unflatten(&self, flat: &[f32]) -> Weights {
        let mut weights = Weights::zeros(&self.widths);
        for (layer, places) in weights.layers.iter_mut().zip(&self.layers) {
            for (row, from) in
                layer.weight.chunks_mut(layer.inputs).zip(flat[places.weights..].chunks(places.inputs))
            {
                row.copy_from_slice(&from[..row.len()]);
            }
            let outputs = layer.outputs();
            layer.bias.copy_from_slice(&flat[places.bias..][..outputs]);
        }
        weights
    }
}
