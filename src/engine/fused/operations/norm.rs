//! A batch norm, with its activation, its dropout and the maximum that follows it.

use mnist_gpu_kernels::conv::{Accumulated, Batch, BatchNorm, NormBuffers};
use mnist_gpu_kernels::{Element, Gpu, Result};

use super::interface::{Operation, Pass, Wiring};
use crate::engine::fused::lowering::Node;

pub struct Normalise {
    node: Node,
    norm: BatchNorm,
    buffers: NormBuffers,
    gradients_start: usize,
}

impl Normalise {
    pub fn new(wiring: Wiring, norm: BatchNorm) -> Result<Self> {
        let Wiring { gpu, layout, shared, placed, .. } = wiring;
        let largest = Batch {
            samples: layout.rows,
            group: layout.group,
            stride: layout.parameters,
            tuned_models: shared.tuned_models,
        };
        let buffers = NormBuffers {
            input: wiring.input()?,
            output: wiring.output.clone(),
            parameters: wiring.from(&shared.weights, placed.parameters)?,
            running: wiring.from(&shared.weights, placed.statistics)?,
            scratch: gpu.empty(Element::F32, norm.scratch_len(gpu, largest))?,
        };
        Ok(Self { node: placed.node, norm, buffers, gradients_start: wiring.gradients_start() })
    }
}

impl Operation for Normalise {
    fn forward(&self, gpu: &Gpu, pass: &Pass) -> Result<()> {
        let labels = pass.is_training.then_some(&pass.labels);
        self.norm.forward(gpu, pass.batch, &self.buffers, labels, pass.dropout(&self.node))
    }

    fn backward(&self, gpu: &Gpu, pass: &Pass, to: Accumulated) -> Result<()> {
        let to = Accumulated { start: self.gradients_start, ..to };
        self.norm.backward(gpu, pass.batch, &self.buffers, &pass.labels, to)
    }
}
