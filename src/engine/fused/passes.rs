//! A group's buffers on the device, and the launches that carry a batch up and back down.

use mnist_gpu_kernels::batch::{Recipe, Recipes, Samples, Window, gather};
use mnist_gpu_kernels::conv::{Accumulated, Batch};
use mnist_gpu_kernels::layer::Group;
use mnist_gpu_kernels::step::{Slot, StepParameters};
use mnist_gpu_kernels::{Buffer, Element, Gpu, Matrix, Result, padded};

use super::layout::Layout;
use super::operations::{self, Operation, Pass, Shared};
use crate::network::Tensors;

/// f16 loses precision below 6e-5, so its gradients are scaled up on their way down the network.
const F16_GRADIENT_SCALE: f32 = 256.0;
/// The largest scaled gradient of a logit. f16 ends at 65,504, and gradients can grow in the layers below.
const F16_LARGEST_GRADIENT: f32 = 2048.0;

/// The scale of f16 gradients, which is a power of two. It is lowered for a heavily weighted class.
pub fn f16_gradient_scale(class_weights: &[f32]) -> f32 {
    let heaviest = class_weights.iter().copied().fold(1.0, f32::max);
    (F16_LARGEST_GRADIENT / heaviest).log2().floor().exp2().min(F16_GRADIENT_SCALE)
}

pub struct Passes {
    pub layout: Layout,
    pub shared: Shared,
    operations: Vec<Box<dyn Operation>>,
    /// A label for each row of prepared inputs, and an outcome for each model that reads the row.
    pub labels: Buffer,
    pub outcomes: Buffer,
    /// The parameters of each prepared step, and last those of scoring; each for every model.
    pub steps: Buffer,
    pub class_weights: Option<Buffer>,
    /// The factor by which all gradients are too large until the optimizer takes them.
    pub gradient_scale: f32,
}

/// Which of the prepared batches goes through the network.
#[derive(Clone, Copy)]
pub struct Prepared {
    /// Its place among the prepared passes, each of which has so many batches of so many rows.
    pub index: usize,
    pub batches: usize,
    pub rows: usize,
    /// Its step among the prepared steps, and the samples of that step's earlier micro-batches.
    pub slot: usize,
    pub samples_before: usize,
}

impl Passes {
    /// The weights are left for the caller to write. Tiles are chosen for so many models and rows.
    pub fn new(
        gpu: &Gpu,
        element: Element,
        layout: Layout,
        [tuned_models, tuned_rows]: [usize; 2],
        slots: usize,
    ) -> Result<Self> {
        let (classes, Group { models, .. }) = (layout.network.classes(), layout.group);
        let shared = Shared {
            weights: gpu.empty(Element::F32, models * layout.parameters)?,
            operands: gpu.empty(element, models * layout.parameters)?,
            activations: gpu.empty(element, layout.activations)?,
            deltas: gpu.empty(element, layout.deltas)?,
            logits: gpu.empty(Element::F32, models * layout.rows * padded(classes))?,
            tuned_models,
            tuned_rows,
        };
        Ok(Self {
            operations: operations::build(gpu, &layout, &shared)?,
            shared,
            labels: gpu.empty(Element::U32, layout.input_rows)?,
            outcomes: gpu.empty(Element::F32, layout.outcome_rows * 4)?,
            steps: gpu
                .upload_words(bytemuck::cast_slice(&vec![StepParameters::scoring(); (slots + 1) * models]))?,
            class_weights: None,
            gradient_scale: if element == Element::F16 { F16_GRADIENT_SCALE } else { 1.0 },
            layout,
        })
    }

