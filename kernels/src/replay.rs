//! Records launches as a graph, whose replay costs a fraction of launching them one by one.

use std::any::Any;

use cubecl::client::Graph;
use cubecl::cuda::CudaRuntime;
use cubecl::prelude::*;

use crate::dependent_launch::mark_edges;
use crate::error::{KernelError, Result};
use crate::gpu::Gpu;

/// Recorded launches, with their scalar arguments frozen.
///
/// A graph holds bare addresses, so a recording owns the `resources` that its launches came from.
pub struct Recording<R: Runtime, T> {
    graph: Graph<R>,
    overlaps: bool,
    _resources: T,
}

impl<R: Runtime, T: Sync> Recording<R, T> {
    /// Records, without running it, what `launch` launches. Its kernels must have run before, so
    /// that they are compiled, and it must not allocate. It is a function, not a closure, so that
    /// every buffer it can reach is in `resources`.
    pub fn new(gpu: &Gpu<R>, resources: T, launch: fn(&Gpu<R>, &T) -> Result<()>) -> Result<Self> {
        Self::record(gpu, resources, launch, false)
    }

    /// Records with dependent launches where the device has them. Every kernel must be one that waits for
    /// the launch before it, as those of a training step do.
    pub fn overlapping(gpu: &Gpu<R>, resources: T, launch: fn(&Gpu<R>, &T) -> Result<()>) -> Result<Self> {
        Self::record(gpu, resources, launch, gpu.capabilities.dependent_launches)
    }

    pub fn overlaps(&self) -> bool {
        self.overlaps
    }

    fn record(
        gpu: &Gpu<R>,
        resources: T,
        launch: fn(&Gpu<R>, &T) -> Result<()>,
        overlap: bool,
    ) -> Result<Self> {
        if !gpu.capabilities.graphs {
            return Err(KernelError::Unsupported("graph capture"));
        }
        let cuda = (gpu as &dyn Any).downcast_ref::<Gpu<CudaRuntime>>().filter(|_| overlap);
        // Another thread's allocation or wait would spoil the recording, so it has the device to itself.
        let (graph, overlaps) = gpu.without_queueing(|| {
            gpu.client.graph_prepare().map_err(KernelError::device)?;
            gpu.client.start_capture().map_err(KernelError::device)?;
            let launched = launch(gpu, &resources).and_then(|()| cuda.map_or(Ok(false), mark_edges));
            let graph = gpu.client.stop_capture().map_err(KernelError::device)?;
            launched.map(|overlaps| (graph, overlaps))
        })??;
        Ok(Self { graph, overlaps, _resources: resources })
    }

    /// Runs the launches again. Call it from the thread that recorded them: a thread is a stream.
    pub fn replay(&self) {
        // SAFETY: `_resources` keeps the buffers allocated, and dropping the graph, which happens
        // first, waits for replays in flight.
        unsafe { self.graph.replay() }
    }
}
