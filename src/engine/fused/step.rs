//! The launches of one training step. They name a step only by its slot, so they can be recorded.

use mnist_gpu_kernels::conv::Accumulated;
use mnist_gpu_kernels::layer::{Gradients, Group, Sink};
use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::optimizer::{Optimizer, Rule};
use mnist_gpu_kernels::{Buffer, Element, Gpu, Result, padded};

use super::passes::{Pass, Passes};
use crate::config;
use crate::engine::{Accumulation, Plan};

/// Slices thinner than this would spend more time adding up than multiplying.
const THINNEST_SLICE: usize = 512;

/// Added in order, a convolution's gradients have a copy for each slice: so many, within so many numbers.
const MOST_COPIES: usize = 64;
const MOST_COPIED_VALUES: usize = 16 << 20;

#[derive(Clone)]
pub struct Step {
    pub passes: Passes,
    pub optimizer: Optimizer,
    /// The gradients of the dense layers.
    pub gradients: Gradients,
    dense: Update,
    convolutions: Option<Update>,
    batch: usize,
    micro_batches: usize,
}

/// How some layers' gradients reach their weights.
#[derive(Clone)]
struct Update {
    optimizer: Optimizer,
    accumulation: Accumulation,
    /// Where they are summed, unless the accumulation is `None`.
    sums: Buffer,
    copies: usize,
}

impl Update {
    fn new(gpu: &Gpu, optimizer: Optimizer, (accumulation, copies): (Accumulation, usize)) -> Result<Self> {
        let sums = gpu.upload(Element::F32, &vec![0.0; copies * optimizer.weights.len()])?;
        Ok(Self { optimizer, accumulation, sums, copies })
    }
}

/// How many models to choose tiles for. Tiles decide the order of sums, so a deterministic model keeps
/// those that it would have alone.
pub fn tuned_models(plan: &Plan, group: Group) -> usize {
    if plan.config.deterministic { 1 } else { group.models }
}

impl Step {
    pub fn new(gpu: &Gpu, passes: Passes, plan: &Plan) -> Result<Self> {
        let (config, layout, element) = (&plan.config, &passes.layout, passes.operands.element());
        let (rows, parameters) = (padded(plan.batch), layout.group.models * layout.parameters);
        let tuned_models = tuned_models(plan, layout.group);

        // A small network has too few tiles to fill the device, but a large batch can be sliced.
        let shapes: Vec<_> = layout.places.iter().map(|layer| (layer.outputs, layer.inputs)).collect();
        let tiles = tuned_models * layout.dense_parameters.div_ceil(64 * 64);
        let slices = (2 * gpu.capabilities.processors / tiles).min(rows / THINNEST_SLICE).max(1);
        let tiling = Tiling::for_gradients(&gpu.capabilities, element, &shapes, tuned_models * slices, rows);
        let gradients = Gradients::plan(
            gpu,
            &layout.places,
            layout.group,
            [layout.dense_parameters, rows, slices],
            tiling,
        )?;

        let is_atomic = gpu.capabilities.float_atomics && !config.deterministic;
        let dense = match gradients.slices() {
            1 if plan.micro_batches == 1 && Sink::can_step(&gpu.capabilities) => (Accumulation::None, 0),
            1 if plan.micro_batches == 1 => (Accumulation::Ordered, 1),
            _ if is_atomic => (Accumulation::Atomic, 1),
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
        // Only a group of one has convolutions.
        let border = layout.group.models * layout.dense_parameters;
        let of_convolutions = || {
            let copies = (MOST_COPIED_VALUES / (parameters - border)).clamp(1, MOST_COPIES);
            let summed = if is_atomic { (Accumulation::Atomic, 1) } else { (Accumulation::Ordered, copies) };
            Update::new(gpu, optimizer.part(border..parameters)?, summed)
        };
        Ok(Self {
            dense: Update::new(gpu, optimizer.part(0..border)?, dense)?,
            convolutions: (border < parameters).then(of_convolutions).transpose()?,
            passes,
            optimizer,
            gradients,
            batch: plan.batch,
            micro_batches: plan.micro_batches,
        })
    }

    /// How the convolutions accumulate their gradients, which are always sliced, or else how the dense layers do.
    pub fn loosest_accumulation(&self) -> Accumulation {
        self.convolutions.as_ref().unwrap_or(&self.dense).accumulation
    }

    /// Takes the first `count` prepared steps.
    pub fn launch(&self, gpu: &Gpu, count: usize) -> Result<()> {
        let Self { passes, dense, convolutions, .. } = self;
        let rows = padded(self.batch);
        for slot in 0..count {
            for micro_batch in 0..self.micro_batches {
                let (index, batches) = (slot * self.micro_batches + micro_batch, passes.layout.group.batches);
                let pass = Pass { index, batches, rows, slot, samples_before: micro_batch * self.batch };
                passes.forward(gpu, pass)?;
                passes.backward(gpu, pass)?;
                if let Some(Update { accumulation, sums, copies, .. }) = convolutions {
                    let copies = (*accumulation == Accumulation::Ordered).then_some(*copies);
                    passes.backward_through_convolutions(
                        gpu,
                        pass,
                        Accumulated { gradients: sums, start: 0, copies },
                    )?;
                }
                let sink = match dense.accumulation {
                    Accumulation::None => Sink::Step(&dense.optimizer, passes.slot(slot)),
                    Accumulation::Atomic => Sink::Atomic(&dense.sums),
                    Accumulation::Ordered => Sink::Ordered(&dense.sums),
                };
                self.gradients.launch(
                    gpu,
                    &passes.activations,
                    passes.batch_start(pass),
                    &passes.deltas,
                    sink,
                )?;
            }
            for update in
                convolutions.iter().chain([dense]).filter(|update| update.accumulation != Accumulation::None)
            {
                update.optimizer.apply(gpu, &update.sums, passes.slot(slot))?;
            }
        }
        Ok(())
    }
}
