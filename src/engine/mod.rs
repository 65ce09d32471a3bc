//! Engines advance a network by steps. They share a [`Plan`], so they can be held against each other.

mod burn;
mod fused;
mod plan;
mod sets;
mod tally;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use plan::Plan;
pub use sets::Sets;
pub use tally::Tally;

use crate::config::Engine as Kind;
use crate::data::Dataset;
use crate::device::{Device, Mode, host_memory, needs_gpu, with_accelerator};
use crate::model::{Model, Weights, parameter_count};
use crate::{Error, Result};

/// All that an engine needs to go on from a step.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub step: usize,
    pub weights: Weights,
    /// Adam's two moments. SGD keeps its velocity in the first.
    pub moments: [Weights; 2],
    /// The weights that did best on the validation set so far.
    pub best: Option<Weights>,
}

impl State {
    /// What training has to show: the best weights, or without a validation set the last.
    pub fn result(&self) -> Weights {
        self.best.as_ref().unwrap_or(&self.weights).clone()
    }
}

/// How the gradients of one update are summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accumulation {
    /// One product gives each whole gradient.
    None,
    /// Slices of the batch and micro-batches add to memory with float atomics.
    Atomic,
    /// They are added in a fixed order.
    Ordered,
}

/// How an engine came to run its steps.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Strategy {
    pub accumulation: Accumulation,
    pub batch_slices: usize,
    pub graph_replay: bool,
}

pub trait Engine {
    /// Takes `steps`, which lie in one epoch, waits for them, and says how each one's batch did.
    fn advance(&mut self, steps: Range<usize>) -> Result<Vec<Tally>>;

    /// `advance` is fastest with multiples of this many steps from the start of an epoch.
    fn stride(&self) -> usize;

    /// Scores the current weights on the validation set, if there is one.
    fn validate(&mut self) -> Result<Option<Tally>>;

    /// Remembers the current weights as the best, without leaving the device.
    fn keep_best(&mut self) -> Result<()>;

    fn state(&mut self) -> Result<State>;

    fn strategy(&self) -> Strategy;
}

/// Refuses a model that cannot fit, before anything of its size is allocated.
pub fn check_fit(device: &Device, mode: Mode, plan: &Plan) -> Result<()> {
    // Weights, two moments, the best weights, and gradients or an operand copy: five f32 each.
    let state = parameter_count(&plan.widths) as u64 * 20;
    let activations = (plan.batch * plan.widths.iter().sum::<usize>()) as u64 * 12;
    // The host holds the state twice over while it writes a checkpoint.
    for (place, needed, available) in
        [(device.name.as_str(), state + activations, device.memory), ("the host", 2 * state, host_memory())]
    {
        if let Some(available) = available.filter(|&available| needed > available) {
            let gib = |bytes: u64| bytes as f64 / f64::from(1 << 30);
            return Err(Error::new(format!(
                "the model is too large for {place}: it needs about {:.1} GiB, and there are {:.1}",
                gib(needed),
                gib(available)
            ))
            .fix("Lower --hidden or --batch-size."));
        }
    }
    device.capabilities().map_or(Ok(()), |can| fused::check_fit(can, mode, plan))
}

/// Puts the data and `state` on the device, and compiles what the steps need.
pub fn start(
    device: &Device,
    mode: Mode,
    plan: &Plan,
    sets: &Sets,
    state: &State,
) -> Result<Box<dyn Engine>> {
    if mode.engine != Kind::Fused {
        return Ok(Box::new(burn::Burn::new(device, mode, plan, sets, state)?));
    }
    with_accelerator!(
        device,
        on => Ok(Box::new(fused::Fused::new(&on.gpu, mode.element, plan, sets, state)?)),
        cpu => needs_gpu()
    )
}

/// The logits of every sample, row by row. The images must have the model's number of pixels.
pub fn logits(device: &Device, mode: Mode, model: &Model, samples: &Dataset) -> Result<Vec<f32>> {
    if mode.engine != Kind::Fused {
        return burn::logits(device, mode, model, samples);
    }
    with_accelerator!(device, on => fused::logits(&on.gpu, mode.element, model, samples), cpu => needs_gpu())
}

/// Samples to score at once: enough to fill a GPU, within about 64 MiB of activations.
fn scoring_rows(widths: &[usize], samples: usize) -> usize {
    ((16 << 20) / widths.iter().sum::<usize>()).clamp(1, 8192).min(samples)
}
