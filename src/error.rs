//! The one error type: what went wrong, and what to do about it.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use mnist_gpu_kernels::KernelError;

/// The result of anything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, worded for the person who ran into it. It displays as the cause, then the fix.
/// Its `Debug` form adds what the driver said, if a device failed.
#[derive(Clone, Debug)]
pub struct Error {
    pub(crate) cause: String,
    pub(crate) fix: Option<String>,
    pub(crate) kind: Kind,
    /// All that a driver or a compiler said, which can run to thousands of lines.
    pub(crate) report: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Failure,
    Usage,
    Diverged,
    Interrupted,
}

impl Error {
    /// For a cause that continues a sentence which this name begins.
    pub(crate) fn about(self, name: impl std::fmt::Display) -> Self {
        Self { cause: format!("{name} {}", self.cause), ..self }
    }

    pub(crate) fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), fix: None, kind: Kind::Failure, report: None }
    }

    pub(crate) fn usage(cause: impl Display) -> Self {
        Self::new(cause).of_kind(Kind::Usage)
    }

    /// Something is wrong with a file: `problem` continues the sentence that its path begins.
    pub(crate) fn file(path: &Path, problem: impl Display) -> Self {
        Self::new(format!("{} {problem}", path.display()))
    }

    pub(crate) fn reading(path: &Path, cause: impl Display) -> Self {
        Self::new(format!("cannot read {}: {cause}", path.display()))
            .fix("Check the path and its permissions.")
    }

    pub(crate) fn writing(path: &Path, cause: impl Display) -> Self {
        Self::new(format!("cannot write {}: {cause}", path.display()))
            .fix("Check the free space and the permissions, or choose another place.")
    }

    /// A device's failure in a few words. CubeCL, wgpu and Burn pass such things on only as text.
    pub(crate) fn device(report: &str) -> Self {
        let lowercase = report.to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
        let error = if mentions(&["out of memory", "out_of_memory", "failed to reserve"]) {
            Self::new("the device ran out of memory")
                .fix("Close other programs that use it, lower --hidden or --batch-size, or choose another --backend.")
        } else if mentions(&["compilation"]) {
            Self::new("a kernel could not be compiled for this device")
                .fix("Update the driver, and for CUDA the toolkit, or choose another --backend.")
        } else if mentions(&["device is lost", "launch_failed", "ecc_uncorrectable", "launch_timeout"]) {
            Self::new("the device was lost").fix("Its driver was reset, or it overheated or was unplugged. Try again, or choose another --backend.")
        } else {
            Self::new("the device failed").fix("Try another --backend.")
        };
        Self { report: Some(report.into()), ..error }
    }

    pub(crate) fn fix(self, fix: impl Display) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }

    pub(crate) fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        self.fix.iter().try_for_each(|fix| write!(f, "\n  {fix}"))
    }
}

impl std::error::Error for Error {}

impl From<KernelError> for Error {
    fn from(error: KernelError) -> Self {
        match error {
            KernelError::TooLarge { .. } => {
                Self::new(format!("the model is too large for the device: {error}"))
                    .fix("Lower --hidden or --batch-size, or choose another --backend.")
            }
            KernelError::Device(report) => Self::device(&report),
            _ => Self::new(error),
        }
    }
}

thread_local! {
    static EXPECTS_PANIC: Cell<bool> = const { Cell::new(false) };
}

/// Runs a library that panics on bad input, and gives its message instead.
pub fn without_panic<T>(work: impl FnOnce() -> T) -> std::result::Result<T, String> {
    let before = EXPECTS_PANIC.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    EXPECTS_PANIC.set(before);
    outcome.map_err(|panic| {
        let literal = panic.downcast_ref::<&str>().map(ToString::to_string);
        literal.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    })
}

/// Whether this thread is within [`without_panic`].
pub fn expects_panic() -> bool {
    EXPECTS_PANIC.get()
}
