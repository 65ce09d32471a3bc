//! Burn's optimizers, driven tensor by tensor so that their state stays ours to save.

use burn::optim::decay::WeightDecayConfig;
use burn::optim::momentum::{Momentum, MomentumConfig, MomentumState};
use burn::optim::{
    AdamW, AdamWConfig, AdamWState, AdaptiveMomentumState, Optimizer as _, Sgd, SgdConfig, SgdState,
};
use burn::tensor::Tensor;

use crate::config;
use crate::engine::Plan;

pub enum Optimizer {
    AdamW(AdamW),
    Sgd(Sgd),
}

/// One tensor's moments, in the form that its optimizer takes.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "there are only two for each layer")]
pub enum Moments<const D: usize> {
    AdamW(Option<AdamWState<D>>),
    Sgd(Option<SgdState<D>>),
}

impl Optimizer {
    pub fn new(plan: &Plan) -> Self {
        let ([first, second], decay) = (plan.betas, plan.config.weight_decay as f32);
        match plan.config.optimizer {
            config::Optimizer::AdamW => Self::AdamW(
                AdamWConfig::new()
                    .with_beta_1(first)
                    .with_beta_2(second)
                    .with_epsilon(Plan::EPSILON)
                    .with_weight_decay(decay)
                    .build(),
            ),
            config::Optimizer::Sgd => Self::Sgd(
                SgdConfig::new()
                    .with_momentum(Some(momentum(first.into())))
                    .with_weight_decay(Some(WeightDecayConfig::new(decay)))
                    .build(),
            ),
        }
    }

    /// The state after `time` steps.
    pub fn moments<const D: usize>(
        &self,
        time: usize,
        moment_1: Tensor<D>,
        moment_2: Tensor<D>,
    ) -> Moments<D> {
        match self {
            Self::AdamW(_) => {
                Moments::AdamW(Some(AdamWState::new(AdaptiveMomentumState::new(time, moment_1, moment_2))))
            }
            Self::Sgd(_) => Moments::Sgd(Some(SgdState::new(Some(MomentumState::new(moment_1))))),
        }
    }

    pub fn step<const D: usize>(
        &self,
        rate: f64,
        tensor: Tensor<D>,
        gradient: Tensor<D>,
        moments: &mut Moments<D>,
    ) -> Tensor<D> {
        let stepped;
        match (self, moments) {
            (Self::AdamW(rule), Moments::AdamW(state)) => {
                (stepped, *state) = rule.step(rate, tensor, gradient, state.take())
            }
            (Self::Sgd(rule), Moments::Sgd(state)) => {
                (stepped, *state) = rule.step(rate, tensor, gradient, state.take())
            }
            _ => unreachable!("moments are made by the optimizer that uses them"),
        }
        stepped
    }
}

impl<const D: usize> Moments<D> {
    /// The two moments of `tensor`.
    pub fn tensors(&self, tensor: &Tensor<D>) -> [Tensor<D>; 2] {
        let zeros = || tensor.zeros_like();
        match self.clone() {
            Self::AdamW(Some(state)) => [state.momentum.moment_1, state.momentum.moment_2],
            // The velocity is private, but a frictionless step without a gradient hands it back.
            Self::Sgd(Some(state)) => {
                [Momentum::new(&momentum(1.0)).transform(zeros(), state.momentum).0, zeros()]
            }
            Self::AdamW(None) | Self::Sgd(None) => [zeros(), zeros()],
        }
    }
}

fn momentum(momentum: f64) -> MomentumConfig {
    MomentumConfig::new().with_momentum(momentum).with_dampening(0.0)
}
