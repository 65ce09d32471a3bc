//! The forward and backward pass of one slice of a batch, on one thread.

use std::ops::Range;

use mnist_gpu_kernels::batch::Recipe;
use mnist_gpu_kernels::random::host::{draw, dropout_factor};

use super::activation::activate;
use super::matmul::{Matrix, multiply, multiply_add};
use super::norm::{self, Channel};
use super::spatial::{for_each_argmax, for_each_im2col_run, for_each_window};
use crate::data::Dataset;
use crate::engine::Plan;
use crate::engine::sample::write_input;
use crate::network::{Kind, Layer, NamedTensor, Network, Tensors, log_softmax};

/// The dropout masks of some rows of a step.
#[derive(Clone, Copy)]
pub struct Dropout {
    pub rate: f32,
    pub step_key: u32,
    pub first_row: usize,
}

/// The buffers of one slice. They are kept from step to step.
#[derive(Default)]
pub struct Slice {
    pub labels: Vec<u32>,
    /// The normalised images, and then the outputs of each layer.
    pub stages: Vec<Stage>,
}

/// Each buffer has a row for each sample, unless its comment says otherwise.
#[derive(Default)]
pub struct Stage {
    pub values: Vec<f32>,
    /// The derivative of each value by the sum that it came from, dropout included.
    derivatives: Vec<f32>,
    /// The gradient of the loss by those sums.
    pub deltas: Vec<f32>,
    /// A convolution's im2col matrix for one sample.
    columns: Vec<f32>,
    /// A convolution's weight gradient, summed over the slice.
    pub filter_gradient: Vec<f32>,
}

/// A network with all that its layers need.
#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    pub network: &'a Network,
    pub weights: &'a Tensors,
    /// For each layer: its channels' statistics if it is a batch norm, and else nothing.
    pub statistics: &'a [Vec<Channel>],
}

impl Slice {
    /// Takes the samples at `positions` of an epoch as the inputs.
    pub fn gather(&mut self, set: &Dataset, recipe: &Recipe, positions: Range<usize>) {
        self.stages.resize_with(self.stages.len().max(1), Stage::default);
        let inputs = &mut self.stages[0].values;
        inputs.resize(positions.len() * set.pixels_each(), 0.0);
        self.labels.clear();
        for (input, position) in inputs.chunks_mut(set.pixels_each()).zip(positions) {
            let sample = recipe.sample_at(position, set.len());
            write_input(recipe, sample, set.image(sample), set.size, input);
            self.labels.push(set.labels[sample]);
        }
    }

    /// Runs some of the layers, whose input must be there.
    pub fn forward(&mut self, parameters: Parameters, layers: Range<usize>, dropout: Option<Dropout>) {
        let Parameters { network, weights, statistics } = parameters;
        self.stages.resize_with(network.layers.len() + 1, Stage::default);
        for (index, (layer, own)) in layers.clone().zip(network.tensor_ranges().drain(layers)) {
            let (below, above) = self.stages.split_at_mut(index + 1);
            above[0].forward(layer, &weights.0[own], &statistics[index], &below[index].values);
            if let Some((number, dropout)) = network.dropout_number(index).zip(dropout) {
                above[0].drop_out(layer.output().channels, number, dropout);
            }
        }
    }

    pub fn logits(&self) -> &[f32] {
        &self.stages[self.stages.len() - 1].values
    }

    /// Computes the last layer's deltas, for a loss that is the mean over `update_samples` samples.
    pub fn differentiate_loss(&mut self, plan: &Plan, update_samples: usize) {
        let (classes, smoothing) = (plan.network.classes(), plan.config.label_smoothing);
        let Stage { values: logits, deltas, .. } = &mut self.stages[plan.network.layers.len()];
        deltas.clear();
        for (logits, &label) in logits.chunks(classes).zip(&self.labels) {
            let log_probability = log_softmax(logits);
            let class_weight = plan.class_weights.as_ref().map_or(1.0, |weights| weights[label as usize]);
            deltas.extend((0..classes).map(|class| {
                let target =
                    (1.0 - smoothing) * f64::from(class == label as usize) + smoothing / classes as f64;
                (log_probability(class).exp() - target) as f32 * class_weight / update_samples as f32
            }));
        }
    }

    /// Carries the deltas back through some of the layers.
    pub fn backward(
        &mut self,
        Parameters { network, weights, statistics }: Parameters,
        layers: Range<usize>,
    ) {
        for (index, (layer, own)) in layers.clone().zip(network.tensor_ranges().drain(layers)).rev() {
            let (below, above) = self.stages.split_at_mut(index + 1);
            above[0].sum_filter_gradient(layer, &below[index].values);
            if index > 0 {
                above[0].backward(layer, &weights.0[own], &statistics[index], &mut below[index]);
            }
        }
    }
}

/// The outputs of a dense layer or a convolution before its activation. The inputs are a row for each sample,
/// and `columns` is scratch space.
pub fn weighted_sums(
    layer: Layer,
    [weight, bias]: [&[f32]; 2],
    inputs: &[f32],
    outputs: &mut [f32],
    columns: &mut Vec<f32>,
) {
    let (depth, output) = (layer.input.values(), layer.output());
    let rows = outputs.chunks_mut(output.values());
    // The products are added to the bias.
    if let Kind::Conv { filters, kernel, padding, .. } = layer.kind {
        let weight = Matrix::row_major(weight, weight.len() / filters);
        for (sums, image) in rows.zip(inputs.chunks(depth)) {
            sums.chunks_mut(output.pixels()).zip(bias).for_each(|(map, &bias)| map.fill(bias));
            multiply_add(weight, im2col(image, layer, kernel, padding, columns), sums);
        }
    } else {
        rows.for_each(|sums| sums.copy_from_slice(bias));
        multiply_add(
            Matrix::row_major(inputs, depth),
            Matrix::row_major(weight, depth).transposed(),
            outputs,
        );
    }
}

