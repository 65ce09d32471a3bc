//! Turns Ctrl-C, `kill` and a closed terminal into a request to save and stop.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::train::Watcher;
use crate::{Error, Result};

/// Set by the first signal. A second Ctrl-C ends the process at once.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn listen() -> Result<Self> {
        let raised = Arc::new(AtomicBool::new(false));
        let listening = flag::register_conditional_shutdown(SIGINT, 130, raised.clone()).and_then(|_| {
            let mut signals = [SIGINT, SIGTERM].into_iter().chain(hang_up());
            signals.try_for_each(|signal| flag::register(signal, raised.clone()).map(drop))
        });
        listening
            .map(|()| Self(raised))
            .map_err(|cause| Error::new(format!("cannot listen for Ctrl-C: {cause}")))
    }
}

impl Watcher for Interrupt {
    fn warn(&self, problem: &Error) {
        super::console::Console::warn(problem);
    }

    fn wants_to_stop(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// SIGHUP, unless `nohup` has had it ignored so that the run outlives its terminal.
#[cfg(unix)]
fn hang_up() -> Option<c_int> {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only reads the old.
    let current = unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut current);
        current
    };
    (current.sa_sigaction != libc::SIG_IGN).then_some(libc::SIGHUP)
}

#[cfg(not(unix))]
fn hang_up() -> Option<c_int> {
    None
}
