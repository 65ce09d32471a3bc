//! The `stock` and `autodiff` engines: Burn's autodiff and optimizers, over its kernels or ours.
//!
//! On the CPU, Burn gives each operation one thread. So a batch is cut into slices, each thread
//! takes one forward and backward, and the optimizer sums their gradients.

mod feed;
mod operations;
mod optimizer;
mod training;

use std::collections::BTreeMap;
use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::sets::Uploads;
use super::{Accumulation, Engine, Plan, Predictor, Sets, Start, State, Strategy, Tally, moment_names};
use crate::config::Norm;
use crate::data::{Dataset, Normalisation};
use crate::device::{Device, Mode};
use crate::network::{BurnModel, Matrices, Model, Network, Tensors};
use crate::{Error, Result};
use feed::{Feed, feed};
use operations::Operations;
use optimizer::{Moments, Optimizer};
use training::Training;

/// Each slice has gradients of its own, and together they stay within this many numbers.
const MOST_GRADIENT_VALUES: usize = 128 << 20;

/// The number of slices of a batch that the CPU works on at once.
pub fn cpu_slices(plan: &Plan) -> usize {
    // A batch norm needs the whole batch in one graph.
    if plan.network.norm() == Norm::Batch {
        return 1;
    }
    super::cpu::slices(plan).min(MOST_GRADIENT_VALUES / plan.network.parameter_count()).max(1)
}

/// Burn frees and allocates its tensors at every step. glibc gives freed memory back to the system,
/// to be faulted in again, unless it has seen the program free a block of that size.
fn accustom_allocator() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(31 << 20)));
}

/// What one slice of an update gives.
#[derive(Default)]
struct Outcome {
    logits: Vec<Tensor<2>>,
    /// These two are by the index of the tensor that they are for.
    gradients: BTreeMap<usize, Tensor<2>>,
    running_statistics: BTreeMap<usize, Tensor<2>>,
}

pub struct Burn {
    device: Device,
    operations: Operations,
    plan: Plan,
    slices: usize,
    optimizer: Optimizer,
    weights: Matrices,
    moments: Vec<Moments>,
    /// Tensors are immutable, so a clone is a snapshot.
    best: Option<Matrices>,
    steps_taken: usize,
    class_weights: Option<Tensor<1>>,
    sets: Sets,
    train: Box<dyn Feed>,
    validation: Option<Box<dyn Feed>>,
}

impl Burn {
    /// It must be reset before use. The start serves only to warm it up.
    pub(super) fn new(
        device: &Device,
        uploads: &mut Uploads,
        mode: Mode,
        sets: &Sets,
        start: Start,
    ) -> Result<Self> {
        let plan = &start.plans()[0];
        let on_cpu = device.capabilities().is_none();
        let mut engine = Self {
            device: device.clone(),
            operations: Operations(mode),
            plan: plan.clone(),
            slices: if on_cpu { cpu_slices(plan) } else { 1 },
            optimizer: Optimizer::new(plan, on_cpu),
            weights: Matrices::default(),
            moments: Vec::new(),
            best: None,
            steps_taken: 0,
            class_weights: plan
                .class_weights
                .as_deref()
                .map(|weights| Tensor::from_data(weights, &device.burn())),
            sets: sets.clone(),
            train: feed(device, uploads, &sets.train)?,
            validation: sets.validation.as_ref().map(|set| feed(device, uploads, set)).transpose()?,
        };
        if on_cpu {
            accustom_allocator();
        } else {
            // Burn compiles by shape and by what it may overwrite: meet each case before the clock starts.
            engine.reset(start)?;
            engine.keep_best(&[0])?;
            let steps = plan.steps_per_epoch();
            engine.advance(0..steps.min(2))?;
            engine.advance(steps - 1..steps)?;
            engine.validate()?;
        }
        Ok(engine)
    }

