//! A network's buffers on the device, and the launches that carry a batch up and back down.

use cubecl::Runtime;
use mnist_gpu_kernels::batch::{Recipe, Samples, Window, gather};
use mnist_gpu_kernels::layer::{Backward, Dropout, Forward, Head, Slopes};
use mnist_gpu_kernels::matmul::{Form, Product, Tiling};
use mnist_gpu_kernels::optimizer::Cue;
use mnist_gpu_kernels::softmax::Loss;
use mnist_gpu_kernels::{Buffer, Element, Gpu, Matrix, Result, activation, padded};

use super::layout::Layout;
use crate::config::Activation;

/// f16 loses precision below 6e-5, so its gradients are scaled up on their way down the network.
const F16_GRADIENT_SCALE: f32 = 256.0;

#[derive(Clone)]
pub struct Network {
    pub layout: Layout,
    /// The master weights, and the copy that products read.
    pub weights: Buffer,
    pub operands: Buffer,
    pub activations: Buffer,
    pub deltas: Buffer,
    /// A label and an outcome for each row of prepared inputs.
    pub labels: Buffer,
    pub outcomes: Buffer,
    /// A cue for each prepared step.
    pub cues: Buffer,
    logits: Buffer,
    activation: activation::Activation,
    /// For each layer, the tiling of products as wide as its output. Scoring uses the same ones
    /// as training, so that it compiles nothing new.
    tilings: Vec<Tiling>,
    /// Rows for each cube of the head, shared with scoring for the same reason.
    head_rows: usize,
    has_fused_head: bool,
}

/// One batch's trip through the network.
#[derive(Clone, Copy, Default)]
pub struct Pass {
    /// Its rows among the prepared inputs.
    pub first_row: usize,
    pub rows: usize,
    /// Its step among the prepared steps, and the samples of that step's earlier micro-batches.
    pub slot: usize,
    pub samples_before: usize,
    pub dropout: f32,
    pub smoothing: f32,
}

impl Network {
    /// The weights are left for the caller to write. Tiles are chosen for batches of `tuned_rows`.
    pub fn new<R: Runtime>(
        gpu: &Gpu<R>,
        element: Element,
        layout: Layout,
        activation: Activation,
        tuned_rows: usize,
        slots: usize,
    ) -> Result<Self> {
        Ok(Self {
            weights: gpu.empty(Element::F32, layout.parameters)?,
            operands: gpu.empty(element, layout.parameters)?,
            activations: gpu.empty(element, layout.activations)?,
            deltas: gpu.empty(element, layout.deltas)?,
            labels: gpu.empty(Element::U32, layout.input_rows)?,
            outcomes: gpu.empty(Element::F32, layout.input_rows * 4)?,
            cues: gpu.upload_words(&vec![0; slots * Cue::WORDS])?,
            logits: gpu.empty(Element::F32, layout.rows * padded(layout.classes()))?,
            activation: match activation {
                Activation::Relu => activation::Activation::Relu,
                Activation::Gelu => activation::Activation::Gelu,
                Activation::Tanh => activation::Activation::Tanh,
            },
            tilings: layout
                .layers
                .iter()
                .map(|layer| Tiling::choose(&gpu.can, element, tuned_rows, layer.outputs))
                .collect(),
            head_rows: Head::rows_a_cube(&gpu.can, tuned_rows),
            has_fused_head: layout.layers.len() > 1 && Head::suits(&gpu.can, layout.classes()),
            layout,
        })
    }

    pub fn load<R: Runtime>(&self, gpu: &Gpu<R>, flat: &[f32]) -> Result<()> {
        gpu.overwrite(&self.weights, flat)?;
        gpu.overwrite(&self.operands, flat)
    }

    pub fn gradient_scale(&self) -> f32 {
        if self.deltas.element() == Element::F16 { F16_GRADIENT_SCALE } else { 1.0 }
    }

    /// Fills the first `rows` rows of prepared inputs.
    pub fn prepare<R: Runtime>(
        &self,
        gpu: &Gpu<R>,
        samples: &Samples,
        recipe: &Recipe,
        window: Window,
        rows: usize,
    ) -> Result<()> {
        gather(gpu, samples, recipe, window, &self.input(0, Pass { rows, ..Pass::default() })?, &self.labels)
    }

