//! Measurements: each is checked against a reference before it is timed.

pub mod agreement;
pub mod atomic;
mod build;
pub mod compare;
pub mod matmul;
pub mod reduce;
mod rows;
pub mod source;
pub mod step;
mod timing;

use mnist_gpu_kernels::random::host as random;

use timing::{Spread, time, wake};

use crate::device::needs_gpu;
use crate::document::{Findings, Notify};

/// Random numbers from `low` to 1.
fn random_values(key: u32, count: usize, low: f64) -> Vec<f32> {
    (0..count as u32).map(|counter| (low + (1.0 - low) * random::uniform(key, counter)) as f32).collect()
}