    /// Takes one step, and returns its logits, in pieces.
    fn step(&mut self, step: usize) -> Result<Vec<Tensor<2>>> {
        let samples = self.plan.positions(step).len();
        let each = samples.div_ceil(self.slices);
        let slice = |index: usize| self.differentiate(step, index * each..samples.min((index + 1) * each));
        // A GPU's work must stay on this thread, which is its stream.
        let outcomes: Vec<Outcome> = match samples.div_ceil(each) {
            1 => vec![slice(0)?],
            slices => (0..slices).into_par_iter().map(slice).collect::<Result<_>>()?,
        };

        let (mut logits, mut gradients) = (Vec::new(), vec![Vec::new(); self.moments.len()]);
        for outcome in outcomes {
            logits.extend(outcome.logits);
            outcome.gradients.into_iter().for_each(|(index, gradient)| gradients[index].push(gradient));
            outcome.running_statistics.into_iter().for_each(|(index, new)| self.weights.0[index] = new);
        }
        // With no other reference to a tensor, Burn can update it in place.
        let tensors = std::mem::take(&mut self.weights.0).into_iter().zip(gradients).zip(&mut self.moments);
        let stepped = tensors.map(|((tensor, gradients), moments)| match gradients.is_empty() {
            true => tensor,
            false => self.optimizer.step(self.plan.rate(step), tensor, gradients, moments),
        });
        self.weights = Matrices(stepped.collect());
        self.steps_taken = step + 1;
        Ok(logits)
    }

    /// Forward and backward for some rows of a step's update, in micro-batches.
    fn differentiate(&self, step: usize, slice: Range<usize>) -> Result<Outcome> {
        let (plan, operations) = (&self.plan, self.operations);
        let (recipe, update, config) = (plan.recipe(plan.epoch_of(step)), plan.positions(step), &plan.config);
        // Leaves of its own keep this slice's graph apart from the others'.
        let are_trained: Vec<bool> = plan.network.tensors().map(|(_, tensor)| tensor.is_trained).collect();
        let leaf = |(tensor, &is_trained): (&Tensor<2>, _)| {
            Tensor::from_inner(tensor.clone()).set_require_grad(is_trained)
        };
        let leaves = Matrices(self.weights.0.iter().zip(&are_trained).map(leaf).collect());
        let mut outcome = Outcome::default();
        let at_once = plan.batch.div_ceil(self.slices);
        for rows in slice.clone().step_by(at_once).map(|first| first..slice.end.min(first + at_once)) {
            let (inputs, labels) =
                self.train.batch(&recipe, update.start + rows.start..update.start + rows.end)?;
            let (feed, running) = (self.train.as_ref(), &mut outcome.running_statistics);
            let mut pass = Training { operations, plan, feed, step, rows: rows.clone(), running };
            let logits = leaves.forward(&plan.network, Tensor::from_inner(inputs), &mut pass)?;
            outcome.logits.push(logits.clone().inner());
            let mut loss = operations.loss(
                logits,
                labels,
                config.label_smoothing as f32,
                self.class_weights.as_ref(),
            )?;
            if rows.len() < update.len() {
                loss = loss * (rows.len() as f32 / update.len() as f32);
            }

            let mut gradients = loss.backward();
            for (index, leaf) in leaves.0.iter().enumerate().filter(|&(index, _)| are_trained[index]) {
                let new = leaf
                    .grad_remove(&mut gradients)
                    .ok_or_else(|| Error::new("a parameter got no gradient"))?;
                let sum = outcome.gradients.remove(&index).into_iter().fold(new, |new, sum| sum + new);
                outcome.gradients.insert(index, sum);
            }
        }
        Ok(outcome)
    }
}

impl Engine for Burn {
    fn reset(&mut self, start: Start) -> Result<()> {
        let (on, plan, state) = (self.device.burn(), &start.plans()[0], start.state());
        let upload = |tensors| Matrices::upload(tensors, &on);
        (self.weights, self.best) = (upload(&state.weights), state.best.as_ref().map(upload));
        self.optimizer = Optimizer::new(plan, self.device.capabilities().is_none());
        let moments: Vec<Matrices> = state.moments.iter().map(upload).collect();
        let of_tensor = |index: usize| {
            let own: Vec<_> = moments.iter().map(|moment| moment.0[index].clone()).collect();
            self.optimizer.moments(state.step, &own)
        };
        self.moments = (0..self.weights.0.len()).map(of_tensor).collect();
        (self.plan, self.steps_taken) = (plan.clone(), state.step);
        Ok(())
    }

