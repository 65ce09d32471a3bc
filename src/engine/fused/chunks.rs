//! Steps go in chunks. One launch prepares a chunk's batches and another its step parameters; the
//! steps follow, replayed from a recording; a last launch sums their losses.

use std::ops::Range;

use mnist_gpu_kernels::batch::{Recipes, Samples, Window};
use mnist_gpu_kernels::layer::{self, Group};
use mnist_gpu_kernels::on_chip::OnChip;
use mnist_gpu_kernels::step::StepParameters;
use mnist_gpu_kernels::{Buffer, Element, Gpu, Recording, Replay, copy, padded, reduce};

use super::layout::Layout;
use super::on_chip;
use super::passes::Passes;
use super::step::{Step, tuned_models};
use crate::Result;
use crate::data::Dataset;
use crate::engine::sets::{Uploads, plain};
use crate::engine::{Plan, Sets, Start, Tally, scoring_rows};

/// A chunk has at most this many micro-batches, and inputs that stay within a GPU's L2 cache.
const CHUNK_BATCHES: usize = 128;
const CHUNK_VALUES: usize = 8 << 20;
/// Step parameters are uploaded about so many words at a time.
const UPLOAD_WORDS: usize = 64 << 10;
/// A group gets the room for inputs, and for scoring, of so many models at most.
const ROOMIEST_GROUP: usize = 8;

pub struct Chunks {
    pub gpu: Gpu,
    pub step: Step,
    /// Steps in a whole chunk.
    pub length: usize,
    train: Samples,
    validation: Option<Samples>,
    /// The steps of a whole chunk. A shorter chunk replays the first of them.
    recording: Option<Recording>,
    pub replay: Option<Replay>,
    /// If the steps run on the chip instead.
    pub on_chip: Option<OnChip>,
}

/// Equal chunks, as long as they can be.
fn chunk_length(plan: &Plan, group: Group) -> usize {
    let values = group.batches * padded(plan.batch) * padded(plan.network.pixels());
    let passes = (CHUNK_VALUES * group.models.min(ROOMIEST_GROUP) / values).min(CHUNK_BATCHES);
    let (longest, steps) = ((passes / plan.micro_batches).max(1), plan.steps_per_epoch());
    steps.div_ceil(steps.div_ceil(longest))
}

pub fn training_layout(plan: &Plan, group: Group, validation: usize) -> Layout {
    // The size of an evaluation batch decides the order in which its losses are summed.
    let models = tuned_models(plan, group);
    let scored = scoring_rows(&plan.network, validation) * models.min(ROOMIEST_GROUP) / models;
    let prepared = chunk_length(plan, group) * plan.micro_batches * padded(plan.batch);
    Layout::new(&plan.network, group, plan.batch.max(scored), prepared)
}

impl Chunks {
    /// The weights and moments are left for the caller to write.
    pub(in crate::engine) fn new(
        gpu: &Gpu,
        uploads: &mut Uploads,
        element: Element,
        sets: &Sets,
        start: Start,
    ) -> Result<Self> {
        let (plan, group) = (&start.plans()[0], start.group());
        let length = chunk_length(plan, group);
        let layout = training_layout(plan, group, sets.validation.as_ref().map_or(0, Dataset::len));
        let on_chip = on_chip::lower(gpu, element, &layout, plan);
        let mut passes =
            Passes::new(gpu, element, layout, [tuned_models(plan, group), padded(plan.batch)], length)?;
        plan.class_weights.iter().try_for_each(|weights| passes.weigh_classes(gpu, weights))?;
        Ok(Self {
            gpu: gpu.clone(),
            step: Step::new(gpu, passes, plan)?,
            length,
            train: uploads.of(gpu, &sets.train)?,
            validation: sets.validation.as_ref().map(|set| uploads.of(gpu, set)).transpose()?,
            recording: None,
            replay: None,
            on_chip,
        })
    }

    /// Records the steps, and makes graphs of a whole chunk and of an epoch's last one.
    pub fn record(&mut self, plan: &Plan) -> Result<()> {
        let gpu = &self.gpu;
        if gpu.capabilities.graphs && self.on_chip.is_none() {
            let recording = gpu.record(|| self.step.launch(gpu, self.length))?;
            for steps in [self.length, plan.steps_per_epoch() % self.length] {
                if steps > 0 {
                    self.replay =
                        Some(gpu.build_graph(&recording, recording.launches() / self.length * steps)?);
                }
            }
            self.recording = Some(recording);
        }
        Ok(())
    }

