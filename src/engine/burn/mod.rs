//! The `stock` and `autodiff` engines: Burn's autodiff and optimizers, over its kernels or ours.
//!
//! On the CPU, Burn gives each operation one thread. So a batch is cut into slices, each thread
//! takes one forward and backward, and the optimizer sums their gradients.

mod feed;
mod operations;
mod optimizer;

use std::ops::Range;

use burn::tensor::Tensor;
use mnist_gpu_kernels::random::host::draw;
use rayon::prelude::*;

use super::sets::Uploads;
use super::{Accumulation, Engine, Plan, Predictor, Sets, Start, State, Strategy, Tally, moment_names};
use crate::data::Dataset;
use crate::device::{Device, Mode};
use crate::network::{BurnModel, Model, Pair, Tensors};
use crate::{Error, Result};
use feed::{Feed, feed};
use operations::Operations;
use optimizer::{Moments, Optimizer};

/// Each slice has gradients of its own, and together they stay within this many numbers.
const MOST_GRADIENT_VALUES: usize = 128 << 20;

/// The number of slices of a batch that the CPU works on at once.
pub fn cpu_slices(plan: &Plan) -> usize {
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
    /// The gradients of each layer's weight and bias.
    gradients: Vec<Pair>,
}

pub struct Burn {
    device: Device,
    operations: Operations,
    plan: Plan,
    slices: usize,
    optimizer: Optimizer,
    module: BurnModel,
    moments: Vec<(Moments<2>, Moments<1>)>,
    /// Tensors are immutable, so a clone is a snapshot.
    best: Option<BurnModel>,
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
            module: BurnModel::new(&plan.network, plan.normalisation, []),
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

        let (mut logits, mut gradients) = (Vec::new(), vec![(Vec::new(), Vec::new()); self.moments.len()]);
        for outcome in outcomes {
            logits.extend(outcome.logits);
            gradients.iter_mut().zip(outcome.gradients).for_each(|(all, own)| all.extend([own]));
        }
        let (optimizer, rate) = (&self.optimizer, self.plan.rate(step));
        let layers = self.module.take_pairs().into_iter().zip(gradients).zip(&mut self.moments);
        self.module = self.module.with(layers.map(|(((weight, bias), gradients), moments)| {
            (
                optimizer.step(rate, weight, gradients.0, &mut moments.0),
                optimizer.step(rate, bias, gradients.1, &mut moments.1),
            )
        }));
        self.steps_taken = step + 1;
        Ok(logits)
    }

    /// Forward and backward for some rows of a step's update, in micro-batches.
    fn differentiate(&self, step: usize, slice: Range<usize>) -> Result<Outcome> {
        let (plan, operations) = (&self.plan, self.operations);
        let (recipe, update, config) = (plan.recipe(plan.epoch_of(step)), plan.positions(step), &plan.config);
        // Leaves of its own keep this slice's graph apart from the others'.
        let leaves = self.module.pairs().map(|(weight, bias)| {
            (Tensor::from_inner(weight).require_grad(), Tensor::from_inner(bias).require_grad())
        });
        let (leaves, mut outcome) = (leaves.collect::<Vec<Pair>>(), Outcome::default());
        let at_once = plan.batch.div_ceil(self.slices);
        for rows in slice.clone().step_by(at_once).map(|first| first..slice.end.min(first + at_once)) {
            let dropout = |layer: usize, x: Tensor<2>| -> Result<Tensor<2>> {
                if config.dropout == 0.0 {
                    return Ok(x);
                }
                let key = draw(plan.dropout_key(step), layer as u32);
                let mask = self.train.mask(key, rows.clone(), x.dims()[1], config.dropout as f32)?;
                Ok(x * Tensor::from_inner(mask))
            };
            let (inputs, labels) =
                self.train.batch(&recipe, update.start + rows.start..update.start + rows.end)?;
            let linear = |x, w, b| operations.linear(x, w, b);
            let logits =
                self.module.with(leaves.clone()).forward_with(Tensor::from_inner(inputs), linear, dropout)?;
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
            let found = leaves.iter().map(|(weight, bias)| {
                weight.grad_remove(&mut gradients).zip(bias.grad_remove(&mut gradients))
            });
            let found: Vec<_> =
                found.collect::<Option<_>>().ok_or_else(|| Error::new("a parameter got no gradient"))?;
            outcome.gradients = if outcome.gradients.is_empty() {
                found
            } else {
                outcome
                    .gradients
                    .into_iter()
                    .zip(found)
                    .map(|(sum, new)| (sum.0 + new.0, sum.1 + new.1))
                    .collect()
            };
        }
        Ok(outcome)
    }
}

