//! The `stock` and `autodiff` engines: Burn's autodiff and optimizers, over its kernels or ours.

mod feed;
mod optimizer;

use std::ops::Range;

use burn::module::AutodiffModule;
use burn::tensor::{Int, Tensor, activation, module};
use mnist_gpu_kernels::reference::{batch::sample_at, random::draw};
use mnist_gpu_kernels::{Element, KernelError};

use super::{Accumulation, Engine, Plan, Sets, State, Strategy, Tally, scoring_rows};
use crate::config::{Activation, Engine as Kind, Precision};
use crate::data::{Dataset, Normalisation};
use crate::device::{Device, Mode, read_tensor};
use crate::model::{Mlp, Model};
use crate::{Error, Result, ops};
use feed::{Feed, feed};
use optimizer::{Moments, Optimizer};

/// The operations that the two engines differ in.
#[derive(Clone, Copy)]
struct Operations(Mode);

impl Operations {
    fn linear(self, input: Tensor<2>, weight: Tensor<2>, bias: Tensor<1>) -> Result<Tensor<2>> {
        match self.0 {
            Mode { engine: Kind::Stock, .. } => Ok(module::linear(input, weight, Some(bias))),
            Mode { element: Element::F32, .. } => ops::linear(input, weight, bias, Precision::F32),
            Mode { .. } => ops::linear(input, weight, bias, Precision::Mixed),
        }
    }

    fn loss(self, logits: Tensor<2>, labels: Tensor<1, Int>, smoothing: f32) -> Result<Tensor<1>> {
        if self.0.engine != Kind::Stock {
            return ops::cross_entropy(logits, labels, smoothing);
        }
        let logs = activation::log_softmax(logits, 1);
        let plain = logs.clone().gather(1, labels.unsqueeze_dim(1)).mean();
        Ok(if smoothing > 0.0 { plain * (smoothing - 1.0) - logs.mean() * smoothing } else { -plain })
    }

    fn logits(
        self,
        mlp: &Mlp,
        activation: Activation,
        normalisation: Normalisation,
        feed: &dyn Feed,
        samples: usize,
    ) -> Result<Vec<f32>> {
        let widths: Vec<usize> = mlp.tensors().flat_map(|(weight, _)| weight.dims()).collect();
        let rows = scoring_rows(&widths, samples);
        let mut logits = Vec::new();
        for first in (0..samples).step_by(rows) {
            let (inputs, _) = feed.batch(&normalisation.recipe(), first..samples.min(first + rows))?;
            logits.extend(read_tensor(mlp.forward(
                inputs,
                activation,
                |x, w, b| self.linear(x, w, b),
                |_, x| Ok(x),
            )?)?);
        }
        Ok(logits)
    }
}

/// What a step changes. Tensors are immutable, so a clone is a snapshot.
#[derive(Clone)]
struct Parameters {
    step: usize,
    mlp: Mlp,
    moments: Vec<(Moments<2>, Moments<1>)>,
}

pub struct Burn {
    operations: Operations,
    plan: Plan,
    optimizer: Optimizer,
    now: Parameters,
    best: Option<Mlp>,
    sets: Sets,
    train: Box<dyn Feed>,
    validation: Option<Box<dyn Feed>>,
}

impl Burn {
    pub fn new(device: &Device, mode: Mode, plan: &Plan, sets: &Sets, state: &State) -> Result<Self> {
        let (optimizer, on) = (Optimizer::new(plan), device.burn());
        let [first, second] = state.moments.each_ref().map(|moment| Mlp::new(moment, &on));
        let moments = first.tensors().zip(second.tensors());
        let moments = moments.map(|(first, second)| {
            (
                optimizer.moments(state.step, first.0, second.0),
                optimizer.moments(state.step, first.1, second.1),
            )
        });
        let now = Parameters {
            step: state.step,
            mlp: Mlp::new(&state.weights, &on.clone().autodiff()),
            moments: moments.collect(),
        };
        let mut engine = Self {
            operations: Operations(mode),
            plan: plan.clone(),
            optimizer,
            now,
            best: state.best.as_ref().map(|best| Mlp::new(best, &on)),
            sets: sets.clone(),
            train: feed(device, &sets.train)?,
            validation: sets.validation.as_ref().map(|set| feed(device, set)).transpose()?,
        };
        if device.capabilities().is_some() {
            // Burn compiles by shape and by what it may overwrite: meet each case before the clock starts.
            let (start, steps) = (engine.now.clone(), plan.steps_per_epoch());
            engine.advance(0..steps.min(2))?;
            engine.advance(steps - 1..steps)?;
            engine.validate()?;
            engine.now = start;
        }
        Ok(engine)
    }

