//! The launches of one training step. They name a step only by its slot, so they can be recorded.

use cubecl::Runtime;
use mnist_gpu_kernels::layer::{Gradients, Group, Sink};
use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::optimizer::{Optimizer, Rule};
use mnist_gpu_kernels::{Buffer, Element, Gpu, Result, padded};

use super::passes::{Pass, Passes};
use crate::config;
use crate::engine::{Accumulation, Plan};

/// Slices thinner than this would spend more time adding up than multiplying.
const THINNEST_SLICE: usize = 512;

#[derive(Clone)]
pub struct Step {
    pub passes: Passes,
    pub optimizer: Optimizer,
    pub gradients: Gradients,
    pub accumulation: Accumulation,
    /// Where gradients are summed, unless the accumulation is `None`.
    sums: Buffer,
    batch: usize,
    micro_batches: usize,
}

/// How many models to choose tiles for. Tiles decide the order of sums, so a deterministic model keeps
/// those that it would have alone.
pub fn tuned_models(plan: &Plan, group: Group) -> usize {
    if plan.config.deterministic { 1 } else { group.models }
}

impl Step {
    pub fn new<R: Runtime>(gpu: &Gpu<R>, passes: Passes, plan: &Plan) -> Result<Self> {
        let (config, layout, element) = (&plan.config, &passes.layout, passes.operands.element());
        let (rows, parameters) = (padded(plan.batch), layout.group.models * layout.parameters);
        let tuned_models = tuned_models(plan, layout.group);

        // A small network has too few tiles to fill the device, but a large batch can be sliced.
        let shapes: Vec<_> = layout.places.iter().map(|layer| (layer.outputs, layer.inputs)).collect();
        let tiles = tuned_models * layout.parameters.div_ceil(64 * 64);
        let slices = (2 * gpu.can.processors / tiles).min(rows / THINNEST_SLICE).max(1);
        let tiling = Tiling::for_gradients(&gpu.can, element, &shapes, tuned_models * slices, rows);
        let gradients =
            Gradients::plan(gpu, &layout.places, layout.group, [layout.parameters, rows, slices], tiling)?;

        let (accumulation, copies) = match gradients.slices() {
            1 if plan.micro_batches == 1 && Sink::can_step(&gpu.can) => (Accumulation::None, 0),
            1 if plan.micro_batches == 1 => (Accumulation::Ordered, 1),
            _ if gpu.can.float_atomics && !config.deterministic => (Accumulation::Atomic, 1),
            slices => (Accumulation::Ordered, slices),
        };
        let rule = match config.optimizer {
            config::Optimizer::AdamW => Rule::AdamW,
            config::Optimizer::Sgd => Rule::Sgd,
        };
        let optimizer = Optimizer {
            models: layout.group.models,
            rule,
            weights: passes.weights.clone(),
            moments: (0..rule.moments())
                .map(|_| gpu.empty(Element::F32, parameters))
                .collect::<Result<_>>()?,
            operands: passes.operands.clone(),
        };
        Ok(Self {
            sums: gpu.upload(Element::F32, &vec![0.0; copies * parameters])?,
            passes,
            optimizer,
            gradients,
            accumulation,
            batch: plan.batch,
            micro_batches: plan.micro_batches,
        })
    }

    /// Takes the first `count` prepared steps.
    pub fn launch<R: Runtime>(&self, gpu: &Gpu<R>, count: usize) -> Result<()> {
        let Self { passes, optimizer, .. } = self;
        let rows = padded(self.batch);
        for slot in 0..count {
            for micro_batch in 0..self.micro_batches {
                let (index, batches) = (slot * self.micro_batches + micro_batch, passes.layout.group.batches);
                let pass = Pass { index, batches, rows, slot, samples_before: micro_batch * self.batch };
                passes.forward(gpu, pass)?;
                passes.backward(gpu, pass)?;
                let sink = match self.accumulation {
                    Accumulation::None => Sink::Step(optimizer, passes.slot(slot)),
                    Accumulation::Atomic => Sink::Atomic(&self.sums),
                    Accumulation::Ordered => Sink::Ordered(&self.sums),
                };
                self.gradients.launch(
                    gpu,
                    &passes.activations,
                    passes.batch_start(pass),
                    &passes.deltas,
                    sink,
                )?;
            }
            if self.accumulation != Accumulation::None {
                optimizer.apply(gpu, &self.sums, passes.slot(slot))?;
            }
        }
        Ok(())
    }
}
