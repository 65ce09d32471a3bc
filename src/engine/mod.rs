//! Engines advance a network by steps. They share a [`Plan`], so they can be held against each other.

mod burn;
mod fused;
mod memory;
mod plan;
mod sets;
mod tally;

use std::ops::Range;

use mnist_gpu_kernels::{Element, Gpu};
use serde::{Deserialize, Serialize};

pub use self::burn::sample::write_input as host_input;
pub use memory::check_fit;
pub use plan::Plan;
pub use sets::Sets;
pub use tally::Tally;

use crate::Result;
use crate::config::Engine as Kind;
use crate::data::Dataset;
use crate::device::{Device, Mode, needs_gpu, with_accelerator};
use crate::network::{Model, Weights};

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

/// Launches every kernel of the fused engine's step once, on any runtime.
pub fn launch_fused_step<R: cubecl::Runtime>(
    gpu: &Gpu<R>,
    element: Element,
    plan: &Plan,
    sets: &Sets,
) -> Result<()> {
    fused::Fused::new(gpu, element, plan, sets, &plan.initial_state()).map(drop)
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