    /// Takes one step, and returns the logits of its micro-batches.
    fn step(&mut self, step: usize) -> Result<Vec<Tensor<2>>> {
        let (plan, operations) = (&self.plan, self.operations);
        let (recipe, update, config) = (plan.recipe(plan.epoch_of(step)), plan.positions(step), &plan.config);
        let mut sums: Vec<(Tensor<2>, Tensor<1>)> = Vec::new();
        let mut all_logits = Vec::new();
        for first in update.clone().step_by(plan.batch) {
            let positions = first..update.end.min(first + plan.batch);
            let rows = first - update.start..positions.end - update.start;
            let dropout = |layer: usize, x: Tensor<2>| {
                if config.dropout == 0.0 {
                    return Ok(x);
                }
                let mask = self.train.mask(
                    draw(plan.dropout_key(step), layer as u32),
                    rows.clone(),
                    x.dims()[1],
                    config.dropout as f32,
                )?;
                Ok(x * Tensor::from_inner(mask))
            };
            let (inputs, labels) = self.train.batch(&recipe, positions)?;
            let logits = self.now.mlp.forward(
                Tensor::from_inner(inputs),
                config.activation,
                |x, w, b| operations.linear(x, w, b),
                dropout,
            )?;
            all_logits.push(logits.clone().inner());
            let loss = operations.loss(logits, labels, config.label_smoothing as f32)?;
            let loss = if rows.len() < update.len() {
                loss * (rows.len() as f32 / update.len() as f32)
            } else {
                loss
            };

            let mut gradients = loss.backward();
            let found = self.now.mlp.tensors().map(|(weight, bias)| {
                weight.grad_remove(&mut gradients).zip(bias.grad_remove(&mut gradients))
            });
            let found: Vec<_> =
                found.collect::<Option<_>>().ok_or_else(|| Error::new("a parameter got no gradient"))?;
            sums = if sums.is_empty() {
                found
            } else {
                sums.into_iter().zip(found).map(|(sum, new)| (sum.0 + new.0, sum.1 + new.1)).collect()
            };
        }

        let (optimizer, rate) = (&self.optimizer, plan.rate(step));
        // The module lets go of its tensors first, so that Burn can update them in place.
        let tensors: Vec<_> =
            std::mem::replace(&mut self.now.mlp, Mlp { layers: Vec::new() }).tensors().collect();
        let stepped = tensors.into_iter().zip(sums).zip(&mut self.now.moments).map(
            |(((weight, bias), gradient), moments)| {
                let weight = optimizer.step(rate, weight.inner(), gradient.0, &mut moments.0);
                (
                    Tensor::from_inner(weight),
                    Tensor::from_inner(optimizer.step(rate, bias.inner(), gradient.1, &mut moments.1)),
                )
            },
        );
        self.now.mlp = Mlp::from_tensors(stepped);
        self.now.step = step + 1;
        Ok(all_logits)
    }
}

impl Engine for Burn {
    fn advance(&mut self, steps: Range<usize>) -> Result<Vec<Tally>> {
        // Logits are read only after all steps are under way, so the device never waits for us.
        let logits: Vec<_> = steps.clone().map(|step| self.step(step)).collect::<Result<_>>()?;
        let (plan, train) = (&self.plan, &self.sets.train);
        let tally = |(step, logits): (usize, Vec<Tensor<2>>)| {
            let recipe = plan.recipe(plan.epoch_of(step));
            let labels: Vec<u32> = plan
                .positions(step)
                .map(|position| train.labels[sample_at(&recipe, position, train.len())])
                .collect();
            Ok(Tally::of_logits(
                &logits.into_iter().map(read_tensor).collect::<Result<Vec<_>>>()?.concat(),
                &labels,
            ))
        };
        let tallies = steps.zip(logits).map(tally).collect();
        if let Some((weight, _)) = self.now.mlp.tensors().next() {
            weight.device().sync().map_err(KernelError::device)?;
        }
        tallies
    }

    fn stride(&self) -> usize {
        1
    }

    fn validate(&mut self) -> Result<Option<Tally>> {
        let (Some(feed), Some(set), plan) = (&self.validation, &self.sets.validation, &self.plan) else {
            return Ok(None);
        };
        let logits = self.operations.logits(
            &self.now.mlp.valid(),
            plan.config.activation,
            plan.normalisation,
            feed.as_ref(),
            set.len(),
        )?;
        Ok(Some(Tally::of_logits(&logits, &set.labels)))
    }

    fn keep_best(&mut self) -> Result<()> {
        self.best = Some(self.now.mlp.valid());
        Ok(())
    }

    fn state(&mut self) -> Result<State> {
        let mlp = self.now.mlp.valid();
        let moment = |index: usize| {
            let layers = mlp.tensors().zip(&self.now.moments);
            Mlp::from_tensors(layers.map(|(layer, moments)| {
                (moments.0.tensors(&layer.0)[index].clone(), moments.1.tensors(&layer.1)[index].clone())
            }))
            .weights()
        };
        Ok(State {
            step: self.now.step,
            weights: mlp.weights()?,
            moments: [moment(0)?, moment(1)?],
            best: self.best.as_ref().map(Mlp::weights).transpose()?,
        })
    }

    fn strategy(&self) -> Strategy {
        let accumulation =
            if self.plan.micro_batches > 1 { Accumulation::Ordered } else { Accumulation::None };
        Strategy { accumulation, batch_slices: 1, graph_replay: false }
    }
}

pub fn logits(device: &Device, mode: Mode, model: &Model, samples: &Dataset) -> Result<Vec<f32>> {
    let mlp = Mlp::new(&model.weights, &device.burn());
    Operations(mode).logits(
        &mlp,
        model.activation,
        model.normalisation,
        feed(device, samples)?.as_ref(),
        samples.len(),
    )
}
