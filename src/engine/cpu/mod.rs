//! The fused engine on the CPU.
//!
//! A batch is cut into slices, and each thread takes one forward and backward. The threads meet
//! only at a batch norm. Then the threads share out the
//! parameters, to compute their gradients and update them. Between the matrix products, each buffer is passed
//! over once.

mod activation;
mod matmul;
mod norm;
mod slice;
mod spatial;
mod update;

pub use slice::weighted_sums;

use std::ops::Range;

use rayon::prelude::*;

use super::sets::plain;
use super::{Accumulation, Engine, Plan, Predictor, Sets, Start, State, Strategy, Tally};
use crate::Result;
use crate::data::{Dataset, Normalisation};
use crate::network::{BurnModel, Kind, Layer, Matrices, Model, Network, Tensors};
use slice::{Dropout, Parameters, Slice};

/// A thinner slice would spend its time reading the weights.
const THINNEST_SLICE: usize = 32;
/// `--deterministic` must give the same sums with any number of cores.
const DETERMINISTIC_SLICES: usize = 4;
/// One thread scores at most this many samples at once, and at most this many activations.
const SCORING_ROWS: usize = 256;
const SCORING_VALUES: usize = 1 << 20;

/// The number of slices of a batch that the CPU works on at once.
pub fn slices(plan: &Plan) -> usize {
    let wanted = if plan.config.deterministic { DETERMINISTIC_SLICES } else { rayon::current_num_threads() };
    wanted.min(plan.batch / THINNEST_SLICE).max(1)
}

pub struct Cpu {
    plan: Plan,
    sets: Sets,
    state: State,
    /// They are zero between steps.
    gradients: Tensors,
    slices: Vec<Slice>,
}

impl Cpu {
    /// It must be reset before use.
    pub fn new(plan: &Plan, sets: &Sets) -> Self {
        Self {
            plan: plan.clone(),
            sets: sets.clone(),
            state: State { step: 0, weights: Tensors(Vec::new()), moments: Vec::new(), best: None },
            gradients: Tensors::zeros(&plan.network),
            slices: (0..slices(plan)).map(|_| Slice::default()).collect(),
        }
    }

    fn step(&mut self, step: usize) -> Tally {
        let batches = pieces(self.plan.positions(step), self.plan.batch);
        let tally = batches.into_iter().map(|batch| self.add_gradients(step, batch)).sum();
        self.state.step = step;
        update::step(&self.plan, &mut self.state, &mut self.gradients);
        tally
    }

    /// Takes one micro-batch forward and backward.
    fn add_gradients(&mut self, step: usize, batch: Range<usize>) -> Tally {
        let Self { plan, sets, state: State { weights, .. }, gradients, slices } = self;
        let (network, recipe, update) =
            (&plan.network, plan.recipe(plan.epoch_of(step)), plan.positions(step));
        let positions = pieces(batch.clone(), batch.len().div_ceil(slices.len()));
        let (slices, layers) = (&mut slices[..positions.len()], network.tensor_ranges());
        let norms: Vec<usize> =
            (0..layers.len()).filter(|&index| layers[index].0.kind == Kind::BatchNorm).collect();
        let mut statistics = vec![Vec::new(); layers.len()];

        // Each part runs up to the next norm, whose statistics are then known.
        let mut start = 0;
        for end in norms.iter().copied().chain([layers.len()]) {
            let parameters = Parameters { network, weights, statistics: &statistics };
            slices.par_iter_mut().zip(&positions).for_each(|(slice, positions)| {
                let (rate, first_row) = (plan.config.dropout as f32, positions.start - update.start);
                let dropout =
                    (rate > 0.0).then_some(Dropout { rate, step_key: plan.dropout_key(step), first_row });
                if start == 0 {
                    slice.gather(&sets.train, &recipe, positions.clone());
                }
                slice.forward(parameters, start..end, dropout);
            });
            if let Some((layer, own)) = layers.get(end) {
                let inputs: Vec<&[f32]> = slices.iter().map(|slice| &slice.stages[end].values[..]).collect();
                statistics[end] = norm::batch_statistics(layer.input, &inputs, &mut weights.0[own.clone()]);
            }
            start = end;
        }

        // Each part runs down to just above the next norm, which needs the sums of all slices' deltas.
        let mut end = layers.len();
        for start in norms.iter().rev().map(|norm| norm + 1).chain([0]) {
            let parameters = Parameters { network, weights, statistics: &statistics };
            slices.par_iter_mut().for_each(|slice| {
                if end == layers.len() {
                    slice.differentiate_loss(plan, update.len());
                }
                slice.backward(parameters, start..end);
            });
            if let Some(index) = start.checked_sub(1) {
                let (layer, own) = layers[index].clone();
                let terms =
                    slices.iter().map(|slice| [&slice.stages[start].deltas[..], &slice.stages[index].values]);
                norm::sum_deltas(
                    layer.input,
                    &terms.collect::<Vec<_>>(),
                    &mut statistics[index],
                    &mut gradients.0[own],
                );
            }
            end = start;
        }
        update::accumulate(network, slices, gradients);
        let tallies: Vec<Tally> =
            slices.par_iter().map(|slice| Tally::of_logits(slice.logits(), &slice.labels)).collect();
        tallies.into_iter().sum()
    }
}