impl Engine for Burn {
    fn reset(&mut self, start: Start) -> Result<()> {
        let (on, plan, state) = (self.device.burn(), &start.plans()[0], start.state());
        let module =
            |tensors| BurnModel::new(&plan.network, plan.normalisation, BurnModel::upload(tensors, &on));
        (self.module, self.best) = (module(&state.weights), state.best.as_ref().map(module));
        self.optimizer = Optimizer::new(plan, self.device.capabilities().is_none());
        let moments: Vec<Vec<Pair>> =
            state.moments.iter().map(|moment| BurnModel::upload(moment, &on).collect()).collect();
        let of_layer = |layer: usize| {
            let (weights, biases): (Vec<_>, Vec<_>) =
                moments.iter().map(|pairs| pairs[layer].clone()).unzip();
            (self.optimizer.moments(state.step, &weights), self.optimizer.moments(state.step, &biases))
        };
        self.moments = (0..state.weights.layers().len()).map(of_layer).collect();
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
        let logits = self.operations.logits(&self.device, &self.module, feed.as_ref(), set.len())?;
        Ok(Some(vec![Tally::of_logits(&logits, &set.labels)]))
    }

    fn keep_best(&mut self, models: &[usize]) -> Result<()> {
        if !models.is_empty() {
            self.best = Some(self.module.clone());
        }
        Ok(())
    }

    fn are_finite(&self) -> Result<Vec<bool>> {
        Ok(vec![self.state(0)?.is_finite()])
    }

    fn module(&self, _: usize) -> Result<BurnModel> {
        Ok(self.module.clone())
    }

    fn weights(&self, _: usize) -> Result<Tensors> {
        self.module.download(&self.device)
    }

    fn result(&self, _: usize) -> Result<Tensors> {
        self.best.as_ref().unwrap_or(&self.module).download(&self.device)
    }

    fn state(&self, _: usize) -> Result<State> {
        let moment = |index: usize| {
            let pairs = self.moments.iter().map(|(weight, bias)| (weight.tensor(index), bias.tensor(index)));
            self.module.with(pairs).download(&self.device)
        };
        Ok(State {
            step: self.steps_taken,
            weights: self.module.download(&self.device)?,
            moments: (0..moment_names(self.plan.config.optimizer).len())
                .map(moment)
                .collect::<Result<_>>()?,
            best: self.best.as_ref().map(|best| best.download(&self.device)).transpose()?,
        })
    }

    fn strategy(&self) -> Strategy {
        let accumulation = if self.plan.micro_batches * self.slices > 1 {
            Accumulation::Ordered
        } else {
            Accumulation::None
        };
        Strategy { accumulation, batch_slices: self.slices, graph_replay: false, overlapped: false }
    }
}

/// The forward pass alone.
pub struct Scorer {
    device: Device,
    operations: Operations,
    module: BurnModel,
}

impl Scorer {
    pub fn new(device: &Device, mode: Mode, model: &Model) -> Self {
        accustom_allocator();
        let module = BurnModel::new(
            &model.network,
            model.normalisation,
            BurnModel::upload(&model.weights, &device.burn()),
        );
        Self { device: device.clone(), operations: Operations(mode), module }
    }
}

impl Predictor for Scorer {
    fn logits(&self, samples: &Dataset) -> Result<Vec<f32>> {
        let feed = feed(&self.device, &mut Uploads::default(), samples)?;
        self.operations.logits(&self.device, &self.module, feed.as_ref(), samples.len())
    }
}
