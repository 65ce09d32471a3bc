//! The launches of one training step. They name a step only by its slot, so they can be recorded.

use std::ops::Range;

use mnist_gpu_kernels::conv::Accumulated;
use mnist_gpu_kernels::layer::{Gradients, Group, Sink};
use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::optimizer::{Optimizer, Rule};
use mnist_gpu_kernels::step::StepParameters;
use mnist_gpu_kernels::{Buffer, Element, Gpu, Result, padded};
use rayon::prelude::*;

use super::passes::{Passes, Prepared};
use crate::config;
use crate::engine::{Accumulation, Plan};

/// Slices thinner than this would spend more time adding up than multiplying.
const THINNEST_SLICE: usize = 512;

/// Added in order, a convolution's gradients have a copy for each slice: so many, within so many numbers.
const MOST_COPIES: usize = 64;
const MOST_COPIED_VALUES: usize = 16 << 20;

/// Fewer steps' parameters than this are worked out faster than another thread wakes.
const PARAMETERS_A_THREAD: usize = 2048;

pub struct Step {
    pub passes: Passes,
    pub optimizer: Optimizer,
    /// The gradients of the dense layers.
    pub gradients: Gradients,
    dense: Update,
    /// The convolutions and the norms.
    others: Update,
    batch: usize,
    micro_batches: usize,
}

/// How some layers' gradients reach their weights.
struct Update {
    /// Their part of each model's parameters.
    range: Range<usize>,
    accumulation: Accumulation,
    /// Where they are summed, unless the accumulation is `None`: copies with `pitch` numbers for each model.
    sums: Buffer,
    copies: usize,
    pitch: usize,
}

impl Update {
    fn new(
        gpu: &Gpu,
        models: usize,
        range: Range<usize>,
        pitch: usize,
        (accumulation, copies): (Accumulation, usize),
    ) -> Result<Self> {
        let sums = gpu.upload(Element::F32, &vec![0.0; copies * models * pitch])?;
        Ok(Self { range, accumulation, sums, copies, pitch })
    }
}

/// How many models to choose tiles for. Tiles decide the order of sums, so a deterministic model keeps
/// those that it would have alone.
pub fn tuned_models(plan: &Plan, group: Group) -> usize {
    if plan.config.deterministic { 1 } else { group.models }
}

pub fn rule_of(plan: &Plan) -> Rule {
    match plan.config.optimizer {
        config::Optimizer::AdamW => Rule::AdamW,
        config::Optimizer::Sgd => Rule::Sgd,
    }
}

impl Step {
    pub fn new(gpu: &Gpu, passes: Passes, plan: &Plan) -> Result<Self> {
        let (config, layout, element) = (&plan.config, &passes.layout, passes.shared.operands.element());
        let (rows, parameters) = (padded(plan.batch), layout.group.models * layout.parameters);
        let tuned_models = tuned_models(plan, layout.group);

        // A small network has too few tiles to fill the device, but a large batch can be sliced.
        let places = layout.dense_layers();
        let shapes: Vec<_> = places.iter().map(|layer| (layer.outputs, layer.inputs)).collect();
        let tiles = tuned_models * layout.dense_parameters.div_ceil(64 * 64);
        let slices = (2 * gpu.capabilities.processors / tiles).min(rows / THINNEST_SLICE).max(1);
        let tiling = Tiling::for_gradients(&gpu.capabilities, element, &shapes, tuned_models * slices, rows);
        // Only a first layer reads the batches that models share.
        let models = layout.group.models;
        let group = if layout.network.is_mlp() { layout.group } else { Group { models, batches: models } };
        let gradients = Gradients::plan(gpu, &places, group, [layout.parameters, rows, slices], tiling)?;

        let is_atomic = gpu.capabilities.float_atomics && !config.deterministic;
        let dense = match gradients.slices() {
            1 if plan.micro_batches == 1 && Sink::can_step(&gpu.capabilities) => (Accumulation::None, 0),
            1 if plan.micro_batches == 1 => (Accumulation::Ordered, 1),
            _ if is_atomic => (Accumulation::Atomic, 1),
            slices => (Accumulation::Ordered, slices),
        };
        let rule = rule_of(plan);
        let optimizer = Optimizer {
            models: layout.group.models,
            rule,
            weights: passes.shared.weights.clone(),
            moments: (0..rule.moments())
                .map(|_| gpu.empty(Element::F32, parameters))
                .collect::<Result<_>>()?,
            operands: passes.shared.operands.clone(),
        };
        let others = layout.dense_parameters..layout.trained_parameters;
        let summed = match others.len() {
            0 => (Accumulation::None, 0),
            _ if is_atomic => (Accumulation::Atomic, 1),
            _ if layout.network.is_mlp() => (Accumulation::Ordered, 1),
            len => (Accumulation::Ordered, (MOST_COPIED_VALUES / (tuned_models * len)).clamp(1, MOST_COPIES)),
        };
        Ok(Self {
            dense: Update::new(gpu, models, 0..layout.dense_parameters, layout.parameters, dense)?,
            others: Update::new(gpu, models, others.clone(), others.len(), summed)?,
            passes,
            optimizer,
            gradients,
            batch: plan.batch,
            micro_batches: plan.micro_batches,
        })
    }

