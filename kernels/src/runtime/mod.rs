//! The CubeCL runtime that our launchers launch on. It sits in front of CubeCL's own, which keeps the memory.
//!
//! ```text
//!                           ┌─ by default ──────► CubeCL's runtime, in order with Burn's operations
//!     launchers ─► Recorder ┼─ in `Gpu::run` ───► our driver, at once
//!                           └─ in `Gpu::record` ► a `Recording`, which our driver replays
//!
//!     driver: kernels compiled on all cores, into one cache ┬► CUDA: a stream, and graphs built node by node
//!                                                           └► wgpu: pipelines and bind groups made once
//! ```
//!
//! Since there is one runtime, launchers are not generic over it, and are compiled only once.

mod compile;
mod cuda;
mod launch;
mod open;
mod recording;
mod server;
mod wgpu;

use std::sync::Arc;

use cubecl::cuda::CudaRuntime;
use cubecl::device::{Device, DeviceId};
use cubecl::ir::TargetProperties;
use cubecl::prelude::*;
use cubecl::wgpu::AutoCompiler;
use cubecl::zspace::{Shape, Strides};

pub use compile::{Cache, set_cache};
pub use recording::{Recording, Replay, Source};

use crate::error::Result;
use launch::Launch;
use server::{Info, Server};

#[derive(Clone, Debug)]
pub struct Recorder;

/// The language that a device's kernels are generated in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Cuda,
    Spirv,
    Msl,
    Wgsl,
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA C++",
            Self::Spirv => "SPIR-V",
            Self::Msl => "MSL",
            Self::Wgsl => "WGSL",
        }
    }
}

/// Runs launches without CubeCL's help. Every method is called on the device's thread.
trait Driver: Send {
    /// Compiles the kernels that are new, and looks up where the buffers lie.
    fn prepare(&mut self, launches: &[Launch]) -> Result<Arc<dyn Prepared>>;

    fn source(&self, launch: &Launch) -> Result<String>;

    /// Makes the launches that follow come after all that CubeCL has been given.
    fn follow_cubecl(&self) -> Result<()>;

    /// Makes all that CubeCL is given from now on come after the launches so far.
    fn yield_to_cubecl(&self) -> Result<()>;
}

/// Launches that are ready to run, with their scalar arguments frozen.
trait Prepared: Send + Sync {
    /// Runs the first `count` launches.
    fn run(&self, count: usize) -> Result<()>;

    /// Makes a graph of the first `count` launches, where there are graphs.
    fn build_graph(&self, _count: usize, _may_overlap: bool) -> Result<Replay> {
        Ok(Replay::OneByOne)
    }
}

/// A recorder is named by the thread that it runs on.
#[derive(Clone, Debug)]
pub struct Thread(DeviceId);

impl Default for Thread {
    fn default() -> Self {
        Self(DeviceId::new(0, 0))
    }
}

impl Device for Thread {
    fn from_id(id: DeviceId) -> Self {
        Self(id)
    }

    fn to_id(&self) -> DeviceId {
        self.0
    }
}

impl Runtime for Recorder {
    /// It only gives the launched kernels a type. Each driver chooses its own compiler.
    type Compiler = AutoCompiler;
    type Server = Server;
    type Device = Thread;

    fn client(thread: &Thread) -> ComputeClient<Self> {
        ComputeClient::load(thread)
    }

    fn name(client: &ComputeClient<Self>) -> &'static str {
        client.info().language.name()
    }

    fn max_cube_count() -> (u32, u32, u32) {
        (u16::MAX.into(), u16::MAX.into(), u16::MAX.into())
    }

    fn can_read_tensor(_: &Shape, _: &Strides) -> bool {
        false
    }

    /// These describe the `mma` instructions, which only CUDA has.
    fn target_properties() -> TargetProperties {
        CudaRuntime::target_properties()
    }

    fn enumerate_devices(_: u16, _: &Info) -> Vec<DeviceId> {
        Vec::new()
    }
}
