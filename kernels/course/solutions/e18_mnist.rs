//! The solution to exercise 18.

use cubecl::prelude::*;
use mnist_gpu_course::args;
use mnist_gpu_course::training::{BATCH, CLASSES, HIDDEN, Network, PIXELS};

use super::e05_two_dimensions::launch as bias_and_relu;
use super::e13_tiled_matmul::launch as matmul;
use super::e14_softmax::launch as softmax;
use super::e15_weight_gradient::launch as weight_gradient;
use super::e16_input_gradient::launch as input_gradient;
use super::e17_sgd_step::launch as sgd_step;

/// From `images` and `labels` to `logits`, `losses` and `logit_deltas`.
pub fn forward<R: Runtime>(client: &ComputeClient<R>, net: &Network) {
    matmul(client, args([&net.images, &net.w1.values, &net.sums]), [BATCH, HIDDEN, PIXELS]);
    bias_and_relu(client, args([&net.sums, &net.b1.values, &net.hidden]), [BATCH, HIDDEN]);
    matmul(client, args([&net.hidden, &net.w2.values, &net.logits]), [BATCH, CLASSES, HIDDEN]);
    softmax(client, args([&net.logits, &net.labels, &net.losses, &net.logit_deltas]), [BATCH, CLASSES]);
}

/// From `logit_deltas` to new values of `w1`, `b1` and `w2`.
pub fn backward<R: Runtime>(client: &ComputeClient<R>, net: &Network) {
    let Network { hidden, hidden_deltas, logit_deltas, w1, b1, w2, .. } = net;
    input_gradient(client, args([hidden, &w2.values, logit_deltas, hidden_deltas]), [BATCH, HIDDEN, CLASSES]);
    weight_gradient(client, args([hidden, logit_deltas, &w2.gradient]), [BATCH, HIDDEN, CLASSES]);
    weight_gradient(client, args([&net.images, hidden_deltas, &w1.gradient]), [BATCH, PIXELS, HIDDEN]);
    weight_gradient(client, args([&net.ones, hidden_deltas, &b1.gradient]), [BATCH, 1, HIDDEN]);
    for parameters in [w1, b1, w2] {
        sgd_step(
            client,
            args([&net.rate, &parameters.values, &parameters.gradient]),
            [parameters.values.len()],
        );
    }
}
