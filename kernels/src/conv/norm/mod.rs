//! Batch normalisation (Ioffe and Szegedy, 2015, <https://arxiv.org/abs/1502.03167>), as PyTorch has it.
//!
//! Each channel is normalised by its mean and variance over all pixels of the batch, and there is no barrier
//! across cubes. So each direction takes three launches:
//!
//! | kernel | forward | backward |
//! | --- | --- | --- |
//! | `sums.rs`: each slice of the batch | Σx and Σx² | Σδ and Σδ·x̂ |
//! | `statistics.rs`: the slices together, in order | the mean and variance, and their running averages | the gradients of γ and β |
//! | `apply.rs`: each pixel | pool(dropout(activation(γ·x̂ + β))) | γ/σ · (δ − mean δ − x̂ · mean δ·x̂) |
//!
//! A dense layer's output is a map of one pixel. Rows without a label are padding, and count for nothing.

mod apply;
mod shape;
mod statistics;
mod sums;

pub use shape::{BatchNorm, NormBuffers};

use super::accumulated::Accumulated;
use super::batch::Batch;
use crate::error::Result;
use crate::layer::Dropout;
use crate::{Buffer, Gpu};

impl BatchNorm {
    /// With `labels` it trains: it takes the batch's statistics, and updates the running ones. Without, it
    /// takes the running ones.
    pub fn forward(
        &self,
        gpu: &Gpu,
        batch: Batch,
        buffers: &NormBuffers,
        labels: Option<&Buffer>,
        dropout: Dropout,
    ) -> Result<()> {
        self.check(gpu, batch, buffers, labels)?;
        if let Some(labels) = labels {
            sums::launch(gpu, *self, batch, buffers, labels, false)?;
        }
        statistics::forward(gpu, *self, batch, buffers, labels)?;
        apply::forward(gpu, *self, batch, buffers, dropout)
    }

    /// From the delta of the output to that of the input. It adds the gradients of γ and β to the first copy.
    pub fn backward(
        &self,
        gpu: &Gpu,
        batch: Batch,
        buffers: &NormBuffers,
        labels: &Buffer,
        to: Accumulated,
    ) -> Result<()> {
        self.check(gpu, batch, buffers, Some(labels))?;
        sums::launch(gpu, *self, batch, buffers, labels, true)?;
        statistics::backward(gpu, *self, batch, buffers, labels, to)?;
        apply::backward(gpu, *self, batch, buffers, labels)
    }
}
