//! Running launches on our own driver, recording them, and replaying them.

use std::collections::HashSet;
use std::sync::Arc;

use cubecl::device_handle::DeviceHandle;

use super::Prepared;
use super::launch::Launch;
use super::server::{Mode, Server};
use crate::Gpu;
use crate::error::{KernelError, Result, expect_at_most};

/// Launches that can be run again and again, for a fraction of the cost of launching them. It keeps their
/// buffers allocated, and their scalar arguments are frozen.
#[derive(Clone)]
pub struct Recording {
    pub(super) launches: Arc<[Launch]>,
    pub(super) prepared: Arc<dyn Prepared>,
}

/// How a recording is replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    OneByOne,
    Graph,
    /// A graph whose kernels can start before the ones that they follow have ended.
    OverlappingGraph,
}

/// The source that is generated for a kernel.
pub struct Source {
    /// The path of the kernel's Rust type.
    pub name: &'static str,
    pub text: String,
}

impl Recording {
    pub fn launches(&self) -> usize {
        self.launches.len()
    }
}

/// Puts the server back into its earlier mode, even after a panic.
struct Restore<'a>(&'a Gpu, Mode);

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        let mode = std::mem::take(&mut self.1);
        let _ = self.0.with_server(|server| Ok(std::mem::replace(&mut server.mode, mode)));
    }
}

impl Gpu {
    /// Runs `work` with its launches going to our driver. Their kernels come from our cache, and they come in
    /// order after everything before, and before everything after. Within a recording, they are recorded.
    ///
    /// The work runs on the device's thread and has the device to itself. Launches from another thread would
    /// wait in a queue, and the device's thread would go to sleep between them.
    pub fn run<T, E>(
        &self,
        work: impl FnOnce() -> std::result::Result<T, E> + Send,
    ) -> std::result::Result<T, E>
    where
        T: Send + 'static,
        E: From<KernelError> + Send + 'static,
    {
        self.on_device_thread(|| {
            if !self
                .with_server(|server| Ok(matches!(server.mode, Mode::Forward) && server.driver.is_some()))?
            {
                return work();
            }
            let _restore = self.enter(Mode::Run)?;
            let outcome = work();
            let finished = self.with_server(Server::finish);
            outcome.and_then(|value| Ok(finished.map(|()| value)?))
        })?
    }

    /// Records the launches of `work` without running them, and compiles their kernels on all cores. Its
    /// allocations and transfers are not recorded, but happen at once.
    pub fn record<E>(
        &self,
        work: impl FnOnce() -> std::result::Result<(), E> + Send,
    ) -> std::result::Result<Recording, E>
    where
        E: From<KernelError> + Send + 'static,
    {
        self.on_device_thread(|| {
            let _restore = self.enter(Mode::Record(Vec::new()))?;
            work()?;
            Ok(self.with_server(|server| {
                let Mode::Record(launches) = std::mem::take(&mut server.mode) else { unreachable!() };
                server.finish()?;
                server.prepare(launches)
            })?)
        })?
    }

    /// Runs the first `count` launches of a recording.
    pub fn replay(&self, recording: &Recording, count: usize) -> Result<()> {
        expect_at_most("launches to replay", recording.launches(), count)?;
        self.run(|| self.with_server(|server| server.run(recording, count)))
    }

    /// On CUDA, makes one graph of a recording's first `count` launches, which replays of that many then use.
    pub fn build_graph(&self, recording: &Recording, count: usize) -> Result<Replay> {
        expect_at_most("launches of a graph", recording.launches(), count)?;
        self.on_device_thread(|| recording.prepared.build_graph(count, self.capabilities.dependent_launches))?
    }

    /// The source of each of a recording's kernels, in the order of their first launches.
    pub fn sources(&self, recording: &Recording) -> Result<Vec<Source>> {
        self.with_server(|server| {
            let (driver, mut seen) = (server.driver()?, HashSet::new());
            let distinct = recording.launches.iter().filter(|launch| seen.insert(launch.id()));
            distinct
                .map(|launch| Ok(Source { name: launch.kernel.name(), text: driver.source(launch)? }))
                .collect()
        })
    }

    fn enter(&self, mode: Mode) -> Result<Restore<'_>> {
        self.with_server(|server| Ok(std::mem::replace(&mut server.mode, mode)))
            .map(|mode| Restore(self, mode))
    }

    fn with_server<T: Send>(&self, work: impl FnOnce(&mut Server) -> Result<T> + Send) -> Result<T> {
        let server = DeviceHandle::<Server>::new(self.client.info().thread);
        server.submit_blocking(work).map_err(|panic| KernelError::device(format!("{panic:?}")))?
    }
}