    fn advance(&mut self, steps: Range<usize>) -> Result<Vec<Tally>> {
        // Logits are read only after all steps are under way, so the device never waits for us.
        let logits: Vec<_> = steps.clone().map(|step| self.step(step)).collect::<Result<_>>()?;
        let (plan, train) = (&self.plan, &self.sets.train);
        let mut read = self.device.read(logits.iter().flatten().cloned())?.into_iter();
        let tally = |(step, pieces): (usize, &Vec<Tensor<2>>)| {
            let recipe = plan.recipe(plan.epoch_of(step));
            let labels: Vec<u32> = plan
                .positions(step)
                .map(|position| train.labels[recipe.sample_at(position, train.len())])
                .collect();
            Tally::of_logits(&read.by_ref().take(pieces.len()).collect::<Vec<_>>().concat(), &labels)
        };
        Ok(steps.zip(&logits).map(tally).collect())
    }

    fn stride(&self) -> usize {
        1
    }

    fn validate(&mut self) -> Result<Option<Vec<Tally>>> {
        let (Some(feed), Some(set)) = (&self.validation, &self.sets.validation) else { return Ok(None) };
        let logits = self.operations.logits(
            &self.device,
            (&self.plan.network, self.plan.normalisation),
            &self.weights,
            feed.as_ref(),
            set.len(),
        )?;
        Ok(Some(vec![Tally::of_logits(&logits, &set.labels)]))
    }

    fn keep_best(&mut self, models: &[usize]) -> Result<()> {
        if !models.is_empty() {
            self.best = Some(self.weights.clone());
        }
        Ok(())
    }

    fn are_finite(&self) -> Result<Vec<bool>> {
        Ok(vec![self.state(0)?.is_finite()])
    }

    fn module(&self, _: usize) -> Result<BurnModel> {
        Ok(BurnModel::new(&self.plan.network, self.plan.normalisation, &self.weights))
    }

    fn weights(&self, _: usize) -> Result<Tensors> {
        self.weights.download(&self.plan.network, &self.device)
    }

    fn result(&self, _: usize) -> Result<Tensors> {
        self.best.as_ref().unwrap_or(&self.weights).download(&self.plan.network, &self.device)
    }

    fn state(&self, _: usize) -> Result<State> {
        let moment = |index: usize| {
            Matrices(self.moments.iter().map(|moments| moments.tensor(index)).collect())
                .download(&self.plan.network, &self.device)
        };
        Ok(State {
            step: self.steps_taken,
            weights: self.weights.download(&self.plan.network, &self.device)?,
            moments: (0..moment_names(self.plan.config.optimizer).len())
                .map(moment)
                .collect::<Result<_>>()?,
            best: self
                .best
                .as_ref()
                .map(|best| best.download(&self.plan.network, &self.device))
                .transpose()?,
        })
    }

    fn strategy(&self) -> Strategy {
        let accumulation = if self.plan.micro_batches * self.slices > 1 {
            Accumulation::Ordered
        } else {
            Accumulation::None
        };
        Strategy {
            accumulation,
            batch_slices: self.slices,
            graph_replay: false,
            overlapped: false,
            on_chip: false,
        }
    }
}

/// The forward pass alone.
pub struct Scorer {
    device: Device,
    operations: Operations,
    network: Network,
    normalisation: Normalisation,
    weights: Matrices,
}

impl Scorer {
    pub fn new(device: &Device, mode: Mode, model: &Model) -> Self {
        accustom_allocator();
        let (network, normalisation) = (model.network.clone(), model.normalisation);
        let weights = Matrices::upload(&model.weights, &device.burn());
        Self { device: device.clone(), operations: Operations(mode), network, normalisation, weights }
    }
}

impl Predictor for Scorer {
    fn logits(&self, samples: &Dataset) -> Result<Vec<f32>> {
        let feed = feed(&self.device, &mut Uploads::default(), samples)?;
        self.operations.logits(
            &self.device,
            (&self.network, self.normalisation),
            &self.weights,
            feed.as_ref(),
            samples.len(),
        )
    }
}
