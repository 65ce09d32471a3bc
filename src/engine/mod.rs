//! Engines advance a network by steps. They share a [`Plan`], so they can be held against each other.

mod burn;
mod cpu;
mod fused;
mod group;
mod memory;
mod plan;
mod resident;
mod sample;
mod sets;
mod state;
mod tally;

use std::ops::Range;

use mnist_gpu_kernels::{Element, Gpu};
use serde::{Deserialize, Serialize};

pub use cpu::weighted_sums;
pub use fused::f16_gradient_scale;
pub use group::{Start, group_key};
pub use memory::{check_fit, check_group, largest_group};
pub use plan::Plan;
pub use resident::Resident;
pub use sample::write_input as host_input;
pub use sets::Sets;
pub use state::{State, moment_names};
pub use tally::Tally;

use crate::Result;
use crate::config::Engine as Kind;
use crate::data::Dataset;
use crate::device::{Device, Mode, with_accelerator};
use crate::network::{BurnModel, Model, Network, Tensors};
use sets::Uploads;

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
    /// Whether the steps are recorded once, and replayed.
    pub graph_replay: bool,
    /// Whether a replayed kernel can start before the one that it follows has ended.
    #[serde(default)]
    pub overlapped: bool,
    /// Whether the weights and moments stay in registers for many steps.
    #[serde(default)]
    pub on_chip: bool,
}

/// It trains a group of models in step. They are numbered as their plans are.
pub trait Engine {
    /// Makes ready for another run, with no new buffers, graphs or uploads of data. The start must have
    /// the [shape](Start::has_shape_of) that the engine was built for.
    fn reset(&mut self, start: Start) -> Result<()>;

    /// Takes `steps`, which lie in one epoch, waits for them, and says how each one's batch did: step by
    /// step, and within a step model by model.
    fn advance(&mut self, steps: Range<usize>) -> Result<Vec<Tally>>;

    /// `advance` is fastest with multiples of this many steps from the start of an epoch.
    fn stride(&self) -> usize;

    /// Scores each model's current weights on the validation set, if there is one.
    fn validate(&mut self) -> Result<Option<Vec<Tally>>>;

    /// Remembers these models' current weights as their best, without leaving the device.
    fn keep_best(&mut self, models: &[usize]) -> Result<()>;

    /// For each model, whether its weights and moments are all finite.
    fn are_finite(&self) -> Result<Vec<bool>>;

    /// The module under training. The fused engine goes on changing it in place.
    fn module(&self, model: usize) -> Result<BurnModel>;

    fn state(&self, model: usize) -> Result<State>;

    /// [`State::weights`], without reading the rest.
    fn weights(&self, model: usize) -> Result<Tensors>;

    /// [`State::result`], without reading the rest.
    fn result(&self, model: usize) -> Result<Tensors>;

    fn strategy(&self) -> Strategy;
}

/// Puts the data and the weights on the device, and compiles what the steps need.
pub fn start(device: &Device, mode: Mode, sets: &Sets, start: Start) -> Result<Box<dyn Engine>> {
    build(device, &mut Uploads::default(), mode, sets, start)
}

fn build(
    device: &Device,
    uploads: &mut Uploads,
    mode: Mode,
    sets: &Sets,
    start: Start,
) -> Result<Box<dyn Engine>> {
    let plan = &start.plans()[0];
    if device.capabilities().is_none() || mode.engine != Kind::Fused {
        check_group(device, mode, plan, start.plans().len())?;
    }
    let mut engine: Box<dyn Engine> = match mode.engine {
        Kind::Autodiff | Kind::Stock => Box::new(burn::Burn::new(device, uploads, mode, sets, start)?),
        Kind::Fused => with_accelerator!(
            device,
            on => Box::new(fused::Fused::new(on, uploads, mode.element, sets, start)?),
            cpu => Box::new(cpu::Cpu::new(plan, sets))
        ),
    };
    engine.reset(start)?;
    if mode.engine != Kind::Fused {
        crate::device::save_burn_kernels();
    }
    Ok(engine)
}

/// Launches every kernel of the fused engine's step once, for a recording.
pub fn launch_fused_step(gpu: &Gpu, element: Element, plan: &Plan, sets: &Sets) -> Result<()> {
    let start = Start::afresh(plan);
    fused::Chunks::new(gpu, &mut Uploads::default(), element, sets, start)?
        .advance(start.plans(), 0..1)
        .map(drop)
}

/// A model whose weights lie ready on a device.
pub trait Predictor {
    /// The logits of every sample, row by row. The images must have the model's number of pixels.
    fn logits(&self, samples: &Dataset) -> Result<Vec<f32>>;
}

/// It takes any number of samples, and is fastest with about `samples` at a time.
pub fn predictor(device: &Device, mode: Mode, model: &Model, samples: usize) -> Result<Box<dyn Predictor>> {
    Ok(match mode.engine {
        Kind::Autodiff | Kind::Stock => Box::new(burn::Scorer::new(device, mode, model)),
        Kind::Fused => match device.gpu() {
            Some(gpu) => Box::new(fused::Scorer::new(gpu, mode.element, model, samples)?),
            None => Box::new(cpu::Scorer(model.clone())),
        },
    })
}

/// Samples to score at once: enough to fill a GPU, within about 64 MiB of activations.
fn scoring_rows(network: &Network, samples: usize) -> usize {
    ((16 << 20) / network.activation_count()).clamp(1, 8192).min(samples)
}
