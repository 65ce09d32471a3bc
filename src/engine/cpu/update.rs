//! From the slices' deltas to new weights. Here the threads share out the parameters instead of the samples.

use rayon::prelude::*;

use super::matmul::{Matrix, multiply_add};
use super::slice::Slice;
use crate::config::Optimizer;
use crate::engine::{Plan, State};
use crate::network::{Kind, Network, Tensors};

/// A thread updates this many parameters at a time.
const BLOCK: usize = 16 << 10;

/// Adds the gradients of these slices, in their order.
pub fn accumulate(network: &Network, slices: &[Slice], gradients: &mut Tensors) {
    for (index, (layer, own)) in network.tensor_ranges().into_iter().enumerate() {
        let stages = || slices.iter().map(|slice| (&slice.stages[index], &slice.stages[index + 1]));
        let (inputs, output) = (layer.input.values(), layer.output());
        let [weight, rest @ ..] = &mut gradients.0[own] else { continue };
        match layer.kind {
            Kind::Dense { outputs, .. } => {
                let neurons = outputs.div_ceil(slices.len());
                weight.values.par_chunks_mut(neurons * inputs).enumerate().for_each(|(block, weight)| {
                    let own = block * neurons..block * neurons + weight.len() / inputs;
                    for (below, stage) in stages() {
                        let deltas =
                            Matrix::row_major(&stage.deltas, outputs).transposed().with_rows(own.clone());
                        multiply_add(deltas, Matrix::row_major(&below.values, inputs), weight);
                    }
                });
                for bias in rest {
                    bias.values.par_chunks_mut(neurons).enumerate().for_each(|(block, bias)| {
                        let rows = stages().flat_map(|(_, stage)| stage.deltas.chunks(outputs));
                        rows.for_each(|deltas| add(bias, &deltas[block * neurons..]));
                    });
                }
            }
            Kind::Conv { filters, .. } => {
                stages().for_each(|(_, stage)| add(&mut weight.values, &stage.filter_gradient));
                for bias in rest {
                    bias.values.par_iter_mut().enumerate().for_each(|(filter, bias)| {
                        let mut map = vec![0.0; output.pixels()];
                        for (_, stage) in stages() {
                            let maps = stage.deltas.chunks(output.pixels()).skip(filter).step_by(filters);
                            maps.for_each(|deltas| add(&mut map, deltas));
                        }
                        *bias += map.iter().sum::<f32>();
                    });
                }
            }
            // A batch norm's gradients are added during the backward pass, which needs them.
            Kind::BatchNorm | Kind::MaxPool | Kind::AvgPool => {}
        }
    }
}

fn add(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

/// Takes the optimizer's step number `state.step` in one pass over each tensor, which also clears the gradients.
pub fn step(plan: &Plan, state: &mut State, gradients: &mut Tensors) {
    let (rate, decay) = (plan.rate(state.step) as f32, plan.config.weight_decay as f32);
    let [beta1, beta2] = plan.betas;
    let [correction1, correction2] = plan.bias_corrections(state.step);
    let (first_moments, others) = state.moments.split_at_mut(1);
    let tensors = state.weights.0.iter_mut().zip(&mut gradients.0).enumerate().zip(plan.network.tensors());
    for ((index, (weights, gradients)), _) in tensors.filter(|(_, (_, tensor))| tensor.is_trained) {
        let blocks = weights.values.par_chunks_mut(BLOCK).zip(gradients.values.par_chunks_mut(BLOCK));
        let blocks = blocks.zip(first_moments[0].0[index].values.par_chunks_mut(BLOCK));
        match plan.config.optimizer {
            Optimizer::Sgd => blocks.for_each(move |((weights, gradients), velocities)| {
                for ((weight, gradient), velocity) in weights.iter_mut().zip(gradients).zip(velocities) {
                    *velocity = flushed(beta1 * *velocity + std::mem::take(gradient) + decay * *weight);
                    *weight -= rate * *velocity;
                }
            }),
            Optimizer::AdamW => {
                let blocks = blocks.zip(others[0].0[index].values.par_chunks_mut(BLOCK));
                blocks.for_each(move |(((weights, gradients), means), squares)| {
                    for (((weight, gradient), mean), square) in
                        weights.iter_mut().zip(gradients).zip(means).zip(squares)
                    {
                        let gradient = std::mem::take(gradient);
                        *mean = flushed(beta1 * *mean + (1.0 - beta1) * gradient);
                        *square = flushed(beta2 * *square + (1.0 - beta2) * gradient * gradient);
                        let direction =
                            *mean * correction1 / ((*square * correction2).sqrt() + Plan::EPSILON);
                        *weight = *weight * (1.0 - rate * decay) - rate * direction;
                    }
                })
            }
        }
    }
    state.step += 1;
}

/// The moments of a dead neuron decay into subnormal numbers, which many processors multiply very slowly.
fn flushed(moment: f32) -> f32 {
    if moment.abs() < f32::MIN_POSITIVE { 0.0 } else { moment }
}
