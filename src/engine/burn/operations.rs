//! The operations that the two engines differ in, and scoring with them.

use burn::tensor::{Int, Tensor, activation, module};
use mnist_gpu_kernels::Element;
use rayon::prelude::*;

use super::feed::Feed;
use crate::config::{Engine as Kind, Precision};
use crate::data::Normalisation;
use crate::device::{Device, Mode};
use crate::engine::scoring_rows;
use crate::engine::sets::plain;
use crate::network::{Matrices, Network, Pass};
use crate::{Error, Result, ops};

/// Samples that one thread of the CPU scores at once.
const CPU_SCORING_ROWS: usize = 320;

#[derive(Clone, Copy)]
pub struct Operations(pub Mode);

impl Pass for Operations {
    type Error = Error;

    fn linear(&self, input: Tensor<2>, weight: Tensor<2>, bias: Option<Tensor<1>>) -> Result<Tensor<2>> {
        let precision = match self.0 {
            Mode { engine: Kind::Stock, .. } => return Ok(module::linear(input, weight, bias)),
            Mode { element: Element::F32, .. } => Precision::F32,
            Mode { .. } => Precision::Mixed,
        };
        let bias = bias.unwrap_or_else(|| Tensor::zeros([weight.dims()[1]], &weight.device()));
        ops::linear(input, weight, bias, precision)
    }
}

impl Operations {
    /// The mean loss. `class_weights` need only show in its gradient.
    pub fn loss(
        self,
        logits: Tensor<2>,
        labels: Tensor<1, Int>,
        smoothing: f32,
        class_weights: Option<&Tensor<1>>,
    ) -> Result<Tensor<1>> {
        let weights = class_weights
            .map(|all| Tensor::<2>::from_inner(all.clone().select(0, labels.clone()).unsqueeze_dim(1)));
        if self.0.engine != Kind::Stock {
            // Our operation takes no weights. This adds zero to the logits, and weighs their gradient.
            let fixed = || logits.clone().detach();
            let weighed = weights.map(|weights| fixed() + (logits.clone() - fixed()) * weights);
            return ops::cross_entropy(weighed.unwrap_or(logits), labels, smoothing);
        }
        let logs = weights.into_iter().fold(activation::log_softmax(logits, 1), Tensor::mul);
        let plain = logs.clone().gather(1, labels.unsqueeze_dim(1)).mean();
        Ok(if smoothing > 0.0 { plain * (smoothing - 1.0) - logs.mean() * smoothing } else { -plain })
    }

    pub fn logits(
        self,
        device: &Device,
        (network, normalisation): (&Network, Normalisation),
        weights: &Matrices,
        feed: &dyn Feed,
        samples: usize,
    ) -> Result<Vec<f32>> {
        let on_cpu = device.capabilities().is_none();
        let rows = scoring_rows(network, samples).min(if on_cpu { CPU_SCORING_ROWS } else { usize::MAX });
        let score = |batch: usize| {
            let (inputs, _) =
                feed.batch(&plain(normalisation), batch * rows..samples.min((batch + 1) * rows))?;
            let logits = weights.forward(network, inputs, &mut { self })?;
            Ok(device.read([logits])?.concat())
        };
        let batches = 0..samples.div_ceil(rows);
        let logits: Result<Vec<_>> =
            if on_cpu { batches.into_par_iter().map(score).collect() } else { batches.map(score).collect() };
        Ok(logits?.concat())
    }
}
