//! An activation and its derivative, in one pass over a layer's sums.

use std::f32::consts::{FRAC_1_SQRT_2, TAU};

use crate::config::Activation;

/// Replaces each sum by its activation, and stores the derivative at that point.
pub fn activate(kind: Activation, sums: &mut [f32], derivatives: &mut [f32]) {
    // Each arm gets a loop of its own, which the compiler can vectorise.
    match kind {
        // Unlike `max`, the product keeps a NaN, so that divergence shows in the loss.
        Activation::Relu => apply(sums, derivatives, |x| {
            let derivative = f32::from(x > 0.0);
            (x * derivative, derivative)
        }),
        Activation::Gelu => apply(sums, derivatives, |x| {
            let cdf = 0.5 + 0.5 * libm::erff(x * FRAC_1_SQRT_2);
            (x * cdf, cdf + x * (-0.5 * x * x).exp() / TAU.sqrt())
        }),
        Activation::Tanh => apply(sums, derivatives, |x| {
            let y = x.tanh();
            (y, 1.0 - y * y)
        }),
        Activation::Sigmoid => apply(sums, derivatives, |x| {
            let y = 1.0 / (1.0 + (-x).exp());
            (y, y * (1.0 - y))
        }),
    }
}

fn apply(sums: &mut [f32], derivatives: &mut [f32], value_and_derivative: impl Fn(f32) -> (f32, f32)) {
    for (sum, derivative) in sums.iter_mut().zip(derivatives) {
        (*sum, *derivative) = value_and_derivative(*sum);
    }
}
