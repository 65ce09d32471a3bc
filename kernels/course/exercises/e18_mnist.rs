//! Exercise 18: MNIST on your own kernels. Launch them in the right order, and reach 95% on the test set.
//!
//! ```text
//!     images ──w1──► sums ──b1, ReLU──► hidden ──w2──► logits ──softmax──► losses
//!        │                                │                        │
//!        ▼                                ▼                        ▼
//!     gradients ◄──── hidden_deltas ◄──────────────────────── logit_deltas
//!     of w1, b1                        gradient of w2
//! ```
//!
//! kernels/course/src/training.rs has the buffers with their shapes, and the loop that calls these two functions
//! for each batch. Each `launch` takes its buffers and its sizes in the order of its own file. Launches run one
//! after another, so each sees the results of those before it.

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
    // Your code goes here.
}

/// From `logit_deltas` to new values of `w1`, `b1` and `w2`.
pub fn backward<R: Runtime>(client: &ComputeClient<R>, net: &Network) {
    // Your code goes here.
}

// Hint: `forward` needs three more launches. `backward` needs one `input_gradient`, three of `weight_gradient`,
// and last three of `sgd_step`. For the gradient of `b1`, give `net.ones` as `x`, with 1 input.
