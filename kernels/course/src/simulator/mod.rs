//! A CubeCL runtime that interprets kernels on the CPU, and watches every access to memory.
//!
//! It runs the cubes one after another, and the units of a cube in lockstep. A race would seldom show in that order,
//! so it does not go by results: it reports any two accesses that nothing keeps in order.

mod arithmetic;
mod counts;
mod fault;
mod interpreter;
mod memory;
mod server;

use cubecl::prelude::Runtime;
use cubecl_environment::stream::StreamId;
use mnist_gpu_kernels::Gpu;

pub use counts::{Counts, Measure};
pub use fault::Fault;

/// The number of units in a plane, as on NVIDIA's and Apple's GPUs.
const PLANE: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Simulator;

/// What the simulator saw of some launches.
#[derive(Debug, Default)]
pub struct Trace {
    /// The first mistake.
    pub fault: Option<Fault>,
    pub counts: Counts,
}

impl Simulator {
    pub fn open() -> Gpu<Self> {
        Gpu::new(Self::client(&Self))
    }

    /// The trace of this thread's launches since the last call. Their results must have been read.
    pub fn take_trace(gpu: &Gpu<Self>) -> Trace {
        let mut traces = gpu.client.info().lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        traces.remove(&StreamId::current()).unwrap_or_default()
    }
}
