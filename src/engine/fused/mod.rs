//! The fused engine: our kernels alone, on weights that stay in place on the device.
//!
//! All parameters lie in one padded buffer. The Burn module's tensors are views of it, so each step
//! updates the module without Burn's knowing.

mod chunks;
mod layout;
mod lowering;
mod on_chip;
mod operations;
mod passes;
mod scorer;
mod step;
mod strided;

use std::ops::Range;

use mnist_gpu_kernels::layer::Group;
use mnist_gpu_kernels::{Buffer, Capabilities, Element, KernelError, Replay, copy, reduce};
use rayon::prelude::*;

pub use chunks::Chunks;
pub use passes::f16_gradient_scale;
pub use scorer::Scorer;

use super::sets::Uploads;
use super::{Engine, Plan, Sets, Start, State, Strategy, Tally};
use crate::Result;
use crate::device::{Accelerator, BurnRuntime, Mode};
use crate::network::{BurnModel, Tensors};
use layout::Layout;
use step::Step;

/// Each model's numbers are summed in so many parts, to see whether they are finite.
const CHECKED_PARTS: usize = 32;
/// A dry run of scoring takes memory for more copies of the weights, so only a model up to this size gets one.
const SCORED_AHEAD: usize = 4 << 20;

pub struct Fused<R: BurnRuntime> {
    on: Accelerator<R>,
    chunks: Chunks,
    /// Room for the best weights, and for each model whether it holds any.
    best: Option<Buffer>,
    has_best: Vec<bool>,
    plans: Vec<Plan>,
    steps_taken: usize,
}

/// The bytes of the buffers for the parameters, the activations and the deltas. A feature map counts if it is larger.
fn buffer_bytes(mode: Mode, plan: &Plan, models: usize, validation: usize) -> [u64; 3] {
    let layout = chunks::training_layout(plan, Group { models, batches: models }, validation);
    let element = mode.element.bytes();
    let maps = layout.nodes.iter().map(|placed| models * layout.rows * placed.node.largest_map());
    [
        models * layout.parameters * 4,
        maps.fold(layout.activations, usize::max) * element,
        layout.deltas * element,
    ]
    .map(|bytes| bytes as u64)
}

/// Refuses a model whose largest buffer is over the device's limit.
pub fn check_fit(capabilities: &Capabilities, mode: Mode, plan: &Plan) -> Result<()> {
    match buffer_bytes(mode, plan, 1, 0)
        .into_iter()
        .max()
        .filter(|&bytes| bytes > capabilities.max_buffer_bytes)
    {
        Some(bytes) => Err(KernelError::TooLarge { bytes, limit: capabilities.max_buffer_bytes }.into()),
        None => Ok(()),
    }
}

/// Whether a group keeps within the device's limit, and within `room` bytes in all.
pub fn fits(capabilities: &Capabilities, mode: Mode, plan: &Plan, models: usize, room: u64) -> bool {
    let all @ [parameters, activations, deltas] = buffer_bytes(mode, plan, models, usize::MAX);
    // Each feature map has its values, its delta and its argmaxes.
    let rows = models * chunks::training_layout(plan, Group { models, batches: models }, usize::MAX).rows;
    let maps = lowering::lower(&plan.network).into_iter().filter(|node| !node.is_dense());
    let maps = (rows * maps.map(|node| 3 * node.largest_map()).sum::<usize>() * mode.element.bytes()) as u64;
    // Weights, two moments, the best weights, gradients and operands. Logits are no larger than two deltas.
    all.iter().all(|&bytes| 2 * bytes <= capabilities.max_buffer_bytes)
        && 6 * parameters + activations + 3 * deltas + maps <= room
}

impl<R: BurnRuntime> Fused<R> {
    /// It holds no weights until it is reset.
    pub(super) fn new(
        on: &Accelerator<R>,
        uploads: &mut Uploads,
        element: Element,
        sets: &Sets,
        start: Start,
    ) -> Result<Self> {
        let (gpu, plans) = (&on.gpu, start.plans());
        let mut chunks = Chunks::new(gpu, uploads, element, sets, start)?;
        // A dry run of all that the engine does compiles its kernels side by side.
        gpu.record(|| {
            if plans[0].is_drawn_on_device() {
                chunks.initialise(plans)?;
            }
            // The trained model is then calibrated and tested in f32, probably on a large test set.
            if element != Element::F32 && plans[0].network.parameter_count() <= SCORED_AHEAD {
                let mut sizes = sets.calibration.iter().chain([&sets.train]).map(|set| set.len());
                sizes.try_for_each(|samples| scorer::dry_run_scoring(gpu, &plans[0].network, samples))?;
            }
            chunks.advance(plans, 0..1)?;
            chunks.validate(&plans[0]).map(drop)
        })?;
        chunks.record(&plans[0])?;
        Ok(Self {
            on: on.clone(),
            chunks,
            best: None,
            has_best: Vec::new(),
            plans: Vec::new(),
            steps_taken: 0,
        })
    }

    fn layout(&self) -> &Layout {
        &self.chunks.step.passes.layout
    }

    /// The room for the best weights, which the caller fills.
    fn best(&mut self) -> Result<Buffer> {
        let len = self.chunks.step.optimizer.weights.len();
        let room = self.best.take().map_or_else(|| self.on.gpu.empty(Element::F32, len), Ok)?;
        Ok(self.best.insert(room).clone())
    }

