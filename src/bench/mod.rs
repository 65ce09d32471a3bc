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
use serde::Serialize;

use timing::{Spread, time, wake};

use crate::device::{Device, needs_gpu};
use crate::report::Document;
use crate::{Error, Result};

/// What a measurement found: for programs, and for people.
pub struct Findings {
    pub rows: Vec<serde_json::Value>,
    pub document: Document,
    /// The rows whose results were wrong.
    pub failures: Vec<String>,
}

impl Findings {
    /// An error if any result was wrong.
    pub fn verdict(&self) -> Result<()> {
        if self.failures.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("results disagree with the reference: {}", self.failures.join(", ")))
            .fix("Do not trust those on this device. A newer driver may help."))
    }
}

/// Says what is being measured now.
pub type Notify<'a> = &'a dyn Fn(&str);

pub fn to_rows(rows: &[impl Serialize]) -> Result<Vec<serde_json::Value>> {
    rows.iter().map(|row| serde_json::to_value(row).map_err(Error::new)).collect()
}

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
