//! Holds an engine against stock Burn on the CPU: logits, every gradient, and the first steps' losses.

use mnist_gpu_kernels::relative_error;
use serde::Serialize;

use crate::Result;
use crate::config::{Activation, Arithmetic, Config, ConvLayer, Engine as Kind, Norm, Optimizer, Schedule};
use crate::device::{Device, Mode};
use crate::engine::{self, Engine, Plan, Sets, Start, State, Tally};
use crate::network::{Network, Tensors};

const STEPS: usize = 5;
/// The steps are taken at one rate: a warm-up's would hardly move the loss, and Adam's first steps
/// at a full rate overshoot in a deep network, which magnifies any rounding.
const ADAM_RATE: f64 = 2e-4;
const LOGIT_SAMPLES: usize = 256;
const SMALL: usize = 32;

/// A sum that rounding moves across zero switches a ReLU's whole gradient on or off, and one that it
/// moves past its neighbour takes a pool's. Gradients may differ this much, but only if they agree in a like
/// network that has no such kinks.
pub const FLIPPED_RELU_TOLERANCE: f64 = 0.15;

/// A batch norm subtracts nearly equal numbers, which magnifies their rounding to 16 bits. With only that rounding
/// added, PyTorch's own gradients of a CNN with six norms move by 0.19, and by 0.033 without the kinks.
const NORM_ALLOWANCE: f64 = 2.5;

/// What an engine computes from a plan's initial weights.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub logits: Vec<f32>,
    /// The first moments after one step, which are the gradients up to a factor.
    pub gradients: Tensors,
    pub losses: Vec<f64>,
}

impl Evidence {
    pub fn gather(device: &Device, mode: Mode, plan: &Plan, sets: &Sets) -> Result<Self> {
        let (plan, state) = (&at_one_rate(plan), plan.initial_state());
        let (mut engine, mut tallies, gradients) = first_step(device, mode, plan, sets, &state)?;
        for step in 1..STEPS.min(plan.total_steps()) {
            tallies.extend(engine.advance(step..step + 1)?);
        }
        let samples = sets.train.select(0..LOGIT_SAMPLES.min(plan.samples));
        let logits =
            engine::predictor(device, mode, &plan.model(state.weights), samples.len())?.logits(&samples)?;
        Ok(Self { logits, gradients, losses: tallies.iter().map(|tally| tally.loss()).collect() })
    }
}

fn at_one_rate(plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    plan.config.schedule = Schedule::Constant;
    if plan.config.optimizer == Optimizer::AdamW {
        plan.config.lr = plan.config.lr.min(ADAM_RATE);
    }
    plan
}

/// An engine after one step, how that step did, and its gradients.
fn first_step(
    device: &Device,
    mode: Mode,
    plan: &Plan,
    sets: &Sets,
    state: &State,
) -> Result<(Box<dyn Engine>, Vec<Tally>, Tensors)> {
    let mut engine =
        engine::start(device, mode, &Sets::new(sets.train.clone(), None), Start::From(plan, state))?;
    let tallies = engine.advance(0..1)?;
    let gradients = engine.state(0)?.moments.remove(0);
    Ok((engine, tallies, gradients))
}

fn has_pools(network: &Network) -> bool {
    network.conv().contains(&ConvLayer::Pool)
}

/// The first gradients of a like network with GELU, and without pools.
fn smooth_gradients(device: &Device, mode: Mode, plan: &Plan, sets: &Sets) -> Result<Tensors> {
    let mut plan = at_one_rate(plan);
    plan.network = plan.network.with(Activation::Gelu, plan.network.classes());
    if has_pools(&plan.network) {
        // Without them it is many times as large, so it gets a narrow hidden layer and a small batch.
        let conv = plan.network.conv().into_iter().filter(|&layer| layer != ConvLayer::Pool).collect();
        let hidden = plan.network.hidden().iter().map(|&width| width.min(SMALL)).collect();
        let (activation, batch_size) = (Activation::Gelu, plan.batch.min(SMALL));
        plan = Plan::new(&Config { conv, hidden, activation, batch_size, ..plan.config }, &sets.train)?;
    }
    first_step(device, mode, &plan, sets, &plan.initial_state()).map(|(_, _, gradients)| gradients)
}

