//! Faults that a driver reports out of band, such as a lost device.
//!
//! CubeCL never learns of them: it would go on waiting, or hand back a buffer that nothing wrote.
//! So every wait for a device goes through its [`Health`].

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use cubecl::future::channel::{Receiver, Sender, bounded};
use futures_lite::future::{block_on, or};

use crate::error::{KernelError, Result};

/// A device's first fault, from which it does not recover. Clones share it.
#[derive(Clone)]
pub struct Health {
    fault: Arc<OnceLock<String>>,
    /// Nothing is sent. Closing the channel wakes all who wait.
    alarm: (Sender<()>, Receiver<()>),
}

impl Default for Health {
    fn default() -> Self {
        Self { fault: Arc::default(), alarm: bounded(1) }
    }
}

impl Health {
    /// Fails every wait, now and from now on.
    pub fn report(&self, fault: impl Display) {
        self.fault.get_or_init(|| fault.to_string());
        self.alarm.0.close();
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.get().map(String::as_str)
    }

    /// Starts some work on the device, and waits until it ends or a fault is reported.
    pub fn wait<T, E: Display, F>(&self, start: impl FnOnce() -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, E>>,
    {
        let alarm = async { self.alarm.1.recv().await.ok().and(None) };
        let work = async { Some(start().await) };
        // CubeCL unwraps many of the driver's errors.
        let outcome = catch_unwind(AssertUnwindSafe(|| block_on(or(alarm, work))));
        match (outcome, self.fault()) {
            (Ok(Some(result)), None) => result.map_err(KernelError::device),
            (_, fault) => Err(KernelError::device(fault.unwrap_or("CubeCL panicked while waiting for it"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[test]
    fn a_fault_ends_a_wait_that_would_never_end() {
        let health = Health::default();
        let waited = health.wait(|| {
            let driver = health.clone();
            std::thread::spawn(move || driver.report("lost"));
            pending::<std::result::Result<(), String>>()
        });
        assert!(matches!(waited, Err(KernelError::Device(fault)) if fault == "lost"));
    }

    #[test]
    fn results_after_a_fault_are_not_trusted() {
        let health = Health::default();
        assert_eq!(health.wait(|| ready(Ok::<_, String>(7))).unwrap(), 7);
        let spoiled = health.wait(|| {
            health.report("first");
            health.report("second");
            ready(Ok::<_, String>(7))
        });
        assert!(matches!(spoiled, Err(KernelError::Device(fault)) if fault == "first"));
    }
}
