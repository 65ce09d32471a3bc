//! The fused engine: our kernels alone, on weights that stay in place on the device.
//!
//! Steps go in chunks. One launch prepares a chunk's batches and another its cues; the steps
//! follow, replayed as a graph where the device can; a last launch sums their losses.

mod layout;
mod passes;
mod step;

use std::collections::BTreeMap;
use std::ops::Range;

use cubecl::Runtime;
use mnist_gpu_kernels::batch::{Samples, Window};
use mnist_gpu_kernels::optimizer::Cue;
use mnist_gpu_kernels::{Buffer, Capabilities, Element, Gpu, KernelError, Recording, copy, padded, reduce};

use super::{Engine, Plan, Sets, State, Strategy, Tally, scoring_rows};
use crate::Result;
use crate::data::Dataset;
use crate::device::Mode;
use crate::network::Model;
use layout::Layout;
use passes::Network;
use step::Step;

/// A chunk has at most this many micro-batches, and inputs that stay within a GPU's L2 cache.
const CHUNK_BATCHES: usize = 128;
const CHUNK_VALUES: usize = 8 << 20;

pub struct Fused<R: Runtime> {
    gpu: Gpu<R>,
    plan: Plan,
    step: Step,
    train: Samples,
    validation: Option<Samples>,
    best: Option<Buffer>,
    chunk_steps: usize,
    /// A whole chunk and an epoch's last one, by their counts of steps.
    recordings: BTreeMap<usize, Recording<R, (Step, usize)>>,
    steps_taken: usize,
}

/// Equal chunks, as long as they can be.
fn chunk_steps(plan: &Plan) -> usize {
    let batches = (CHUNK_VALUES / (padded(plan.batch) * padded(plan.widths[0]))).min(CHUNK_BATCHES);
    let (longest, steps) = ((batches / plan.micro_batches).max(1), plan.steps_per_epoch());
    steps.div_ceil(steps.div_ceil(longest))
}

fn training_layout(plan: &Plan, validation: usize) -> Layout {
    let rows = plan.batch.max(scoring_rows(&plan.widths, validation));
    Layout::new(&plan.widths, rows, chunk_steps(plan) * plan.micro_batches * padded(plan.batch))
}

/// Refuses a model whose largest buffer is over the device's limit.
pub fn check_fit(can: &Capabilities, mode: Mode, plan: &Plan) -> Result<()> {
    let layout = training_layout(plan, 0);
    let bytes =
        (layout.parameters * 4).max(layout.activations.max(layout.deltas) * mode.element.bytes()) as u64;
    if bytes > can.max_buffer_bytes {
        return Err(KernelError::TooLarge { bytes, limit: can.max_buffer_bytes }.into());
    }
    Ok(())
}

impl<R: Runtime> Fused<R> {
    pub fn new(gpu: &Gpu<R>, element: Element, plan: &Plan, sets: &Sets, state: &State) -> Result<Self> {
        let chunk_steps = chunk_steps(plan);
        let layout = training_layout(plan, sets.validation.as_ref().map_or(0, Dataset::len));
        let network =
            Network::new(gpu, element, layout, plan.config.activation, padded(plan.batch), chunk_steps)?;
        let (train, validation) = sets.on(gpu)?;
        let mut engine = Self {
            gpu: gpu.clone(),
            plan: plan.clone(),
            step: Step::new(gpu, network, plan)?,
            train,
            validation,
            best: None,
            chunk_steps,
            recordings: BTreeMap::new(),
            steps_taken: 0,
        };
        // One step, on whatever the buffers hold, compiles every kernel. The state comes after it.
        engine.advance(0..1)?;
        if gpu.can.graphs {
            for count in
                [chunk_steps, plan.steps_per_epoch() % chunk_steps].into_iter().filter(|&count| count > 0)
            {
                let recording = Recording::new(gpu, (engine.step.clone(), count), |gpu, (step, count)| {
                    step.launch(gpu, *count)
                })?;
                engine.recordings.insert(count, recording);
            }
        }
        engine.load(state)?;
        Ok(engine)
    }

    fn load(&mut self, state: &State) -> Result<()> {
        let (gpu, Step { network, optimizer, .. }) = (&self.gpu, &self.step);
        network.load(gpu, &network.layout.flatten(&state.weights))?;
        for (buffer, moment) in optimizer.moments.iter().zip(&state.moments) {
            gpu.overwrite(buffer, &network.layout.flatten(moment))?;
        }
        self.best = state
            .best
            .as_ref()
            .map(|best| gpu.upload(Element::F32, &network.layout.flatten(best)))
            .transpose()?;
        self.steps_taken = state.step;
        Ok(gpu.sync()?)
    }

    fn cue(&self, step: usize) -> Cue {
        let plan = &self.plan;
        Cue {
            rate: plan.rate(step) as f32,
            gradient_scale: 1.0 / (plan.positions(step).len() as f32 * self.step.network.gradient_scale()),
            corrections: plan
                .betas
                .map(|beta| (1.0 - f64::from(beta).powf((step + 1) as f64)).recip() as f32),
            dropout_key: plan.dropout_key(step),
            ..Cue::default()
        }
    }

