//! Burn's optimizers, driven tensor by tensor so that their state stays ours to save.

use burn::optim::decay::WeightDecayConfig;
use burn::optim::momentum::{Momentum, MomentumConfig, MomentumState};
use burn::optim::{
    AdamW, AdamWConfig, AdamWState, AdaptiveMomentumState, Optimizer as _, Sgd, SgdConfig, SgdState,
};
use burn::tensor::{Device, Tensor};
use rayon::prelude::*;

use crate::config;
use crate::engine::Plan;

/// Burn's AdamW makes over a dozen passes over a tensor. On the CPU it gets blocks of about this
/// many numbers, which stay in a core's cache meanwhile, and which the threads share out.
const CPU_BLOCK: usize = 32 << 10;

pub struct Optimizer {
    rule: Rule,
    block_values: usize,
}

enum Rule {
    AdamW(AdamW),
    Sgd(Sgd),
}

/// One tensor's moments, in blocks of its rows.
#[derive(Clone)]
pub struct Moments(Vec<Block>);

#[derive(Clone)]
struct Block {
    first_row: usize,
    shape: [usize; 2],
    device: Device,
    state: State,
}

/// Moments in the form that their optimizer takes.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "all blocks of a run are of one kind")]
enum State {
    AdamW(Option<AdamWState<2>>),
    Sgd(Option<SgdState<2>>),
}

impl Optimizer {
    pub fn new(plan: &Plan, on_cpu: bool) -> Self {
        let ([first, second], decay) = (plan.betas, plan.config.weight_decay as f32);
        let rule = match plan.config.optimizer {
            config::Optimizer::AdamW => Rule::AdamW(
                AdamWConfig::new()
                    .with_beta_1(first)
                    .with_beta_2(second)
                    .with_epsilon(Plan::EPSILON)
                    .with_weight_decay(decay)
                    .build(),
            ),
            config::Optimizer::Sgd => Rule::Sgd(
                SgdConfig::new()
                    .with_momentum(Some(momentum(first.into())))
                    .with_weight_decay(Some(WeightDecayConfig::new(decay)))
                    .build(),
            ),
        };
        Self { rule, block_values: if on_cpu { CPU_BLOCK } else { usize::MAX } }
    }

    /// One tensor's state after `time` steps, from the moments that the rule keeps.
    pub fn moments(&self, time: usize, moments: &[Tensor<2>]) -> Moments {
        let [rows, row_values] = moments[0].dims();
        let block_rows = (self.block_values / row_values).clamp(1, rows);
        let block = |first_row: usize| {
            let moment = |index: usize| rows_of(&moments[index], first_row, block_rows.min(rows - first_row));
            let (shape, device) = (moment(0).dims(), moment(0).device());
            let state = match self.rule {
                Rule::AdamW(_) => State::AdamW(Some(AdamWState::new(AdaptiveMomentumState::new(
                    time,
                    moment(0),
                    moment(1),
                )))),
                Rule::Sgd(_) => State::Sgd(Some(SgdState::new(Some(MomentumState::new(moment(0)))))),
            };
            Block { first_row, shape, device, state }
        };
        Moments((0..rows).step_by(block_rows).map(block).collect())
    }

    /// Updates `tensor` by the sum of `gradients`.
    pub fn step(
        &self,
        rate: f64,
        tensor: Tensor<2>,
        gradients: Vec<Tensor<2>>,
        Moments(blocks): &mut Moments,
    ) -> Tensor<2> {
        if let [whole] = &mut blocks[..] {
            return self.step_block(rate, tensor, gradients.into_iter(), &mut whole.state);
        }
        let stepped = blocks.par_iter_mut().map(|Block { first_row, shape, state, .. }| {
            let part = |whole: &Tensor<2>| rows_of(whole, *first_row, shape[0]);
            self.step_block(rate, part(&tensor), gradients.iter().map(part), state)
        });
        Tensor::cat(stepped.collect(), 0)
    }

    fn step_block(
        &self,
        rate: f64,
        tensor: Tensor<2>,
        gradients: impl Iterator<Item = Tensor<2>>,
        state: &mut State,
    ) -> Tensor<2> {
        let gradient = gradients.reduce(Tensor::add).unwrap_or_else(|| tensor.zeros_like());
        let stepped;
        match (&self.rule, state) {
            (Rule::AdamW(rule), State::AdamW(state)) => {
                (stepped, *state) = rule.step(rate, tensor, gradient, state.take())
            }
            (Rule::Sgd(rule), State::Sgd(state)) => {
                (stepped, *state) = rule.step(rate, tensor, gradient, state.take())
            }
            (Rule::AdamW(_) | Rule::Sgd(_), _) => {
                unreachable!("moments are made by the optimizer that uses them")
            }
        }
        stepped
    }
}

fn rows_of(tensor: &Tensor<2>, first: usize, count: usize) -> Tensor<2> {
    if count == tensor.dims()[0] { tensor.clone() } else { tensor.clone().narrow(0, first, count) }
}

impl Moments {
    /// One of the moments that the rule keeps.
    pub fn tensor(&self, index: usize) -> Tensor<2> {
        let mut parts: Vec<_> = self.0.iter().map(|block| block.tensor(index)).collect();
        if parts.len() == 1 { parts.remove(0) } else { Tensor::cat(parts, 0) }
    }
}

impl Block {
    fn tensor(&self, index: usize) -> Tensor<2> {
        let zeros = || Tensor::zeros(self.shape, &self.device);
        match (self.state.clone(), index) {
            (State::AdamW(Some(state)), 0) => state.momentum.moment_1,
            (State::AdamW(Some(state)), _) => state.momentum.moment_2,
            // The velocity is private, but a frictionless step without a gradient hands it back.
            (State::Sgd(Some(state)), _) => {
                Momentum::new(&momentum(1.0)).transform(zeros(), state.momentum).0
            }
            (State::AdamW(None) | State::Sgd(None), _) => zeros(),
        }
    }
}

fn momentum(momentum: f64) -> MomentumConfig {
    MomentumConfig::new().with_momentum(momentum).with_dampening(0.0)
}