/// The worst of the layers' weights and biases.
fn gradient_error(got: &Tensors, reference: &Tensors) -> f64 {
    got.values().zip(reference.values()).map(|(got, wanted)| relative_error(got, wanted)).fold(0.0, f64::max)
}

/// Errors are ‖got − reference‖ / ‖reference‖.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Agreement {
    pub tolerance: f64,
    pub logit_error: f64,
    pub gradient_error: f64,
    /// The factor by which both bounds on the gradients are widened.
    pub gradient_allowance: f64,
    /// With GELU and without pools, measured only when `gradient_error` is over the tolerance.
    pub smooth_gradient_error: Option<f64>,
    pub loss_error: f64,
}

pub fn tolerance(precision: Arithmetic) -> f64 {
    match precision {
        Arithmetic::F32 => 1e-4,
        Arithmetic::Tf32 | Arithmetic::Mixed => 2e-2,
    }
}

impl Agreement {
    pub fn between(got: &Evidence, reference: &Evidence, tolerance: f64) -> Self {
        Self {
            tolerance,
            logit_error: relative_error(&got.logits, &reference.logits),
            gradient_error: gradient_error(&got.gradients, &reference.gradients),
            gradient_allowance: 1.0,
            smooth_gradient_error: None,
            loss_error: relative_error(&got.losses, &reference.losses),
        }
    }

    pub fn holds(&self) -> bool {
        let [strict, loose] =
            [self.tolerance, FLIPPED_RELU_TOLERANCE].map(|bound| bound * self.gradient_allowance);
        let flipped =
            self.smooth_gradient_error.is_some_and(|smooth| smooth <= strict) && self.gradient_error <= loose;
        self.logit_error <= self.tolerance
            && self.loss_error <= self.tolerance
            && (self.gradient_error <= strict || flipped)
    }
}

/// Stock Burn cannot slice a batch that has a norm, so it would take minutes on one core for a large one. Our
/// own CPU engine stands in there, which the tests hold against Burn.
fn reference_mode(plan: &Plan) -> Result<Mode> {
    let is_slow = plan.network.norm() == Norm::Batch && plan.network.multiply_adds() * plan.batch > 1 << 30;
    Device::cpu().scoring_mode(Some(if is_slow { Kind::Fused } else { Kind::Stock }))
}

/// The CPU backend's results for one plan.
pub struct Reference<'a> {
    plan: &'a Plan,
    sets: &'a Sets,
    evidence: Evidence,
    smooth: Option<Tensors>,
}

impl<'a> Reference<'a> {
    pub fn new(plan: &'a Plan, sets: &'a Sets) -> Result<Self> {
        let cpu = Device::cpu();
        Ok(Self {
            plan,
            sets,
            evidence: Evidence::gather(&cpu, reference_mode(plan)?, plan, sets)?,
            smooth: None,
        })
    }

    pub fn check(&mut self, device: &Device, mode: Mode) -> Result<Agreement> {
        let got = Evidence::gather(device, mode, self.plan, self.sets)?;
        let mut agreement = Agreement::between(&got, &self.evidence, tolerance(mode.precision));
        if self.plan.network.norm() == Norm::Batch && mode.precision != Arithmetic::F32 {
            agreement.gradient_allowance = NORM_ALLOWANCE;
        }
        if agreement.gradient_error > agreement.tolerance
            && (self.plan.network.activation() == Some(Activation::Relu) || has_pools(&self.plan.network))
        {
            let cpu = Device::cpu();
            let on_cpu = || smooth_gradients(&cpu, reference_mode(self.plan)?, self.plan, self.sets);
            let wanted = self.smooth.take().map_or_else(on_cpu, Ok)?;
            let got = smooth_gradients(device, mode, self.plan, self.sets)?;
            agreement.smooth_gradient_error = Some(gradient_error(&got, self.smooth.insert(wanted)));
        }
        Ok(agreement)
    }
}