    /// How the convolutions accumulate their gradients, which are always sliced, or else how the dense layers do.
    pub fn loosest_accumulation(&self) -> Accumulation {
        if self.passes.layout.network.is_mlp() { self.dense.accumulation } else { self.others.accumulation }
    }

    fn parameters(&self, plan: &Plan, step: usize) -> StepParameters {
        let config = &plan.config;
        StepParameters {
            rate: plan.rate(step) as f32,
            gradient_scale: 1.0 / (plan.positions(step).len() as f32 * self.passes.gradient_scale),
            corrections: plan.bias_corrections(step),
            betas: plan.betas,
            epsilon: Plan::EPSILON,
            weight_decay: config.weight_decay as f32,
            smoothing: config.label_smoothing as f32,
            ..StepParameters::scoring().with_dropout(plan.dropout_key(step), config.dropout as f32)
        }
    }

    /// The parameters of some steps, for each model.
    pub fn upload_parameters(&self, gpu: &Gpu, plans: &[Plan], steps: Range<usize>) -> Result<Buffer> {
        let of_slot =
            |slot: usize| self.parameters(&plans[slot % plans.len()], steps.start + slot / plans.len());
        // One model stays on this thread: a library's caller may have all of rayon's threads waiting for it.
        let least = if plans.len() > 1 { PARAMETERS_A_THREAD } else { usize::MAX };
        let all: Vec<_> =
            (0..steps.len() * plans.len()).into_par_iter().with_min_len(least).map(of_slot).collect();
        gpu.upload_words(bytemuck::cast_slice(&all))
    }

    /// Takes the first `count` prepared steps.
    pub fn launch(&self, gpu: &Gpu, count: usize) -> Result<()> {
        let Self { passes, optimizer, dense, others, .. } = self;
        let (rows, copies) =
            (padded(self.batch), (others.accumulation == Accumulation::Ordered).then_some(others.copies));
        for slot in 0..count {
            for micro_batch in 0..self.micro_batches {
                let (index, batches) = (slot * self.micro_batches + micro_batch, passes.layout.group.batches);
                let prepared =
                    Prepared { index, batches, rows, slot, samples_before: micro_batch * self.batch };
                passes.train(gpu, prepared, Accumulated { gradients: &others.sums, start: 0, copies })?;
                let sink = match dense.accumulation {
                    Accumulation::None => Sink::Step(optimizer, passes.slot(slot)),
                    Accumulation::Atomic => Sink::Atomic(&dense.sums),
                    Accumulation::Ordered => Sink::Ordered(&dense.sums),
                };
                let moved = if passes.layout.network.is_mlp() { passes.images_start(prepared) } else { 0 };
                self.gradients.launch(gpu, &passes.shared.activations, moved, &passes.shared.deltas, sink)?;
            }
            for Update { range, accumulation, sums, pitch, .. } in [others, dense] {
                if *accumulation != Accumulation::None {
                    optimizer.apply(gpu, range.clone(), sums, *pitch, passes.slot(slot))?;
                }
            }
        }
        Ok(())
    }
}
