//! From the slices' deltas to new weights. Here the threads share out the parameters instead of the samples.

use rayon::prelude::*;

use super::matmul::{Matrix, multiply_add};
use super::slice::Slice;
use crate::config::Optimizer;
use crate::engine::{Plan, State};
use crate::network::{Layer, Network, Tensors};

/// A thread updates this many parameters at a time.
const BLOCK: usize = 16 << 10;

/// Adds the gradients of these slices, in their order.
pub fn accumulate(network: &Network, slices: &[Slice], gradients: &mut Tensors) {
    let trained = network.layers.iter().enumerate().filter(|(_, layer)| layer.shapes().is_some());
    for ((index, &layer), [weight, bias]) in trained.zip(gradients.layers_mut()) {
        let stages = || slices.iter().map(|slice| (&slice.stages[index], &slice.stages[index + 1]));
        match layer {
            Layer::Dense { inputs, outputs, .. } => {
                let neurons = outputs.div_ceil(slices.len());
                let blocks =
                    weight.values.par_chunks_mut(neurons * inputs).zip(bias.values.par_chunks_mut(neurons));
                blocks.enumerate().for_each(|(block, (weight, bias))| {
                    let own = block * neurons..block * neurons + bias.len();
                    for (below, stage) in stages() {
                        let deltas =
                            Matrix::row_major(&stage.deltas, outputs).transposed().with_rows(own.clone());
                        multiply_add(deltas, Matrix::row_major(&below.values, inputs), weight);
                        stage.deltas.chunks(outputs).for_each(|deltas| add(bias, &deltas[own.start..]));
                    }
                });
            }
            Layer::Conv { size: [height, width], outputs, .. } => {
                stages().for_each(|(_, stage)| add(&mut weight.values, &stage.filter_gradient));
                bias.values.par_iter_mut().enumerate().for_each(|(filter, bias)| {
                    let mut map = vec![0.0; height * width];
                    for (_, stage) in stages() {
                        let maps = stage.deltas.chunks(height * width).skip(filter).step_by(outputs);
                        maps.for_each(|deltas| add(&mut map, deltas));
                    }
                    *bias += map.iter().sum::<f32>();
                });
            }
            Layer::Pool { .. } => {}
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
    let [correction1, correction2] =
        plan.betas.map(|beta| (1.0 / (1.0 - f64::from(beta).powf(state.step as f64 + 1.0))) as f32);
    let (first_moments, others) = state.moments.split_at_mut(1);
    for (index, (weights, gradients)) in state.weights.0.iter_mut().zip(&mut gradients.0).enumerate() {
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
