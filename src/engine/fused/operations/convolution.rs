//! A convolution, with its activation and the maximum that follows it.

use mnist_gpu_kernels::conv::{Accumulated, Convolution, Features, Pool};
use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::{Buffer, Gpu, Result};

use super::interface::{Operation, Pass, Wiring};

pub struct Convolve {
    conv: Convolution,
    /// `None` for the images.
    input: Option<Features>,
    output: Features,
    /// The delta of its sums, before they were pooled.
    delta: Buffer,
    weights: Buffer,
    operands: Buffer,
    gradients_start: usize,
    /// For the forward pass, the backward pass and the gradients.
    tilings: [Tiling; 3],
}

impl Convolve {
    pub fn new(wiring: Wiring, conv: Convolution) -> Result<Self> {
        let Wiring { gpu, layout, shared, placed, .. } = wiring;
        let (element, samples) = (shared.operands.element(), layout.group.models * layout.rows);
        let unpools = conv.pools && !conv.is_first();
        Ok(Self {
            conv,
            input: wiring.input().ok(),
            delta: if unpools {
                gpu.empty(element, samples * conv.sums().pitch)?
            } else {
                wiring.output.delta.clone()
            },
            weights: wiring.from(&shared.weights, placed.parameters)?,
            operands: wiring.from(&shared.operands, placed.parameters)?,
            gradients_start: wiring.gradients_start(),
            tilings: conv.tilings(&gpu.capabilities, element, shared.tuned_models * shared.tuned_rows),
            output: wiring.output,
        })
    }

    fn input<'a>(&'a self, pass: &'a Pass) -> &'a Buffer {
        self.input.as_ref().map_or(&pass.images, |input| &input.values)
    }
}

impl Operation for Convolve {
    fn forward(&self, gpu: &Gpu, pass: &Pass) -> Result<()> {
        self.conv.forward(
            gpu,
            pass.batch,
            self.input(pass),
            [&self.weights, &self.operands],
            &self.output,
            self.tilings[0],
        )
    }

    fn backward(&self, gpu: &Gpu, pass: &Pass, to: Accumulated) -> Result<()> {
        let Self { conv, output, delta, operands, tilings, .. } = self;
        if let Some(input) = &self.input {
            if conv.pools {
                let pool = Pool { input: conv.sums(), output: conv.output };
                pool.backward(gpu, pass.batch.all_samples(), output, delta)?;
            }
            conv.backward(gpu, pass.batch, [delta, operands], input, pass.step_without_dropout, tilings[1])?;
        }
        let to = Accumulated { start: self.gradients_start, ..to };
        conv.gradients(gpu, pass.batch, [self.input(pass), delta], output, to, tilings[2])
    }
}