    fn take(&mut self, steps: Range<usize>) -> Result<Vec<Tally>> {
        let (gpu, plan, network) = (&self.gpu, &self.plan, &self.step.network);
        let cues: Vec<Cue> = steps.clone().map(|step| self.cue(step)).collect();
        let (cues, totals) =
            (gpu.upload_words(bytemuck::cast_slice(&cues))?, gpu.empty(Element::F32, steps.len() * 4)?);
        let (recipe, batch_rows) = (plan.recipe(plan.epoch_of(steps.start)), padded(plan.batch));
        let step_rows = plan.micro_batches * batch_rows;
        for done in (0..steps.len()).step_by(self.chunk_steps) {
            let count = self.chunk_steps.min(steps.len() - done);
            let window =
                Window { first: plan.positions(steps.start + done).start, batch: plan.batch, batch_rows };
            network.prepare(gpu, &self.train, &recipe, window, count * step_rows)?;
            copy::copy(gpu, &cues, done * Cue::WORDS, &network.cues.slice(0, count * Cue::WORDS)?)?;
            match self.recordings.get(&count) {
                Some(recording) => recording.replay(),
                None => self.step.launch(gpu, count)?,
            }
            reduce::tally(gpu, &network.outcomes, step_rows, &totals, done..done + count)?;
        }
        self.steps_taken = steps.end;
        self.read_tallies(&totals)
    }

    fn read_tallies(&self, totals: &Buffer) -> Result<Vec<Tally>> {
        let tally = |&[_, correct, loss, samples]: &[f32; 4]| Tally {
            loss_sum: loss.into(),
            correct: correct as usize,
            samples: samples as usize,
        };
        Ok(self.gpu.download(totals)?.as_chunks().0.iter().map(tally).collect())
    }
}

impl<R: Runtime> Engine for Fused<R> {
    fn advance(&mut self, steps: Range<usize>) -> Result<Vec<Tally>> {
        if self.recordings.is_empty() {
            self.take(steps)
        } else {
            self.gpu.clone().without_queueing(|| self.take(steps))?
        }
    }

    fn stride(&self) -> usize {
        // Without graphs nothing is gained by whole chunks, and on a slow device they take long.
        if self.recordings.is_empty() { 1 } else { self.chunk_steps }
    }

    fn validate(&mut self) -> Result<Option<Tally>> {
        let (gpu, network) = (&self.gpu, &self.step.network);
        let Some(samples) = &self.validation else { return Ok(None) };
        let totals = gpu.empty(Element::F32, samples.len().div_ceil(network.layout.rows) * 4)?;
        let tally = |lot, count| reduce::tally(gpu, &network.outcomes, count, &totals, lot..lot + 1);
        network.score(gpu, samples, &self.plan.normalisation.recipe(), tally)?;
        Ok(Some(self.read_tallies(&totals)?.into_iter().sum()))
    }

    fn keep_best(&mut self) -> Result<()> {
        let weights = &self.step.network.weights;
        let best = self.best.take().map_or_else(|| self.gpu.empty(Element::F32, weights.len()), Ok)?;
        Ok(copy::copy(&self.gpu, weights, 0, self.best.insert(best))?)
    }

    fn state(&mut self) -> Result<State> {
        let Step { network, optimizer, .. } = &self.step;
        let read = |buffer: &Buffer| self.gpu.download(buffer).map(|flat| network.layout.unflatten(&flat));
        Ok(State {
            step: self.steps_taken,
            weights: read(&network.weights)?,
            moments: [read(&optimizer.moments[0])?, read(&optimizer.moments[1])?],
            best: self.best.as_ref().map(read).transpose()?,
        })
    }

    fn strategy(&self) -> Strategy {
        Strategy {
            accumulation: self.step.accumulation,
            batch_slices: self.step.gradients.slices(),
            graph_replay: !self.recordings.is_empty(),
        }
    }
}

pub fn logits<R: Runtime>(
    gpu: &Gpu<R>,
    element: Element,
    model: &Model,
    samples: &Dataset,
) -> Result<Vec<f32>> {
    let widths = model.weights.widths();
    let layout = Layout::new(&widths, scoring_rows(&widths, samples.len()), 0);
    let (flat, rows, classes) = (layout.flatten(&model.weights), layout.rows, layout.classes());
    let network = Network::new(gpu, element, layout, model.activation, rows, 1)?;
    network.load(gpu, &flat)?;
    let mut logits = Vec::with_capacity(samples.len() * classes);
    network.score(gpu, &samples.upload(gpu)?, &model.normalisation.recipe(), |_, count| {
        let lot = network.logits(padded(count))?;
        logits.extend(
            gpu.download(lot.buffer())?.chunks(lot.cols()).take(count).flat_map(|row| &row[..classes]),
        );
        Ok(())
    })?;
    Ok(logits)
}
