//! Tells other processes how a run with a folder is going.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Watcher;
use crate::checkpoint::History;
use crate::checkpoint::live::{Live, PROGRESS_FILE};
use crate::engine::Plan;
use crate::files::{self, Folder};

/// A run that is over sooner writes nothing.
const INTERVAL: Duration = Duration::from_secs(1);

/// Stands in front of another watcher. Its file lasts as long as it does.
pub struct Publisher<'a> {
    inner: &'a mut dyn Watcher,
    file: PathBuf,
    written: Instant,
}

impl<'a> Publisher<'a> {
    pub fn new(inner: &'a mut dyn Watcher, folder: &Folder) -> Self {
        Self { inner, file: folder.join(PROGRESS_FILE), written: Instant::now() }
    }
}

impl Watcher for Publisher<'_> {
    fn advanced(&mut self, plan: &Plan, history: &History) {
        self.inner.advanced(plan, history);
        if self.written.elapsed() >= INTERVAL {
            let live = Live { history: history.clone(), classes: Some(plan.network.classes()) };
            // No result depends on it, and a full disk is reported at the next checkpoint.
            let _ = files::write_json(&self.file, &live);
            self.written = Instant::now();
        }
    }

    fn wants_to_stop(&self) -> bool {
        self.inner.wants_to_stop()
    }
}

impl Drop for Publisher<'_> {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.file);
    }
}
