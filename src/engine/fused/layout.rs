//! Where everything lies in the fused engine's few large buffers.

use std::ops::Range;

use mnist_gpu_kernels::conv::{Convolution, Map, Pool};
use mnist_gpu_kernels::layer::{Group, LayerPlaces};
use mnist_gpu_kernels::{Buffer, activation, padded};

use super::strided::Strided;
use crate::Result;
use crate::config::Activation;
use crate::device::{Accelerator, BurnRuntime};
use crate::network::{Layer, Network, Pair, Tensors};

/// What one launch does of the layers before the dense ones.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// With the pool that follows it, if one does. Its parameters begin at `start`.
    Convolution {
        conv: Convolution,
        start: usize,
    },
    Pool(Pool),
}

impl Stage {
    pub fn output(&self) -> Map {
        match self {
            Self::Convolution { conv, .. } => conv.output,
            Self::Pool(pool) => pool.output,
        }
    }

    pub fn pools(&self) -> bool {
        match self {
            Self::Convolution { conv, .. } => conv.pools,
            Self::Pool(_) => true,
        }
    }

    /// The number of values, for each sample, in the largest feature map that this stage keeps.
    pub fn largest_map(&self) -> usize {
        match self {
            Self::Convolution { conv, .. } if !conv.is_first() => conv.sums().pitch,
            _ => self.output().pitch,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub network: Network,
    pub group: Group,
    pub stages: Vec<Stage>,
    /// For each dense layer.
    pub places: Vec<LayerPlaces>,
    /// Rows of prepared inputs, which lie at the start of the activations.
    pub input_rows: usize,
    /// Rows that have an outcome: those of every model, in all prepared passes.
    pub outcome_rows: usize,
    /// Rows that go through one model at once, at most.
    pub rows: usize,
    /// The parameters in one model's dense layers, which come first.
    pub dense_parameters: usize,
    /// All parameters of one model.
    pub parameters: usize,
    /// The lengths of the buffers.
    pub activations: usize,
    pub deltas: usize,
}

pub fn in_kernels(activation: Activation) -> activation::Activation {
    match activation {
        Activation::Relu => activation::Activation::Relu,
        Activation::Gelu => activation::Activation::Gelu,
        Activation::Tanh => activation::Activation::Tanh,
        Activation::Sigmoid => activation::Activation::Sigmoid,
    }
}

/// With their parameters not yet placed.
fn stages(network: &Network) -> Vec<Stage> {
    let (mut stages, mut layers) = (Vec::<Stage>::new(), network.layers.iter().peekable());
    let activation = in_kernels(network.activation().unwrap_or_default());
    while let Some(&layer) = layers.next() {
        let input = stages.last().map_or(Map::of_images(network.image_size), Stage::output);
        let (size, channels, kernel, pools) = match layer {
            Layer::Conv { size, outputs, kernel, .. } => (
                size,
                outputs,
                Some(kernel),
                layers.next_if(|next| matches!(next, Layer::Pool { .. })).is_some(),
            ),
            Layer::Pool { size, channels } => (size, channels, None, true),
            Layer::Dense { .. } => break,
        };
        let output = Map::new(if pools { size.map(|side| side / 2) } else { size }, channels);
        let output =
            if matches!(layers.peek(), Some(Layer::Dense { .. })) { output.as_rows() } else { output };
        stages.push(match kernel {
            Some(kernel) => Stage::Convolution {
                conv: Convolution { input, output, kernel, pools, activation },
                start: 0,
            },
            None => Stage::Pool(Pool { input, output, activation }),
        });
    }
    stages
}

impl Layout {
    /// Each model goes through `prepared_rows` rows from one preparation to the next.
    pub fn new(network: &Network, group: Group, rows: usize, prepared_rows: usize) -> Self {
        let rows = padded(rows);
        let (input_rows, all_rows) = (rows.max(group.batches * prepared_rows), group.models * rows);
        let outcome_rows = all_rows.max(group.models * prepared_rows);
        let (mut stages, mut places) = (stages(network), Vec::new());
        let (mut parameters, mut activations, mut deltas) = (0, input_rows * padded(network.pixels()), 0);
        let take = |end: &mut usize, len: usize| std::mem::replace(end, *end + len);
        for layer in &network.layers {
            let (inputs, outputs) = match (*layer, stages.last().map(Stage::output)) {
                (Layer::Conv { .. } | Layer::Pool { .. }, _) => continue,
                (Layer::Dense { outputs, .. }, Some(map)) if places.is_empty() => {
                    (map.pixels() * map.stride, outputs)
                }
                (Layer::Dense { inputs, outputs, .. }, _) => (inputs, outputs),
            };
            let (live, inputs, outputs) = ([outputs, inputs], padded(inputs), padded(outputs));
            let reads_images = places.is_empty() && stages.is_empty();
            places.push(LayerPlaces {
                inputs,
                outputs,
                live,
                input: if reads_images { 0 } else { take(&mut activations, inputs * all_rows) },
                delta: take(&mut deltas, outputs * all_rows),
                weights: take(&mut parameters, outputs * inputs),
                // Rounded up, so that the next layer's 16-bit copy is aligned for binding.
                bias: take(&mut parameters, outputs.next_multiple_of(128)),
            });
        }
        let dense_parameters = parameters;
        for stage in &mut stages {
            if let Stage::Convolution { conv, start } = stage {
                *start = take(&mut parameters, conv.parameters());
            }
        }
        let network = network.clone();
        Self {
            network,
            group,
            stages,
            places,
            input_rows,
            outcome_rows,
            rows,
            dense_parameters,
            parameters,
            activations,
            deltas,
        }
    }

    pub fn dense_layers(&self) -> &[Layer] {
        &self.network.layers[self.network.layers.len() - self.places.len()..]
    }

    /// Some models' share of a buffer that is laid out as the parameters are.
    pub fn share(&self, all: &Buffer, models: Range<usize>) -> Result<Buffer> {
        Ok(all.slice(models.start * self.parameters, models.len() * self.parameters)?)
    }

    /// Where each weight and bias lies in a model's parameters, in the network's order.
    fn tensors(&self) -> Vec<[Strided; 2]> {
        let convolution = |stage: &Stage| match *stage {
            Stage::Convolution { conv: conv @ Convolution { input, output, kernel, .. }, start } => Some([
                Strided {
                    start,
                    shape: [output.channels, input.channels, kernel * kernel],
                    strides: [1, output.stride, input.stride * output.stride],
                },
                Strided::row(start + conv.bias_start(), output.channels),
            ]),
            Stage::Pool(_) => None,
        };
        let dense = |(index, places): (usize, &LayerPlaces)| {
            let LayerPlaces { inputs: pitch, live: [outputs, inputs], weights: start, bias, .. } = *places;
            // PyTorch flattens channel by channel, and our maps lie pixel by pixel.
            let (shape, strides) = match self.stages.last().map(Stage::output).filter(|_| index == 0) {
                Some(map) => ([outputs, map.channels, map.pixels()], [pitch, 1, map.stride]),
                None => ([outputs, 1, inputs], [pitch, pitch, 1]),
            };
            [Strided { start, shape, strides }, Strided::row(bias, outputs)]
        };
        self.stages.iter().filter_map(convolution).chain(self.places.iter().enumerate().map(dense)).collect()
    }

    /// One model's parameters with their padding of zeros.
    pub fn flatten(&self, tensors: &Tensors) -> Vec<f32> {
        let mut flat = vec![0.0; self.parameters];
        self.tensors()
            .iter()
            .flatten()
            .zip(tensors.values())
            .for_each(|(place, values)| place.write(values, &mut flat));
        flat
    }

    /// The other way.
    pub fn unflatten(&self, flat: &[f32]) -> Tensors {
        Tensors::new(&self.network, self.tensors().iter().flatten().map(|place| place.read(flat)))
    }

    /// Burn tensors that show the parameters in `flat`. Their strides step over the padding, and turn our
    /// [outputs, inputs] into Burn's [inputs, outputs]. Where no strides can give Burn's order, it copies them.
    pub fn views<R: BurnRuntime>(&self, on: &Accelerator<R>, flat: &Buffer) -> Result<Vec<Pair>> {
        let tensors = self.tensors();
        let convolutions = tensors.len() - self.places.len();
        let pair = |(index, [weight, bias]): (usize, &[Strided; 2])| {
            let weight = weight.view(on, flat)?;
            Ok((
                if index < convolutions { weight } else { weight.transpose() },
                bias.view(on, flat)?.squeeze_dim(0),
            ))
        };
        tensors.iter().enumerate().map(pair).collect()
    }
}