/// Cuts a range into pieces of `length`, of which the last may be shorter.
fn pieces(range: Range<usize>, length: usize) -> Vec<Range<usize>> {
    range.clone().step_by(length).map(|first| first..range.end.min(first + length)).collect()
}

fn logits(network: &Network, weights: &Tensors, normalisation: Normalisation, set: &Dataset) -> Vec<f32> {
    let running = |(layer, own): (Layer, Range<usize>)| match layer.kind {
        Kind::BatchNorm => norm::running_statistics(&weights.0[own]),
        _ => Vec::new(),
    };
    let statistics: Vec<_> = network.tensor_ranges().into_iter().map(running).collect();
    let score = |slice: &mut Slice, positions: Range<usize>| {
        slice.gather(set, &plain(normalisation), positions);
        slice.forward(
            Parameters { network, weights, statistics: &statistics },
            0..network.layers.len(),
            None,
        );
        slice.logits().to_vec()
    };
    let batches = pieces(0..set.len(), (SCORING_VALUES / network.activation_count()).clamp(1, SCORING_ROWS));
    batches.into_par_iter().map_init(Slice::default, score).flatten_iter().collect()
}

impl Engine for Cpu {
    fn reset(&mut self, start: Start) -> Result<()> {
        self.plan = start.plans()[0].clone();
        self.state = start.state().into_owned();
        Ok(())
    }

    fn advance(&mut self, steps: Range<usize>) -> Result<Vec<Tally>> {
        // Within the pool, handing out work needs no thread to be woken.
        Ok(rayon::scope(|_| steps.map(|step| self.step(step)).collect()))
    }

    fn stride(&self) -> usize {
        1
    }

    fn validate(&mut self) -> Result<Option<Vec<Tally>>> {
        let Self { plan, state, sets, .. } = self;
        let tally = |set: &Dataset| {
            Tally::of_logits(&logits(&plan.network, &state.weights, plan.normalisation, set), &set.labels)
        };
        Ok(sets.validation.as_ref().map(|set| vec![tally(set)]))
    }

    fn keep_best(&mut self, models: &[usize]) -> Result<()> {
        if !models.is_empty() {
            self.state.best = Some(self.state.weights.clone());
        }
        Ok(())
    }

    fn are_finite(&self) -> Result<Vec<bool>> {
        Ok(vec![self.state.is_finite()])
    }

    fn module(&self, _: usize) -> Result<BurnModel> {
        let device = burn::tensor::Device::flex();
        Ok(BurnModel::new(
            &self.plan.network,
            self.plan.normalisation,
            &Matrices::upload(&self.state.weights, &device),
        ))
    }

    fn state(&self, _: usize) -> Result<State> {
        Ok(self.state.clone())
    }

    fn weights(&self, _: usize) -> Result<Tensors> {
        Ok(self.state.weights.clone())
    }

    fn result(&self, _: usize) -> Result<Tensors> {
        Ok(self.state.result())
    }

    fn strategy(&self) -> Strategy {
        let batch_slices = self.slices.len();
        let is_split = self.plan.micro_batches * batch_slices > 1;
        let accumulation = if is_split { Accumulation::Ordered } else { Accumulation::None };
        Strategy { accumulation, batch_slices, graph_replay: false, overlapped: false, on_chip: false }
    }
}

/// The forward pass alone.
pub struct Scorer(pub Model);

impl Predictor for Scorer {
    fn logits(&self, samples: &Dataset) -> Result<Vec<f32>> {
        Ok(logits(&self.0.network, &self.0.weights, self.0.normalisation, samples))
    }
}
