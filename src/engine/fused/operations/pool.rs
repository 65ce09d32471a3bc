//! The pools that are not fused into the layer before them.

use mnist_gpu_kernels::conv::{Accumulated, AveragePool, Features, Pool};
use mnist_gpu_kernels::{Gpu, Result};

use super::interface::{Operation, Pass, Wiring};

pub struct MaxPool {
    pool: Pool,
    input: Features,
    output: Features,
}

impl MaxPool {
    pub fn new(wiring: Wiring, pool: Pool) -> Result<Self> {
        Ok(Self { pool, input: wiring.input()?, output: wiring.output })
    }
}

impl Operation for MaxPool {
    fn forward(&self, gpu: &Gpu, pass: &Pass) -> Result<()> {
        self.pool.forward(gpu, pass.batch.all_samples(), &self.input, &self.output)
    }

    fn backward(&self, gpu: &Gpu, pass: &Pass, _: Accumulated) -> Result<()> {
        self.pool.backward(gpu, pass.batch.all_samples(), &self.output, &self.input.delta)
    }
}

pub struct AvgPool {
    pool: AveragePool,
    input: Features,
    output: Features,
}

impl AvgPool {
    pub fn new(wiring: Wiring, pool: AveragePool) -> Result<Self> {
        Ok(Self { pool, input: wiring.input()?, output: wiring.output })
    }
}

impl Operation for AvgPool {
    fn forward(&self, gpu: &Gpu, pass: &Pass) -> Result<()> {
        self.pool.forward(gpu, pass.batch.all_samples(), &self.input, &self.output)
    }

    fn backward(&self, gpu: &Gpu, pass: &Pass, _: Accumulated) -> Result<()> {
        self.pool.backward(gpu, pass.batch.all_samples(), &self.input, &self.output)
    }
}
