//! What an operation is given, when it is built and when it is launched.

use mnist_gpu_kernels::conv::{Accumulated, Batch, Features};
use mnist_gpu_kernels::layer::Dropout;
use mnist_gpu_kernels::step::Slot;
use mnist_gpu_kernels::{Buffer, Gpu, KernelError, Result};

use crate::engine::fused::layout::{Layout, Placed};
use crate::engine::fused::lowering::Node;

pub trait Operation: Send + Sync {
    fn forward(&self, gpu: &Gpu, pass: &Pass) -> Result<()>;

    /// From the delta of its output to that of its input. A convolution or a norm also adds its gradients to
    /// `to`, whose `start` is for it to set. Those of all dense layers are summed afterwards, in one launch.
    fn backward(&self, gpu: &Gpu, pass: &Pass, to: Accumulated) -> Result<()>;
}

/// The buffers that all operations have a part of.
pub struct Shared {
    /// The master weights, and the copy that products read.
    pub weights: Buffer,
    pub operands: Buffer,
    pub activations: Buffer,
    pub deltas: Buffer,
    pub logits: Buffer,
    /// Tiles are chosen for so many models and rows. Scoring uses the same ones as training, so that it
    /// compiles nothing new.
    pub tuned_models: usize,
    pub tuned_rows: usize,
}

pub struct Wiring<'a> {
    pub gpu: &'a Gpu,
    pub layout: &'a Layout,
    pub shared: &'a Shared,
    pub placed: &'a Placed,
    /// The operation before it and that one's output, unless it reads the images.
    pub below: Option<(Node, Features)>,
    pub output: Features,
}

impl Wiring<'_> {
    /// The part of a buffer of parameters from the first model's element `start` on.
    pub fn from(&self, all: &Buffer, start: usize) -> Result<Buffer> {
        all.slice(start, all.len() - start)
    }

    /// Where its gradients lie among those that [`Operation::backward`] is given.
    pub fn gradients_start(&self) -> usize {
        self.placed.parameters - self.layout.dense_parameters
    }

    pub fn input(&self) -> Result<Features> {
        self.below.clone().map(|(_, input)| input).ok_or(KernelError::Unsupported("such a first layer"))
    }
}

/// One batch's trip through the network.
pub struct Pass<'a> {
    pub batch: Batch,
    pub images: Buffer,
    pub labels: Buffer,
    /// It gets the loss of each row.
    pub outcomes: Buffer,
    pub class_weights: Option<&'a Buffer>,
    pub gradient_scale: f32,
    pub is_training: bool,
    /// The parameters of its step, and others that have no dropout.
    pub step: Slot<'a>,
    pub step_without_dropout: Slot<'a>,
    /// The samples of its step's earlier micro-batches.
    pub samples_before: usize,
}

impl Pass<'_> {
    /// The dropout that follows an operation.
    pub fn dropout(&self, node: &Node) -> Dropout<'_> {
        let step = if node.dropout_number.is_some() { self.step } else { self.step_without_dropout };
        Dropout { step, layer: node.dropout_number.unwrap_or(0), first_row: self.samples_before }
    }
}
