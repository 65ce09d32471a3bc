//! A tensor within a padded buffer.

use burn::tensor::Tensor;
use mnist_gpu_kernels::Buffer;

use crate::Result;
use crate::device::{Accelerator, BurnRuntime, tensor_over};

/// Its axes are in PyTorch's order: outputs, channels, and the pixels or taps of a channel.
pub struct Strided {
    pub start: usize,
    pub shape: [usize; 3],
    pub strides: [usize; 3],
}

impl Strided {
    pub fn row(start: usize, len: usize) -> Self {
        Self { start, shape: [1, 1, len], strides: [len, len, 1] }
    }

    /// Where each run along the last axis begins.
    fn runs(&self) -> impl Iterator<Item = usize> {
        let ([outputs, channels, _], [down, across, _]) = (self.shape, self.strides);
        (0..outputs * channels).map(move |run| self.start + run / channels * down + run % channels * across)
    }

    pub fn write(&self, values: &[f32], flat: &mut [f32]) {
        for (first, run) in self.runs().zip(values.chunks(self.shape[2])) {
            flat[first..].iter_mut().step_by(self.strides[2]).zip(run).for_each(|(to, value)| *to = *value);
        }
    }

    pub fn read(&self, flat: &[f32]) -> Vec<f32> {
        let (mut values, len, step) =
            (Vec::with_capacity(self.shape.iter().product()), self.shape[2], self.strides[2]);
        self.runs().for_each(|first| values.extend((0..len).map(|nth| flat[first + nth * step])));
        values
    }

    /// With a row for each output.
    pub fn view<R: BurnRuntime>(&self, on: &Accelerator<R>, flat: &Buffer) -> Result<Tensor<2>> {
        let Self { start, shape, strides } = *self;
        let last: usize = shape.iter().zip(strides).map(|(side, stride)| (side - 1) * stride).sum();
        // A norm's second row may begin where wgpu cannot bind a buffer, so it is cut out of a larger view.
        let skipped = start % 64;
        let memory = flat.slice(start - skipped, (skipped + last + 1).next_multiple_of(8))?;
        if skipped > 0 {
            let len = skipped + shape[2];
            return Ok(R::floats(tensor_over(on, &memory, &[1, len], &[len, 1])).narrow(1, skipped, shape[2]));
        }
        Ok(match shape {
            [outputs, 1, len] => {
                R::floats(tensor_over(on, &memory, &[outputs, len], &[strides[0], strides[2]]))
            }
            _ => R::floats::<3>(tensor_over(on, &memory, &shape, &strides)).flatten(1, 2),
        })
    }
}