impl Stage {
    fn forward(&mut self, layer: Layer, tensors: &[NamedTensor], statistics: &[Channel], inputs: &[f32]) {
        let (depth, output) = (layer.input.values(), layer.output());
        let len = inputs.len() / depth * output.values();
        self.values.resize(len, 0.0);
        self.derivatives.resize(len, 1.0);
        let rows = self.values.chunks_mut(output.values()).zip(inputs.chunks(depth));
        match layer.kind {
            Kind::Dense { .. } | Kind::Conv { .. } => {
                let zeros = vec![0.0; output.channels];
                let bias = tensors.get(1).map_or(&zeros, |bias| &bias.values);
                weighted_sums(layer, [&tensors[0].values, bias], inputs, &mut self.values, &mut self.columns);
            }
            Kind::MaxPool => {
                for (maxima, image) in rows {
                    for_each_argmax(image, layer.input.size, |at, argmax| maxima[at] = image[argmax]);
                }
            }
            Kind::AvgPool => {
                for (means, image) in rows {
                    for_each_window(depth, layer.input.size, |at, corners| {
                        means[at] = corners.map(|corner| image[corner]).iter().sum::<f32>() / 4.0
                    });
                }
            }
            Kind::BatchNorm => norm::forward(output, statistics, tensors, inputs, &mut self.values),
        }
        if let Some(kind) = layer.activation {
            activate(kind, &mut self.values, &mut self.derivatives);
        }
    }

    fn drop_out(&mut self, width: usize, dense_layer: usize, Dropout { rate, step_key, first_row }: Dropout) {
        let key = draw(step_key, dense_layer as u32);
        let rows = self.values.chunks_mut(width).zip(self.derivatives.chunks_mut(width));
        for ((values, derivatives), row) in rows.zip(first_row..) {
            for (col, (value, derivative)) in values.iter_mut().zip(derivatives).enumerate() {
                let factor = dropout_factor(key, row, col, rate) as f32;
                *value *= factor;
                *derivative *= factor;
            }
        }
    }

    /// Computes the deltas of the stage below from this one's.
    fn backward(&mut self, layer: Layer, tensors: &[NamedTensor], statistics: &[Channel], below: &mut Stage) {
        let (width, output) = (layer.input.values(), layer.output());
        below.deltas.resize(below.values.len(), 0.0);
        let samples = below.deltas.chunks_mut(width).zip(self.deltas.chunks(output.values()));
        match layer.kind {
            Kind::Dense { outputs, .. } => {
                let deltas = Matrix::row_major(&self.deltas, outputs);
                multiply(deltas, Matrix::row_major(&tensors[0].values, width), &mut below.deltas);
            }
            Kind::MaxPool => {
                for ((wanted, deltas), inputs) in samples.zip(below.values.chunks(width)) {
                    wanted.fill(0.0);
                    for_each_argmax(inputs, layer.input.size, |at, argmax| wanted[argmax] = deltas[at]);
                }
            }
            Kind::AvgPool => {
                for (wanted, deltas) in samples {
                    wanted.fill(0.0);
                    for_each_window(width, layer.input.size, |at, corners| {
                        corners.iter().for_each(|&corner| wanted[corner] = deltas[at] / 4.0)
                    });
                }
            }
            Kind::BatchNorm => {
                norm::backward(
                    output,
                    statistics,
                    &tensors[0].values,
                    [&self.deltas, &below.values],
                    &mut below.deltas,
                );
            }
            Kind::Conv { filters, kernel, padding, .. } => {
                let weight =
                    Matrix::row_major(&tensors[0].values, tensors[0].values.len() / filters).transposed();
                let mut columns = vec![0.0; self.columns.len()];
                for (wanted, deltas) in samples {
                    multiply(weight, Matrix::row_major(deltas, output.pixels()), &mut columns);
                    wanted.fill(0.0);
                    for_each_im2col_run(layer, kernel, padding, |in_image, in_matrix| {
                        wanted[in_image]
                            .iter_mut()
                            .zip(&columns[in_matrix])
                            .for_each(|(sum, term)| *sum += term);
                    });
                }
            }
        }
        below.deltas.iter_mut().zip(&below.derivatives).for_each(|(delta, derivative)| *delta *= derivative);
    }

    fn sum_filter_gradient(&mut self, layer: Layer, inputs: &[f32]) {
        let Kind::Conv { filters, kernel, padding, .. } = layer.kind else { return };
        let output = layer.output();
        self.filter_gradient = vec![0.0; filters * layer.input.channels * kernel * kernel];
        for (inputs, deltas) in inputs.chunks(layer.input.values()).zip(self.deltas.chunks(output.values())) {
            let columns = im2col(inputs, layer, kernel, padding, &mut self.columns);
            multiply_add(
                Matrix::row_major(deltas, output.pixels()),
                columns.transposed(),
                &mut self.filter_gradient,
            );
        }
    }
}

/// The padding in `columns` is never written, so it stays zero from one sample to the next.
fn im2col<'a>(
    image: &[f32],
    layer: Layer,
    kernel: usize,
    padding: usize,
    columns: &'a mut Vec<f32>,
) -> Matrix<'a> {
    let pixels = layer.output().pixels();
    columns.resize(layer.input.channels * kernel * kernel * pixels, 0.0);
    for_each_im2col_run(layer, kernel, padding, |in_image, in_matrix| {
        columns[in_matrix].copy_from_slice(&image[in_image])
    });
    Matrix::row_major(columns, pixels)
}
