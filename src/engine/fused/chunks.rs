//! Steps go in chunks. One launch prepares a chunk's batches and another its step parameters; the
//! steps follow, replayed as a graph where the device can; a last launch sums their losses.

use std::collections::BTreeMap;
use std::ops::Range;

use cubecl::Runtime;
use mnist_gpu_kernels::batch::{Samples, Window};
use mnist_gpu_kernels::step::StepParameters;
use mnist_gpu_kernels::{Buffer, Element, Gpu, Recording, copy, padded, reduce};

use super::layout::Layout;
use super::passes::Passes;
use super::step::Step;
use crate::Result;
use crate::data::Dataset;
use crate::engine::sets::{Uploads, plain};
use crate::engine::{Plan, Sets, Tally, scoring_rows};

/// A chunk has at most this many micro-batches, and inputs that stay within a GPU's L2 cache.
const CHUNK_BATCHES: usize = 128;
const CHUNK_VALUES: usize = 8 << 20;

pub struct Chunks<R: Runtime> {
    pub gpu: Gpu<R>,
    pub step: Step,
    /// Steps in a whole chunk.
    pub length: usize,
    train: Samples,
    validation: Option<Samples>,
    /// A whole chunk and an epoch's last one, by their counts of steps.
    recordings: BTreeMap<usize, Recording<R, (Step, usize)>>,
}

/// Equal chunks, as long as they can be.
fn chunk_length(plan: &Plan) -> usize {
    let batches = (CHUNK_VALUES / (padded(plan.batch) * padded(plan.network.pixels()))).min(CHUNK_BATCHES);
    let (longest, steps) = ((batches / plan.micro_batches).max(1), plan.steps_per_epoch());
    steps.div_ceil(steps.div_ceil(longest))
}

pub fn training_layout(plan: &Plan, validation: usize) -> Layout {
    let rows = plan.batch.max(scoring_rows(&plan.network, validation));
    Layout::new(&plan.network, rows, chunk_length(plan) * plan.micro_batches * padded(plan.batch))
}

impl<R: Runtime> Chunks<R> {
    /// The weights and moments are left for the caller to write.
    pub(in crate::engine) fn new(
        gpu: &Gpu<R>,
        uploads: &mut Uploads,
        element: Element,
        plan: &Plan,
        sets: &Sets,
    ) -> Result<Self> {
        let length = chunk_length(plan);
        let layout = training_layout(plan, sets.validation.as_ref().map_or(0, Dataset::len));
        let mut passes = Passes::new(gpu, element, layout, padded(plan.batch), length)?;
        passes.class_weights =
            plan.class_weights.as_ref().map(|weights| gpu.upload(Element::F32, weights)).transpose()?;
        let mut chunks = Self {
            gpu: gpu.clone(),
            step: Step::new(gpu, passes, plan)?,
            length,
            train: uploads.of(gpu, &sets.train)?,
            validation: sets.validation.as_ref().map(|set| uploads.of(gpu, set)).transpose()?,
            recordings: BTreeMap::new(),
        };
        // One step, on whatever the buffers hold, compiles every kernel.
        chunks.advance(plan, 0..1)?;
        for count in [length, plan.steps_per_epoch() % length] {
            if gpu.can.graphs && count > 0 {
                let recording = Recording::new(gpu, (chunks.step.clone(), count), |gpu, (step, count)| {
                    step.launch(gpu, *count)
                })?;
                chunks.recordings.insert(count, recording);
            }
        }
        Ok(chunks)
    }

    pub fn are_replayed(&self) -> bool {
        !self.recordings.is_empty()
    }

    pub fn advance(&mut self, plan: &Plan, steps: Range<usize>) -> Result<Vec<Tally>> {
        if self.are_replayed() {
            self.gpu.clone().without_queueing(|| self.launch(plan, steps))?
        } else {
            self.launch(plan, steps)
        }
    }

    fn parameters(&self, plan: &Plan, step: usize) -> StepParameters {
        let config = &plan.config;
        StepParameters {
            rate: plan.rate(step) as f32,
            gradient_scale: 1.0 / (plan.positions(step).len() as f32 * self.step.passes.gradient_scale()),
            corrections: plan
                .betas
                .map(|beta| (1.0 - f64::from(beta).powf((step + 1) as f64)).recip() as f32),
            betas: plan.betas,
            epsilon: Plan::EPSILON,
            weight_decay: config.weight_decay as f32,
            smoothing: config.label_smoothing as f32,
            ..StepParameters::scoring().with_dropout(plan.dropout_key(step), config.dropout as f32)
        }
    }

    fn launch(&mut self, plan: &Plan, steps: Range<usize>) -> Result<Vec<Tally>> {
        const WORDS: usize = StepParameters::WORDS;
        let (gpu, passes) = (&self.gpu, &self.step.passes);
        let parameters: Vec<_> = steps.clone().map(|step| self.parameters(plan, step)).collect();
        let parameters = gpu.upload_words(bytemuck::cast_slice(&parameters))?;
        let totals = gpu.empty(Element::F32, steps.len() * 4)?;
        let (recipe, batch_rows) = (plan.recipe(plan.epoch_of(steps.start)), padded(plan.batch));
        let step_rows = plan.micro_batches * batch_rows;
        for done in (0..steps.len()).step_by(self.length) {
            let count = self.length.min(steps.len() - done);
            let window =
                Window { first: plan.positions(steps.start + done).start, batch: plan.batch, batch_rows };
            passes.prepare(gpu, &self.train, &recipe, window, count * step_rows)?;
            copy::copy(gpu, &parameters, done * WORDS, &passes.steps.slice(0, count * WORDS)?)?;
            match self.recordings.get(&count) {
                Some(recording) => recording.replay(),
                None => self.step.launch(gpu, count)?,
            }
            reduce::tally(gpu, &passes.outcomes, step_rows, &totals, done..done + count)?;
        }
        self.read_tallies(&totals)
    }

    pub fn validate(&self, plan: &Plan) -> Result<Option<Tally>> {
        let (gpu, passes) = (&self.gpu, &self.step.passes);
        let Some(samples) = &self.validation else { return Ok(None) };
        let totals = gpu.empty(Element::F32, samples.len().div_ceil(passes.layout.rows) * 4)?;
        let tally = |lot, count| reduce::tally(gpu, &passes.outcomes, count, &totals, lot..lot + 1);
        passes.score(gpu, samples, &plain(plan.normalisation), tally)?;
        Ok(Some(self.read_tallies(&totals)?.into_iter().sum()))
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
