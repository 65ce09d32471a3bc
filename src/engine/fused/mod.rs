//! The fused engine: our kernels alone, on weights that stay in place on the device.
//!
//! All parameters lie in one padded buffer. The Burn module's tensors are views of it, so each step
//! updates the module without Burn's knowing.

mod chunks;
mod layout;
mod passes;
mod step;

use std::ops::Range;

use cubecl::Runtime;
use mnist_gpu_kernels::{Buffer, Capabilities, Element, Gpu, KernelError, copy, padded};

pub use chunks::Chunks;

use super::sets::{Uploads, plain, upload};
use super::{Engine, Plan, Predictor, Sets, State, Strategy, Tally, scoring_rows};
use crate::Result;
use crate::data::{Dataset, Normalisation};
use crate::device::{Accelerator, BurnRuntime, Device, Mode};
use crate::network::{BurnModel, Model};
use layout::Layout;
use passes::Passes;
use step::Step;

pub struct Fused<R: BurnRuntime> {
    device: Device,
    on: Accelerator<R>,
    chunks: Chunks<R>,
    module: BurnModel,
    /// Room for the best weights, and whether it holds any.
    best: Option<Buffer>,
    has_best: bool,
    plan: Plan,
    steps_taken: usize,
}

/// Refuses a model whose largest buffer is over the device's limit.
pub fn check_fit(can: &Capabilities, mode: Mode, plan: &Plan) -> Result<()> {
    let layout = chunks::training_layout(plan, 0);
    let bytes =
        (layout.parameters * 4).max(layout.activations.max(layout.deltas) * mode.element.bytes()) as u64;
    if bytes > can.max_buffer_bytes {
        return Err(KernelError::TooLarge { bytes, limit: can.max_buffer_bytes }.into());
    }
    Ok(())
}

impl<R: BurnRuntime> Fused<R> {
    /// It holds no weights until it is reset.
    pub(super) fn new(
        device: &Device,
        on: &Accelerator<R>,
        uploads: &mut Uploads,
        element: Element,
        plan: &Plan,
        sets: &Sets,
    ) -> Result<Self> {
        let chunks = Chunks::new(&on.gpu, uploads, element, plan, sets)?;
        let Passes { layout, weights, .. } = &chunks.step.passes;
        Ok(Self {
            module: BurnModel::new(&plan.network, plan.normalisation, layout.views(on, weights)?),
            device: device.clone(),
            on: on.clone(),
            chunks,
            best: None,
            has_best: false,
            plan: plan.clone(),
            steps_taken: 0,
        })
    }

    /// The room for the best weights, which the caller fills.
    fn best(&mut self) -> Result<Buffer> {
        let parameters = self.chunks.step.passes.layout.parameters;
        let room = self.best.take().map_or_else(|| self.on.gpu.empty(Element::F32, parameters), Ok)?;
        self.has_best = true;
        Ok(self.best.insert(room).clone())
    }
}

impl<R: BurnRuntime> Engine for Fused<R> {
    fn reset(&mut self, plan: &Plan, state: &State) -> Result<()> {
        self.has_best = false;
        let best = state.best.as_ref().map(|weights| self.best().map(|room| (room, weights))).transpose()?;
        let (gpu, Step { passes, optimizer, .. }) = (&self.on.gpu, &self.chunks.step);
        passes.load(gpu, &state.weights)?;
        for (buffer, tensors) in optimizer.moments.iter().cloned().zip(&state.moments).chain(best) {
            gpu.overwrite(&buffer, &passes.layout.flatten(tensors))?;
        }
        self.module = BurnModel::new(&plan.network, plan.normalisation, self.module.pairs());
        (self.plan, self.steps_taken) = (plan.clone(), state.step);
        Ok(gpu.sync()?)
    }

    fn advance(&mut self, steps: Range<usize>) -> Result<Vec<Tally>> {
        self.steps_taken = steps.end;
        self.chunks.advance(&self.plan, steps)
    }

    fn stride(&self) -> usize {
        // Without graphs nothing is gained by whole chunks, and on a slow device they take long.
        if self.chunks.are_replayed() { self.chunks.length } else { 1 }
    }

    fn validate(&mut self) -> Result<Option<Tally>> {
        self.chunks.validate(&self.plan)
    }

    fn keep_best(&mut self) -> Result<()> {
        let best = self.best()?;
        Ok(copy::copy(&self.on.gpu, &self.chunks.step.passes.weights, 0, &best)?)
    }

    fn module(&self) -> &BurnModel {
        &self.module
    }

    fn state(&self) -> Result<State> {
        let Step { passes, optimizer, .. } = &self.chunks.step;
        let read =
            |flat: &Buffer| self.module.with(passes.layout.views(&self.on, flat)?).download(&self.device);
        Ok(State {
            step: self.steps_taken,
            weights: self.module.download(&self.device)?,
            moments: optimizer.moments.iter().map(read).collect::<Result<_>>()?,
            best: self.best.as_ref().filter(|_| self.has_best).map(read).transpose()?,
        })
    }

    fn strategy(&self) -> Strategy {
        Strategy {
            accumulation: self.chunks.step.accumulation,
            batch_slices: self.chunks.step.gradients.slices(),
            graph_replay: self.chunks.are_replayed(),
        }
    }
}

/// The forward pass alone.
pub struct Scorer<R: Runtime> {
    gpu: Gpu<R>,
    passes: Passes,
    normalisation: Normalisation,
}

impl<R: Runtime> Scorer<R> {
    pub fn new(gpu: &Gpu<R>, element: Element, model: &Model, samples: usize) -> Result<Self> {
        let rows = padded(scoring_rows(&model.network, samples));
        let passes = Passes::new(gpu, element, Layout::new(&model.network, rows, 0), rows, 0)?;
        passes.load(gpu, &model.weights)?;
        Ok(Self { gpu: gpu.clone(), passes, normalisation: model.normalisation })
    }
}

impl<R: Runtime> Predictor for Scorer<R> {
    fn logits(&self, samples: &Dataset) -> Result<Vec<f32>> {
        let (gpu, classes) = (&self.gpu, self.passes.layout.network.classes());
        let mut logits = Vec::with_capacity(samples.len() * classes);
        self.passes.score(gpu, &upload(gpu, samples)?, &plain(self.normalisation), |_, count| {
            let lot = self.passes.logits(padded(count))?;
            logits.extend(
                gpu.download(lot.buffer())?.chunks(lot.cols()).take(count).flat_map(|row| &row[..classes]),
            );
            Ok(())
        })?;
        Ok(logits)
    }
}