    /// Takes the weights of each model.
    pub fn load<'a>(&self, gpu: &Gpu, models: impl IntoIterator<Item = &'a Tensors>) -> Result<()> {
        let flat =
            models.into_iter().map(|weights| self.layout.flatten(weights)).collect::<Vec<_>>().concat();
        gpu.overwrite(&self.shared.weights, &flat)?;
        gpu.overwrite(&self.shared.operands, &flat)
    }

    pub fn models(&self) -> usize {
        self.layout.group.models
    }

    pub fn slot(&self, index: usize) -> Slot<'_> {
        Slot { buffer: &self.steps, index: index * self.models() }
    }

    fn scoring_slot(&self) -> usize {
        self.steps.len() / StepParameters::WORDS / self.models() - 1
    }

    pub fn weigh_classes(&mut self, gpu: &Gpu, weights: &[f32]) -> Result<()> {
        self.class_weights = Some(gpu.upload(Element::F32, weights)?);
        if self.shared.deltas.element() == Element::F16 {
            self.gradient_scale = f16_gradient_scale(weights);
        }
        Ok(())
    }

    /// Fills the first `rows` rows of prepared inputs.
    pub fn prepare(
        &self,
        gpu: &Gpu,
        samples: &Samples,
        recipes: &Recipes,
        window: Window,
        rows: usize,
    ) -> Result<()> {
        gather(
            gpu,
            samples,
            recipes,
            window,
            &self.shared.activations.matrix(0, rows, padded(self.layout.network.pixels()))?,
            &self.labels,
        )
    }

    /// Runs all of `samples` through every model, as many at a time as fit, and calls `done` with each batch's
    /// number and its count of samples.
    pub fn score(
        &self,
        gpu: &Gpu,
        samples: &Samples,
        recipe: &Recipe,
        mut done: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<()> {
        let slot = self.scoring_slot();
        let recipes = &Recipes::upload(gpu, &[*recipe])?;
        for (batch, first) in (0..samples.len()).step_by(self.layout.rows).enumerate() {
            let count = self.layout.rows.min(samples.len() - first);
            let rows = padded(count);
            self.prepare(gpu, samples, recipes, Window { first, batch: rows, batch_rows: rows }, rows)?;
            let pass = self.pass(Prepared { index: 0, batches: 1, rows, slot, samples_before: 0 })?;
            self.operations.iter().try_for_each(|operation| operation.forward(gpu, &pass))?;
            done(batch, count)?;
        }
        Ok(())
    }

    /// The first model's logits in the last pass.
    pub fn logits(&self, rows: usize) -> Result<Matrix> {
        self.shared.logits.matrix(0, rows, padded(self.layout.network.classes()))
    }

    /// Forward and backward. That leaves every delta, and adds all gradients to `to` but the dense layers'.
    pub fn train(&self, gpu: &Gpu, prepared: Prepared, to: Accumulated) -> Result<()> {
        let pass = &self.pass(prepared)?;
        self.operations.iter().try_for_each(|operation| operation.forward(gpu, pass))?;
        self.operations.iter().rev().try_for_each(|operation| operation.backward(gpu, pass, to))
    }

    /// Where a pass's images begin among the activations.
    pub fn images_start(&self, Prepared { index, batches, rows, .. }: Prepared) -> usize {
        index * batches * rows * padded(self.layout.network.pixels())
    }

    fn pass(
        &self,
        prepared @ Prepared { index, batches, rows, slot, samples_before }: Prepared,
    ) -> Result<Pass<'_>> {
        let (group, tuned_models) = (Group { models: self.models(), batches }, self.shared.tuned_models);
        let (labels, outcomes) = (batches * rows, group.models * rows * 4);
        Ok(Pass {
            batch: Batch { samples: rows, group, stride: self.layout.parameters, tuned_models },
            images: self
                .shared
                .activations
                .slice(self.images_start(prepared), labels * padded(self.layout.network.pixels()))?,
            labels: self.labels.slice(index * labels, labels)?,
            outcomes: self.outcomes.slice(index * outcomes, outcomes)?,
            class_weights: self.class_weights.as_ref(),
            gradient_scale: self.gradient_scale,
            is_training: slot != self.scoring_slot(),
            step: self.slot(slot),
            step_without_dropout: self.slot(self.scoring_slot()),
            samples_before,
        })
    }
}
