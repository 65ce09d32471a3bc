//! Batch norm, whose statistics are those of all slices of a batch together.

use mnist_gpu_kernels::conv::BatchNorm;
use rayon::prelude::*;

use crate::network::{NamedTensor, Shape};

/// What one channel is normalised with, and what its backward pass needs of the whole batch.
#[derive(Clone, Copy, Default)]
pub struct Channel {
    mean: f32,
    inverse_deviation: f32,
    mean_delta: f32,
    mean_product: f32,
}

impl Channel {
    fn new(mean: f32, variance: f32) -> Self {
        Self { mean, inverse_deviation: (variance + BatchNorm::EPSILON).sqrt().recip(), ..Self::default() }
    }

    fn normalised(&self, input: f32) -> f32 {
        (input - self.mean) * self.inverse_deviation
    }
}

/// `tensors` are the layer's own, here and below.
pub fn running_statistics(tensors: &[NamedTensor]) -> Vec<Channel> {
    tensors[2]
        .values
        .iter()
        .zip(&tensors[3].values)
        .map(|(&mean, &variance)| Channel::new(mean, variance))
        .collect()
}

/// For each channel, the sums of a and of a · b over the slices, in their order, and how many terms each has.
fn sums(shape: Shape, slices: &[[&[f32]; 2]]) -> (Vec<[f64; 2]>, f64) {
    let of_slice = |[a, b]: &[&[f32]; 2]| {
        let mut sums = vec![[0.0; 2]; shape.channels];
        let maps = a.chunks(shape.pixels()).zip(b.chunks(shape.pixels()));
        for ((a, b), channel) in maps.zip((0..shape.channels).cycle()) {
            let [sum, product_sum] = &mut sums[channel];
            for (&a, &b) in a.iter().zip(b) {
                *sum += f64::from(a);
                *product_sum += f64::from(a) * f64::from(b);
            }
        }
        sums
    };
    let mut totals = vec![[0.0; 2]; shape.channels];
    for sums in slices.par_iter().map(of_slice).collect::<Vec<_>>() {
        totals.iter_mut().zip(sums).for_each(|(total, sum)| *total = [total[0] + sum[0], total[1] + sum[1]]);
    }
    (totals, (slices.iter().map(|[a, _]| a.len()).sum::<usize>() / shape.channels) as f64)
}

/// The statistics of the slices' inputs. The running ones move towards them.
pub fn batch_statistics(shape: Shape, inputs: &[&[f32]], tensors: &mut [NamedTensor]) -> Vec<Channel> {
    let (sums, count) = sums(shape, &inputs.iter().map(|&input| [input; 2]).collect::<Vec<_>>());
    let of_channel = |(channel, [sum, square_sum]): (usize, [f64; 2])| {
        let mean = sum / count;
        let variance = (square_sum / count - mean * mean).max(0.0);
        // One value has no variance to estimate.
        if count > 1.0 {
            for (running, new) in tensors[2..].iter_mut().zip([mean, variance * count / (count - 1.0)]) {
                running.values[channel] += BatchNorm::MOMENTUM * (new as f32 - running.values[channel]);
            }
        }
        Channel::new(mean as f32, variance as f32)
    };
    sums.into_iter().enumerate().map(of_channel).collect()
}

/// Takes each slice's deltas and inputs, adds the gradients of γ and β, and completes `channels` for [`backward`].
pub fn sum_deltas(
    shape: Shape,
    slices: &[[&[f32]; 2]],
    channels: &mut [Channel],
    gradients: &mut [NamedTensor],
) {
    let (sums, count) = sums(shape, slices);
    for (index, (channel, [sum, product_sum])) in channels.iter_mut().zip(sums).enumerate() {
        let normalised_sum =
            (product_sum - f64::from(channel.mean) * sum) * f64::from(channel.inverse_deviation);
        (channel.mean_delta, channel.mean_product) = ((sum / count) as f32, (normalised_sum / count) as f32);
        gradients[0].values[index] += normalised_sum as f32;
        gradients[1].values[index] += sum as f32;
    }
}

pub fn forward(
    shape: Shape,
    channels: &[Channel],
    tensors: &[NamedTensor],
    inputs: &[f32],
    outputs: &mut [f32],
) {
    let maps = inputs.chunks(shape.pixels()).zip(outputs.chunks_mut(shape.pixels()));
    for ((inputs, outputs), index) in maps.zip((0..shape.channels).cycle()) {
        let (channel, scale, shift) = (channels[index], tensors[0].values[index], tensors[1].values[index]);
        outputs
            .iter_mut()
            .zip(inputs)
            .for_each(|(output, &input)| *output = channel.normalised(input) * scale + shift);
    }
}

/// Writes the gradient by the inputs to `wanted`.
pub fn backward(
    shape: Shape,
    channels: &[Channel],
    scales: &[f32],
    [deltas, inputs]: [&[f32]; 2],
    wanted: &mut [f32],
) {
    let maps = deltas
        .chunks(shape.pixels())
        .zip(inputs.chunks(shape.pixels()))
        .zip(wanted.chunks_mut(shape.pixels()));
    for (((deltas, inputs), wanted), index) in maps.zip((0..shape.channels).cycle()) {
        let (channel, scale) = (channels[index], scales[index] * channels[index].inverse_deviation);
        for ((wanted, delta), &input) in wanted.iter_mut().zip(deltas).zip(inputs) {
            *wanted = scale * (delta - channel.mean_delta - channel.normalised(input) * channel.mean_product);
        }
    }
}