    /// Draws the first weights, and zeroes the moments.
    pub fn initialise(&self, plans: &[Plan]) -> Result<()> {
        let (Step { optimizer, passes, .. }, gpu) = (&self.step, &self.gpu);
        let keys: Vec<u32> = plans.iter().map(Plan::weights_key).collect();
        Ok(gpu.run(|| layer::initialise(gpu, optimizer, &passes.layout.dense_layers(), &keys))?)
    }

    pub fn advance(&self, plans: &[Plan], steps: Range<usize>) -> Result<Vec<Tally>> {
        self.gpu.run(|| {
            let totals = match &self.on_chip {
                Some(network) => on_chip::launch(&self.gpu, network, &self.step, &self.train, plans, steps)?,
                None => self.launch(plans, steps)?,
            };
            self.read_tallies(&totals, plans[0].micro_batches)
        })
    }

    /// Gives the buffer that gets each micro-batch's tallies.
    fn launch(&self, plans: &[Plan], steps: Range<usize>) -> Result<Buffer> {
        let (gpu, passes, plan) = (&self.gpu, &self.step.passes, &plans[0]);
        let (Group { models, batches }, batch_rows) = (passes.layout.group, padded(plan.batch));
        let recipes: Vec<_> =
            plans[..batches].iter().map(|plan| plan.recipe(plan.epoch_of(steps.start))).collect();
        let recipes = Recipes::upload(gpu, &recipes)?;
        // Of one step: its tallies, and the words of its parameters.
        let (tallies, words) = (plan.micro_batches * models, models * StepParameters::WORDS);
        let totals = gpu.empty(Element::F32, steps.len() * tallies * 4)?;
        // The device works on one upload's steps while the host works out the next.
        let uploaded_steps = (UPLOAD_WORDS / words / self.length).max(1) * self.length;
        for first in steps.clone().step_by(uploaded_steps) {
            let uploaded = first..steps.end.min(first + uploaded_steps);
            let parameters = self.step.upload_parameters(gpu, plans, uploaded.clone())?;
            for step in uploaded.clone().step_by(self.length) {
                let (count, done) = (self.length.min(uploaded.end - step), step - steps.start);
                let window = Window { first: plan.positions(step).start, batch: plan.batch, batch_rows };
                passes.prepare(
                    gpu,
                    &self.train,
                    &recipes,
                    window,
                    count * plan.micro_batches * batches * batch_rows,
                )?;
                copy::copy(gpu, &parameters, (step - first) * words, &passes.steps.slice(0, count * words)?)?;
                match &self.recording {
                    Some(recording) => gpu.replay(recording, recording.launches() / self.length * count)?,
                    None => self.step.launch(gpu, count)?,
                }
                reduce::tally(
                    gpu,
                    &passes.outcomes,
                    batch_rows,
                    &totals,
                    done * tallies..(done + count) * tallies,
                )?;
            }
        }
        Ok(totals)
    }

    pub fn validate(&self, plan: &Plan) -> Result<Option<Vec<Tally>>> {
        self.validation.as_ref().map(|samples| self.gpu.run(|| self.score(plan, samples))).transpose()
    }

    fn score(&self, plan: &Plan, samples: &Samples) -> Result<Vec<Tally>> {
        let (gpu, passes, models) = (&self.gpu, &self.step.passes, self.step.passes.models());
        let batches = samples.len().div_ceil(passes.layout.rows);
        let totals = gpu.empty(Element::F32, batches * models * 4)?;
        let tally = |batch, count| {
            reduce::tally(gpu, &passes.outcomes, padded(count), &totals, batch * models..(batch + 1) * models)
        };
        passes.score(gpu, samples, &plain(plan.normalisation), tally)?;
        self.read_tallies(&totals, batches)
    }

    /// Each model's sum over each run of so many `passes`.
    fn read_tallies(&self, totals: &Buffer, passes: usize) -> Result<Vec<Tally>> {
        let tally = |&[_, correct, loss, samples]: &[f32; 4]| Tally {
            loss_sum: loss.into(),
            correct: correct as usize,
            samples: samples as usize,
        };
        let (totals, models) = (self.gpu.download(totals)?, self.step.passes.models());
        let mut sums = vec![Tally::default(); totals.len() / 4 / passes];
        for (sums, run) in sums.chunks_mut(models).zip(totals.as_chunks().0.chunks(passes * models)) {
            for pass in run.chunks(models) {
                sums.iter_mut().zip(pass).for_each(|(sum, total)| *sum += tally(total));
            }
        }
        Ok(sums)
    }
}
