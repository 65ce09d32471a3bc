//! The forward and backward pass of one slice of a batch, on one thread.

use std::ops::Range;

use mnist_gpu_kernels::batch::Recipe;
use mnist_gpu_kernels::random::host::{draw, dropout_factor};

use super::activation::activate;
use super::matmul::{Matrix, multiply, multiply_add};
use super::spatial::{for_each_argmax, for_each_im2col_run};
use crate::data::Dataset;
use crate::engine::Plan;
use crate::engine::sample::write_input;
use crate::network::{Layer, NamedTensor, Network, Tensors, log_softmax};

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

/// Each layer with its weight and bias. A pool has none.
fn with_parameters<'a>(network: &Network, weights: &'a Tensors) -> Vec<(Layer, [&'a [f32]; 2])> {
    let mut pairs = weights.layers().iter();
    let values = |pair: &'a [NamedTensor; 2]| pair.each_ref().map(|tensor| tensor.values.as_slice());
    let layers = network.layers.iter();
    layers
        .map(|&layer| (layer, layer.shapes().and_then(|_| pairs.next()).map(values).unwrap_or_default()))
        .collect()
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

    pub fn forward(&mut self, network: &Network, weights: &Tensors, dropout: Option<Dropout>) {
        self.stages.resize_with(network.layers.len() + 1, Stage::default);
        let first_dense = network.conv().len();
        for (index, (layer, parameters)) in with_parameters(network, weights).into_iter().enumerate() {
            let (below, above) = self.stages.split_at_mut(index + 1);
            above[0].forward(layer, parameters, &below[index].values, self.labels.len());
            if let (Layer::Dense { outputs, activation: Some(_), .. }, Some(dropout)) = (layer, dropout) {
                above[0].drop_out(outputs, index - first_dense, dropout);
            }
        }
    }

    pub fn logits(&self) -> &[f32] {
        &self.stages[self.stages.len() - 1].values
    }

    /// Computes every layer's deltas, for a loss that is the mean over `update_samples` samples.
    pub fn backward(&mut self, plan: &Plan, weights: &Tensors, update_samples: usize) {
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

        for (index, (layer, [weight, _])) in
            with_parameters(&plan.network, weights).into_iter().enumerate().rev()
        {
            let (below, above) = self.stages.split_at_mut(index + 1);
            above[0].sum_filter_gradient(layer, &below[index].values);
            if index > 0 {
                above[0].backward(layer, weight, &mut below[index]);
            }
        }
    }
}

impl Stage {
    fn forward(&mut self, layer: Layer, [weight, bias]: [&[f32]; 2], inputs: &[f32], samples: usize) {
        let width = layer.outputs();
        self.values.resize(samples * width, 0.0);
        self.derivatives.resize(samples * width, 1.0);
        let rows = self.values.chunks_mut(width).zip(inputs.chunks(inputs.len() / samples));
        // The products are added to the bias.
        match layer {
            Layer::Dense { inputs: depth, .. } => {
                rows.for_each(|(sums, _)| sums.copy_from_slice(bias));
                let weight = Matrix::row_major(weight, depth).transposed();
                multiply_add(Matrix::row_major(inputs, depth), weight, &mut self.values);
            }
            Layer::Conv { size, kernel, .. } => {
                for (sums, image) in rows {
                    sums.chunks_mut(size[0] * size[1]).zip(bias).for_each(|(map, &bias)| map.fill(bias));
                    let columns = im2col(image, size, kernel, &mut self.columns);
                    multiply_add(Matrix::row_major(weight, weight.len() / bias.len()), columns, sums);
                }
            }
            Layer::Pool { size, .. } => {
                for (maxima, image) in rows {
                    for_each_argmax(image, size, |at, argmax| maxima[at] = image[argmax]);
                }
            }
        }
        if let Some(kind) = layer.activation() {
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
    fn backward(&mut self, layer: Layer, weight: &[f32], below: &mut Stage) {
        let width = below.values.len() / (self.deltas.len() / layer.outputs());
        below.deltas.resize(below.values.len(), 0.0);
        let samples = below.deltas.chunks_mut(width).zip(self.deltas.chunks(layer.outputs()));
        match layer {
            Layer::Dense { inputs, outputs, .. } => {
                let deltas = Matrix::row_major(&self.deltas, outputs);
                multiply(deltas, Matrix::row_major(weight, inputs), &mut below.deltas);
            }
            Layer::Pool { size, .. } => {
                for ((wanted, deltas), inputs) in samples.zip(below.values.chunks(width)) {
                    wanted.fill(0.0);
                    for_each_argmax(inputs, size, |at, argmax| wanted[argmax] = deltas[at]);
                }
            }
            Layer::Conv { size, inputs, outputs, kernel, .. } => {
                let weight = Matrix::row_major(weight, weight.len() / outputs).transposed();
                let mut columns = vec![0.0; self.columns.len()];
                for (wanted, deltas) in samples {
                    multiply(weight, Matrix::row_major(deltas, size[0] * size[1]), &mut columns);
                    wanted.fill(0.0);
                    for_each_im2col_run(inputs, size, kernel, |in_image, in_matrix| {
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
        let Layer::Conv { size, inputs: channels, outputs, kernel, .. } = layer else { return };
        let pixels = size[0] * size[1];
        self.filter_gradient = vec![0.0; outputs * channels * kernel * kernel];
        for (inputs, deltas) in inputs.chunks(channels * pixels).zip(self.deltas.chunks(outputs * pixels)) {
            let columns = im2col(inputs, size, kernel, &mut self.columns);
            multiply_add(Matrix::row_major(deltas, pixels), columns.transposed(), &mut self.filter_gradient);
        }
    }
}

/// The padding in `columns` is never written, so it stays zero from one sample to the next.
fn im2col<'a>(image: &[f32], size: [usize; 2], kernel: usize, columns: &'a mut Vec<f32>) -> Matrix<'a> {
    let pixels = size[0] * size[1];
    columns.resize(image.len() * kernel * kernel, 0.0);
    for_each_im2col_run(image.len() / pixels, size, kernel, |in_image, in_matrix| {
        columns[in_matrix].copy_from_slice(&image[in_image]);
    });
    Matrix::row_major(columns, pixels)
}
