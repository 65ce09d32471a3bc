//! Measurements: each is checked against a reference before it is timed.

pub mod agreement;
pub mod atomic;
mod build;
pub mod compare;
pub mod matmul;
pub mod reduce;
pub mod source;
pub mod step;
mod timing;

use mnist_gpu_kernels::random::host as random;

use timing::{Spread, time, wake};

use crate::device::{Device, needs_gpu};
use crate::document::{Findings, Notify, to_rows};

/// Random numbers from `low` to 1.
fn random_values(key: u32, count: usize, low: f64) -> Vec<f32> {
    (0..count as u32).map(|counter| (low + (1.0 - low) * random::uniform(key, counter)) as f32).collect()
}

fn title(what: &str, device: &Device) -> String {
    format!("{what} on {} ({})", device.name, device.api)
}

fn verdict(agrees: bool) -> String {
    if agrees { "yes" } else { "NO" }.into()
}
