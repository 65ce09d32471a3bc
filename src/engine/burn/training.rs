//! What the forward pass does only in training: dropout, and batch norm with the batch's own statistics.

use std::collections::BTreeMap;
use std::ops::Range;

use burn::tensor::Tensor;
use mnist_gpu_kernels::conv::BatchNorm;
use mnist_gpu_kernels::random::host::draw;

use super::feed::Feed;
use super::operations::Operations;
use crate::engine::Plan;
use crate::network::Pass;
use crate::{Error, Result};

pub struct Training<'a> {
    pub operations: Operations,
    pub plan: &'a Plan,
    pub feed: &'a dyn Feed,
    pub step: usize,
    /// The rows of the step's update that are going through.
    pub rows: Range<usize>,
    /// The running statistics that this step has changed so far, by their index among the tensors.
    pub running: &'a mut BTreeMap<usize, Tensor<2>>,
}

impl Pass for Training<'_> {
    type Error = Error;

    fn linear(&self, x: Tensor<2>, weight: Tensor<2>, bias: Option<Tensor<1>>) -> Result<Tensor<2>> {
        self.operations.linear(x, weight, bias)
    }

    fn statistics<const D: usize>(
        &mut self,
        index: usize,
        x: &Tensor<D>,
        running: [Tensor<2>; 2],
    ) -> [Tensor<2>; 2] {
        let channels = x.dims()[1];
        let count = x.dims().iter().product::<usize>() / channels;
        let rows = x.clone().swap_dims(0, 1).reshape([channels, count]);
        let mean = rows.clone().mean_dim(1);
        let variance = (rows - mean.clone()).square().mean_dim(1);
        let [mean, variance] = [mean, variance].map(|column| column.reshape([1, channels]));
        // One value has no variance to estimate.
        if count > 1 {
            let unbiased = variance.clone().inner() * (count as f32 / (count - 1) as f32);
            for ((index, stored), new) in (index..).zip(running).zip([mean.clone().inner(), unbiased]) {
                let old = self.running.remove(&index).unwrap_or(stored.inner());
                self.running.insert(index, old.clone() + (new - old) * BatchNorm::MOMENTUM);
            }
        }
        [mean, variance]
    }

    fn dropout(&self, number: usize, x: Tensor<2>) -> Result<Tensor<2>> {
        let rate = self.plan.config.dropout as f32;
        if rate == 0.0 {
            return Ok(x);
        }
        let key = draw(self.plan.dropout_key(self.step), number as u32);
        let mask = self.feed.mask(key, self.rows.clone(), x.dims()[1], rate)?;
        Ok(x * Tensor::from_inner(mask))
    }
}
