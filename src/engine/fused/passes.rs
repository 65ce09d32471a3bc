//! A group's buffers on the device, and the launches that carry a batch up and back down.

use mnist_gpu_kernels::batch::{Recipe, Recipes, Samples, Window, gather};
use mnist_gpu_kernels::conv::Accumulated;
use mnist_gpu_kernels::layer::{Backward, Dropout, Forward, Group, Head, HeadTiling, Slopes};
use mnist_gpu_kernels::matmul::{Form, Product, Tiling};
use mnist_gpu_kernels::softmax::Loss;
use mnist_gpu_kernels::step::{Slot, StepParameters};
use mnist_gpu_kernels::{Buffer, Element, Gpu, Matrix, Result, padded};

use super::convolutions::Convolutions;
use super::layout::{Layout, in_kernels};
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

#[derive(Clone)]
pub struct Passes {
    pub layout: Layout,
    /// The master weights, and the copy that products read.
    pub weights: Buffer,
    pub operands: Buffer,
    pub activations: Buffer,
    pub deltas: Buffer,
    /// A label for each row of prepared inputs, and an outcome for each model that reads the row.
    pub labels: Buffer,
    pub outcomes: Buffer,
    /// The parameters of each prepared step, and last those of scoring; each for every model.
    pub steps: Buffer,
    class_weights: Option<Buffer>,
    /// The factor by which all gradients are too large until the optimizer takes them.
    pub gradient_scale: f32,
    convolutions: Convolutions,
    logits: Buffer,
    /// For each dense layer, the tiling of products as wide as its output. Scoring uses the same ones
    /// as training, so that it compiles nothing new.
    tilings: Vec<Tiling>,
    /// The tiling of the product that carries a delta back into the convolutions.
    features_tiling: Tiling,
    /// Shared with scoring for the same reason.
    head_tiling: HeadTiling,
    has_fused_head: bool,
}

