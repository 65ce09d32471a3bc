//! Why a launcher refused to launch.

use std::fmt::Debug;

/// The result of a launcher.
pub type Result<T> = std::result::Result<T, KernelError>;

/// A launch that the device cannot run, or whose arguments do not fit together.
#[derive(Debug, thiserror::Error)]
pub enum KernelError {
    #[error("{what}: expected {expected}, got {actual}")]
    Mismatch { what: &'static str, expected: String, actual: String },
    #[error("this device has no {0}")]
    Unsupported(&'static str),
    #[error("a buffer of {} MiB is needed, and the device's limit is {} MiB", bytes >> 20, limit >> 20)]
    TooLarge { bytes: u64, limit: u64 },
    #[error("the device failed: {0}")]
    Device(String),
}

impl KernelError {
    pub fn device(cause: impl std::fmt::Display) -> Self {
        Self::Device(cause.to_string())
    }
}

pub(crate) fn expect_eq<T: PartialEq + Debug>(what: &'static str, expected: T, actual: T) -> Result<()> {
    expect(expected == actual, what, || format!("{expected:?}"), &actual)
}

pub(crate) fn expect_at_least(what: &'static str, least: usize, actual: usize) -> Result<()> {
    expect(actual >= least, what, || format!("at least {least}"), &actual)
}

pub(crate) fn expect_at_most(what: &'static str, most: usize, actual: usize) -> Result<()> {
    expect(actual <= most, what, || format!("at most {most}"), &actual)
}

pub(crate) fn expect_multiple(what: &'static str, factor: usize, actual: usize) -> Result<()> {
    expect(actual.is_multiple_of(factor), what, || format!("a multiple of {factor}"), &actual)
}

fn expect(
    holds: bool,
    what: &'static str,
    expected: impl FnOnce() -> String,
    actual: &dyn Debug,
) -> Result<()> {
    if holds {
        return Ok(());
    }
    Err(KernelError::Mismatch { what, expected: expected(), actual: format!("{actual:?}") })
}