    /// Runs all of `samples` forward, as many at a time as fit, and calls `done` with each lot's
    /// number and its count of samples.
    pub fn score<R: Runtime>(
        &self,
        gpu: &Gpu<R>,
        samples: &Samples,
        recipe: &Recipe,
        mut done: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<()> {
        for (lot, first) in (0..samples.len()).step_by(self.layout.rows).enumerate() {
            let count = self.layout.rows.min(samples.len() - first);
            let rows = padded(count);
            self.prepare(gpu, samples, recipe, Window { first, batch: rows, batch_rows: rows }, rows)?;
            self.forward(gpu, Pass { rows, ..Pass::default() })?;
            done(lot, count)?;
        }
        Ok(())
    }

    /// The logits of the last pass.
    pub fn logits(&self, rows: usize) -> Result<Matrix> {
        self.logits.matrix(0, rows, padded(self.layout.classes()))
    }

    /// Up to the loss. That leaves the top layer's delta, and with a fused head the next one's too.
    pub fn forward<R: Runtime>(&self, gpu: &Gpu<R>, pass: Pass) -> Result<()> {
        let top = self.layout.layers.len() - 1;
        for layer in 0..top {
            Forward {
                input: &self.input(layer, pass)?,
                weights: &self.weight(layer)?,
                bias: &self.bias(layer)?,
                activation: self.activation,
                dropout: Dropout {
                    rate: pass.dropout,
                    cues: &self.cues,
                    slot: pass.slot,
                    layer,
                    first_row: pass.samples_before,
                },
                output: &self.input(layer + 1, pass)?,
                delta: &self.delta(layer, pass)?,
                tiling: self.tilings[layer],
            }
            .launch(gpu)?;
        }
        let (input, weights, bias, logits) =
            (&self.input(top, pass)?, &self.weight(top)?, &self.bias(top)?, &self.logits(pass.rows)?);
        let loss = Loss {
            labels: &self.labels.slice(pass.first_row, pass.rows)?,
            classes: self.layout.classes(),
            smoothing: pass.smoothing,
            scale: self.gradient_scale(),
            outcomes: &self.outcomes.slice(pass.first_row * 4, pass.rows * 4)?,
            delta: &self.delta(top, pass)?,
        };
        if self.has_fused_head {
            let below = Slopes {
                activation: self.activation,
                dropout_rate: pass.dropout,
                output: input,
                delta: &self.delta(top - 1, pass)?,
            };
            return Head { below, weights, bias, loss, logits, rows_a_cube: self.head_rows }.launch(gpu);
        }
        Product { lhs: input, rhs: weights, form: Form::RightTransposed, tiling: self.tilings[top] }.store(
            gpu,
            Some(bias),
            logits,
        )?;
        loss.launch(gpu, logits)
    }

    /// The deltas that `forward` did not leave.
    pub fn backward<R: Runtime>(&self, gpu: &Gpu<R>, pass: Pass) -> Result<()> {
        for layer in (1..self.layout.layers.len() - usize::from(self.has_fused_head)).rev() {
            let (output, delta) = (&self.input(layer, pass)?, &self.delta(layer - 1, pass)?);
            let below = Slopes { activation: self.activation, dropout_rate: pass.dropout, output, delta };
            Backward {
                delta: &self.delta(layer, pass)?,
                weights: &self.weight(layer)?,
                below,
                tiling: self.tilings[layer - 1],
            }
            .launch(gpu)?;
        }
        Ok(())
    }

    fn input(&self, layer: usize, pass: Pass) -> Result<Matrix> {
        let places = &self.layout.layers[layer];
        let first_row = if layer == 0 { pass.first_row } else { 0 };
        self.activations.matrix(places.input + first_row * places.inputs, pass.rows, places.inputs)
    }

    fn delta(&self, layer: usize, pass: Pass) -> Result<Matrix> {
        let places = &self.layout.layers[layer];
        self.deltas.matrix(places.delta, pass.rows, places.outputs)
    }

    fn weight(&self, layer: usize) -> Result<Matrix> {
        let places = &self.layout.layers[layer];
        self.operands.matrix(places.weights, places.outputs, places.inputs)
    }

    fn bias(&self, layer: usize) -> Result<Buffer> {
        let places = &self.layout.layers[layer];
        self.weights.slice(places.bias, places.outputs)
    }
}