/// One batch's trip through the network.
#[derive(Clone, Copy)]
pub struct Pass {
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
        let (weights, operands) = (
            gpu.empty(Element::F32, models * layout.parameters)?,
            gpu.empty(element, models * layout.parameters)?,
        );
        let (activations, first) = (gpu.empty(element, layout.activations)?, layout.places[0]);
        let features = activations.slice(first.input, activations.len() - first.input)?;
        Ok(Self {
            convolutions: Convolutions::new(
                gpu,
                &layout,
                [weights.clone(), operands.clone()],
                &features,
                tuned_rows,
            )?,
            features_tiling: Tiling::choose(&gpu.capabilities, element, [1, tuned_rows, first.inputs]),
            weights,
            operands,
            activations,
            deltas: gpu.empty(element, layout.deltas)?,
            labels: gpu.empty(Element::U32, layout.input_rows)?,
            outcomes: gpu.empty(Element::F32, layout.outcome_rows * 4)?,
            steps: gpu
                .upload_words(bytemuck::cast_slice(&vec![StepParameters::scoring(); (slots + 1) * models]))?,
            class_weights: None,
            gradient_scale: if element == Element::F16 { F16_GRADIENT_SCALE } else { 1.0 },
            logits: gpu.empty(Element::F32, models * layout.rows * padded(classes))?,
            tilings: layout
                .places
                .iter()
                .map(|layer| {
                    Tiling::choose(&gpu.capabilities, element, [tuned_models, tuned_rows, layer.outputs])
                })
                .collect(),
            head_tiling: HeadTiling::choose(&gpu.capabilities, tuned_models * tuned_rows),
            has_fused_head: layout.places.len() > 1 && Head::suits(&gpu.capabilities, classes),
            layout,
        })
    }

    /// For a group of one.
    pub fn load(&self, gpu: &Gpu, weights: &Tensors) -> Result<()> {
        let flat = self.layout.flatten(weights);
        gpu.overwrite(&self.weights, &flat)?;
        gpu.overwrite(&self.operands, &flat)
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
        if self.deltas.element() == Element::F16 {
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
            &self.activations.matrix(0, rows, padded(self.layout.network.pixels()))?,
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
            self.forward(gpu, Pass { index: 0, batches: 1, rows, slot, samples_before: 0 })?;
            done(batch, count)?;
        }
        Ok(())
    }

    /// The logits of the last pass.
    pub fn logits(&self, rows: usize) -> Result<Matrix> {
        stack(&self.logits, 0, [self.models(), rows, padded(self.layout.network.classes())])
    }

    /// Up to the loss. That leaves the top layer's delta, and with a fused head the next one's too.
    pub fn forward(&self, gpu: &Gpu, pass: Pass) -> Result<()> {
        self.convolutions.forward(gpu, &self.images(pass)?, pass.rows)?;
        for (index, layer) in self.layout.dense_layers().iter().enumerate() {
            match layer.activation() {
                Some(activation) => Forward {
                    input: &self.input(index, pass)?,
                    weights: &self.weight(index)?,
                    bias: &self.bias(index)?,
                    activation: in_kernels(activation),
                    neurons: layer.outputs(),
                    dropout: Dropout {
                        step: self.slot(pass.slot),
                        layer: index,
                        first_row: pass.samples_before,
                    },
                    output: &self.input(index + 1, pass)?,
                    delta: &self.delta(index, pass)?,
                    tiling: self.tilings[index],
                }
                .launch(gpu)?,
                None => self.classify(gpu, index, layer.outputs(), pass)?,
            }
        }
        Ok(())
    }

    fn classify(&self, gpu: &Gpu, top: usize, classes: usize, pass: Pass) -> Result<()> {
        let (input, weights, bias, logits) =
            (&self.input(top, pass)?, &self.weight(top)?, &self.bias(top)?, &self.logits(pass.rows)?);
        let (labels, outcomes) = (pass.batches * pass.rows, self.models() * pass.rows * 4);
        let loss = Loss {
            labels: &self.labels.slice(pass.index * labels, labels)?,
            classes,
            class_weights: self.class_weights.as_ref(),
            scale: self.gradient_scale,
            outcomes: &self.outcomes.slice(pass.index * outcomes, outcomes)?,
            delta: &self.delta(top, pass)?,
        };
        if self.has_fused_head {
            let delta = self.delta(top - 1, pass)?;
            let below = self.derivatives(pass.slot, input, &delta);
            return Head { below, weights, bias, loss, logits, tiling: self.head_tiling }.launch(gpu);
        }
        let product =
            Product { lhs: input, rhs: weights, form: Form::RightTransposed, tiling: self.tilings[top] };
        product.store(gpu, Some(bias), logits)?;
        loss.launch(gpu, logits, self.slot(pass.slot))
    }

    /// The deltas that `forward` did not leave.
    pub fn backward(&self, gpu: &Gpu, pass: Pass) -> Result<()> {
        for index in (1..self.layout.places.len() - usize::from(self.has_fused_head)).rev() {
            let (output, delta) = (&self.input(index, pass)?, &self.delta(index - 1, pass)?);
            let (below, tiling) = (self.derivatives(pass.slot, output, delta), self.tilings[index - 1]);
            Backward { delta: &self.delta(index, pass)?, weights: &self.weight(index)?, below, tiling }
                .launch(gpu)?;
        }
        Ok(())
    }

    /// After `backward`: on through the convolutions, if there are any, whose gradients it adds up.
    pub fn backward_through_convolutions(&self, gpu: &Gpu, pass: Pass, to: Accumulated) -> Result<()> {
        let Some(features) = self.convolutions.output() else { return Ok(()) };
        let (output, without_dropout) = (&self.input(0, pass)?, self.scoring_slot());
        let delta = &features.delta.matrix(0, pass.rows, output.cols())?;
        let (below, tiling) = (self.derivatives(without_dropout, output, delta), self.features_tiling);
        Backward { delta: &self.delta(0, pass)?, weights: &self.weight(0)?, below, tiling }.launch(gpu)?;
        self.convolutions.backward(gpu, &self.images(pass)?, pass.rows, self.slot(without_dropout), to)
    }

    /// What a gradient meets on its way back into a layer.
    fn derivatives<'a>(&'a self, slot: usize, output: &'a Matrix, delta: &'a Matrix) -> Slopes<'a> {
        let activation = in_kernels(self.layout.network.activation().unwrap_or_default());
        Slopes { activation, step: self.slot(slot), output, delta }
    }

    fn images_start(&self, pass: Pass) -> usize {
        pass.index * pass.batches * pass.rows * padded(self.layout.network.pixels())
    }

    fn images(&self, pass: Pass) -> Result<Buffer> {
        self.activations.slice(self.images_start(pass), pass.rows * padded(self.layout.network.pixels()))
    }

    /// How far the first dense layer's input has moved for a pass: with its batch, unless convolutions read that.
    pub fn batch_start(&self, pass: Pass) -> usize {
        if self.layout.stages.is_empty() { self.images_start(pass) } else { 0 }
    }

    fn input(&self, layer: usize, pass: Pass) -> Result<Matrix> {
        let places = &self.layout.places[layer];
        let (start, count) =
            if layer == 0 { (self.batch_start(pass), pass.batches) } else { (0, self.models()) };
        stack(&self.activations, places.input + start, [count, pass.rows, places.inputs])
    }

    fn delta(&self, layer: usize, pass: Pass) -> Result<Matrix> {
        let places = &self.layout.places[layer];
        stack(&self.deltas, places.delta, [self.models(), pass.rows, places.outputs])
    }

    fn weight(&self, layer: usize) -> Result<Matrix> {
        let places = &self.layout.places[layer];
        self.operands.stack(
            places.weights,
            [self.models(), places.outputs, places.inputs],
            self.layout.parameters,
        )
    }

    fn bias(&self, layer: usize) -> Result<Buffer> {
        let places = &self.layout.places[layer];
        self.weights.slice(places.bias, (self.models() - 1) * self.layout.parameters + places.outputs)
    }
}

/// With no gaps.
fn stack(buffer: &Buffer, start: usize, shape @ [_, rows, cols]: [usize; 3]) -> Result<Matrix> {
    buffer.stack(start, shape, rows * cols)
}