    /// Takes a state for each model. Only one that trains alone can have best weights already.
    fn load(&mut self, states: &[&State]) -> Result<()> {
        let best =
            states[0].best.as_ref().map(|weights| self.best().map(|room| (room, weights))).transpose()?;
        (self.has_best, self.steps_taken) = (vec![best.is_some(); states.len()], states[0].step);
        let (gpu, Step { passes, optimizer, .. }) = (&self.on.gpu, &self.chunks.step);
        passes.load(gpu, states.iter().map(|state| &state.weights))?;
        for (index, buffer) in optimizer.moments.iter().enumerate() {
            let moments: Vec<_> =
                states.iter().map(|state| passes.layout.flatten(&state.moments[index])).collect();
            gpu.overwrite(buffer, &moments.concat())?;
        }
        Ok(best
            .into_iter()
            .try_for_each(|(room, weights)| gpu.overwrite(&room, &passes.layout.flatten(weights)))?)
    }

    fn read(&self, all: &Buffer, model: usize) -> Result<Tensors> {
        Ok(self.layout().unflatten(&self.on.gpu.download(&self.layout().share(all, model..model + 1)?)?))
    }

    fn best_of(&self, model: usize) -> Option<&Buffer> {
        self.best.as_ref().filter(|_| self.has_best[model])
    }
}

impl<R: BurnRuntime> Engine for Fused<R> {
    fn reset(&mut self, start: Start) -> Result<()> {
        self.plans = start.plans().into();
        match start {
            Start::Afresh(plans) if plans[0].is_drawn_on_device() => {
                self.chunks.initialise(plans)?;
                (self.has_best, self.steps_taken) = (vec![false; plans.len()], 0);
            }
            Start::Afresh(plans) => {
                let states: Vec<State> = plans.par_iter().map(Plan::initial_state).collect();
                self.load(&Vec::from_iter(&states))?;
            }
            Start::From(_, state) => self.load(&[state])?,
        }
        Ok(self.on.gpu.sync()?)
    }

    fn advance(&mut self, steps: Range<usize>) -> Result<Vec<Tally>> {
        self.steps_taken = steps.end;
        self.chunks.advance(&self.plans, steps)
    }

    fn stride(&self) -> usize {
        match (&self.chunks.on_chip, self.chunks.replay) {
            (Some(_), _) => on_chip::steps_a_launch(&self.plans[0], self.plans.len()),
            // Without graphs nothing is gained by whole chunks, and on a slow device they take long.
            (None, None | Some(Replay::OneByOne)) => 1,
            (None, Some(_)) => self.chunks.length,
        }
    }

    fn validate(&mut self) -> Result<Option<Vec<Tally>>> {
        self.chunks.validate(&self.plans[0])
    }

    fn keep_best(&mut self, models: &[usize]) -> Result<()> {
        if models.is_empty() {
            return Ok(());
        }
        models.iter().for_each(|&model| self.has_best[model] = true);
        let (best, gpu) = (self.best()?, &self.on.gpu);
        let (weights, layout) = (&self.chunks.step.optimizer.weights, self.layout());
        let keep = |neighbours: &[usize]| {
            let share = layout.share(&best, neighbours[0]..neighbours[0] + neighbours.len())?;
            Ok(copy::copy(gpu, weights, neighbours[0] * layout.parameters, &share)?)
        };
        gpu.run(|| models.chunk_by(|a, b| a + 1 == *b).try_for_each(keep))
    }

    fn are_finite(&self) -> Result<Vec<bool>> {
        let (gpu, optimizer) = (&self.on.gpu, &self.chunks.step.optimizer);
        let (parts, buffers) = (CHECKED_PARTS * optimizer.models, 1 + optimizer.moments.len());
        let sums = gpu.empty(Element::F32, buffers * parts * 4)?;
        let sum = |(nth, buffer): (usize, &Buffer)| {
            reduce::tally(gpu, buffer, buffer.len() / parts / 4, &sums, nth * parts..(nth + 1) * parts)
        };
        gpu.run(|| optimizer.moments.iter().chain([&optimizer.weights]).enumerate().try_for_each(sum))?;
        let mut are_finite = vec![true; optimizer.models];
        for (at, sum) in gpu.download(&sums)?.into_iter().enumerate() {
            are_finite[at / 4 % parts / CHECKED_PARTS] &= sum.is_finite();
        }
        Ok(are_finite)
    }

    fn module(&self, model: usize) -> Result<BurnModel> {
        let (weights, layout, plan) =
            (&self.chunks.step.optimizer.weights, self.layout(), &self.plans[model]);
        let views = layout.views(&self.on, &layout.share(weights, model..model + 1)?)?;
        Ok(BurnModel::new(&plan.network, plan.normalisation, &views))
    }

    fn state(&self, model: usize) -> Result<State> {
        let (optimizer, read) = (&self.chunks.step.optimizer, |all| self.read(all, model));
        Ok(State {
            step: self.steps_taken,
            weights: read(&optimizer.weights)?,
            moments: optimizer.moments.iter().map(read).collect::<Result<_>>()?,
            best: self.best_of(model).map(read).transpose()?,
        })
    }

    fn weights(&self, model: usize) -> Result<Tensors> {
        self.read(&self.chunks.step.optimizer.weights, model)
    }

    fn result(&self, model: usize) -> Result<Tensors> {
        self.read(self.best_of(model).unwrap_or(&self.chunks.step.optimizer.weights), model)
    }

    fn strategy(&self) -> Strategy {
        Strategy {
            accumulation: self.chunks.step.loosest_accumulation(),
            batch_slices: self.chunks.step.gradients.slices(),
            graph_replay: self.chunks.replay.is_some(),
            overlapped: self.chunks.replay == Some(Replay::OverlappingGraph),
            on_chip: self.chunks.on_chip.is_some(),
        }
    }
}
