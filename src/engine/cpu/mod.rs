//! The fused engine on the CPU.
//!
//! A batch is cut into slices, and each thread takes one forward and backward. Then the threads share out the
//! parameters, to compute their gradients and update them. Between the matrix products, each buffer is passed
//! over once.

mod activation;
mod matmul;
mod slice;
mod spatial;
mod update;

use std::ops::Range;

use rayon::prelude::*;

use super::sets::plain;
use super::{Accumulation, Engine, Plan, Predictor, Sets, Start, State, Strategy, Tally, scoring_rows};
use crate::Result;
use crate::data::{Dataset, Normalisation};
use crate::network::{BurnModel, Model, Network, Tensors};
use slice::{Dropout, Slice};

/// A thinner slice would spend its time reading the weights.
const THINNEST_SLICE: usize = 32;
/// `--deterministic` must give the same sums with any number of cores.
const DETERMINISTIC_SLICES: usize = 4;
/// One thread scores at most this many samples at once.
const SCORING_ROWS: usize = 256;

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
        let Self { plan, sets, state, gradients, slices } = self;
        let (recipe, update) = (plan.recipe(plan.epoch_of(step)), plan.positions(step));
        let mut tally = Tally::default();
        for batch in pieces(update.clone(), plan.batch) {
            let rows = batch.len().div_ceil(slices.len());
            let work = slices.par_iter_mut().zip(pieces(batch, rows));
            let tallies: Vec<Tally> = work
                .map(|(slice, positions)| {
                    let dropout = Dropout {
                        rate: plan.config.dropout as f32,
                        step_key: plan.dropout_key(step),
                        first_row: positions.start - update.start,
                    };
                    slice.gather(&sets.train, &recipe, positions);
                    slice.forward(&plan.network, &state.weights, (dropout.rate > 0.0).then_some(dropout));
                    slice.backward(plan, &state.weights, update.len());
                    Tally::of_logits(slice.logits(), &slice.labels)
                })
                .collect();
            update::accumulate(&plan.network, &slices[..tallies.len()], gradients);
            tally += tallies.into_iter().sum();
        }
        state.step = step;
        update::step(plan, state, gradients);
        tally
    }
}

/// Cuts a range into pieces of `length`, of which the last may be shorter.
fn pieces(range: Range<usize>, length: usize) -> Vec<Range<usize>> {
    range.clone().step_by(length).map(|first| first..range.end.min(first + length)).collect()
}

fn logits(network: &Network, weights: &Tensors, normalisation: Normalisation, set: &Dataset) -> Vec<f32> {
    let score = |slice: &mut Slice, positions: Range<usize>| {
        slice.gather(set, &plain(normalisation), positions);
        slice.forward(network, weights, None);
        slice.logits().to_vec()
    };
    let batches = pieces(0..set.len(), scoring_rows(network, SCORING_ROWS));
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
        let pairs = BurnModel::upload(&self.state.weights, &device);
        Ok(BurnModel::new(&self.plan.network, self.plan.normalisation, pairs))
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
        Strategy { accumulation, batch_slices, graph_replay: false, overlapped: false }
    }
}

/// The forward pass alone.
pub struct Scorer(pub Model);

impl Predictor for Scorer {
    fn logits(&self, samples: &Dataset) -> Result<Vec<f32>> {
        Ok(logits(&self.0.network, &self.0.weights, self.0.normalisation, samples))
    }
}
