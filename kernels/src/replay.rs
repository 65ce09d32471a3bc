//! Records launches as a graph, whose replay costs a fraction of launching them one by one.

use cubecl::client::Graph;
use cubecl::prelude::*;

use crate::error::{KernelError, Result};
use crate::gpu::Gpu;

/// Recorded launches, with their scalar arguments frozen.
///
/// A graph holds bare addresses, so a recording owns the `resources` that its launches came from.
pub struct Recording<R: Runtime, T> {
    graph: Graph<R>,
    _resources: T,
}

impl<R: Runtime, T> Recording<R, T> {
    /// Records, without running it, what `launch` launches. Its kernels must have run before, so
    /// that they are compiled, and it must not allocate. It is a function, not a closure, so that
    /// every buffer it can reach is in `resources`.
    pub fn new(gpu: &Gpu<R>, resources: T, launch: fn(&Gpu<R>, &T) -> Result<()>) -> Result<Self> {
        if !gpu.can.graphs {
            return Err(KernelError::Unsupported("graph capture"));
        }
        gpu.client.graph_prepare().map_err(KernelError::device)?;
        gpu.client.start_capture().map_err(KernelError::device)?;
        let launched = launch(gpu, &resources);
        let graph = gpu.client.stop_capture().map_err(KernelError::device)?;
        launched.map(|()| Self { graph, _resources: resources })
    }

    /// Runs the launches again. Call it from the thread that recorded them: a thread is a stream.
    pub fn replay(&self) {
        // SAFETY: `_resources` keeps the buffers allocated, and dropping the graph, which happens
        // first, waits for replays in flight.
        unsafe { self.graph.replay() }
    }
}
