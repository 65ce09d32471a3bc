//! Programmatic dependent launch: from Hopper on, a kernel can start before the one it follows has ended.
//!
//! ```text
//!     plain        │ start │ kernel A │ drain │ start │ kernel B │ drain │
//!     dependent    │ start │ kernel A │ drain │ kernel B │ drain │
//!                          │ start │ B waits… │
//! ```
//!
//! That hides the start, which is much of a small kernel. It takes a wait at the top of the kernel, and
//! a mark on the graph's edge that leads to it.

use std::ptr::null_mut;

use cubecl::cuda::{CudaDevice, CudaRuntime};
use cubecl::device::Device;
use cubecl::device_handle::DeviceHandle;
use cubecl::frontend::comptime::device_properties;
use cubecl::prelude::*;
use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUgraph, CUgraphEdgeData, CUstreamCaptureStatus};

use crate::error::{KernelError, Result};
use crate::matmul::Tiling;
use crate::{Gpu, cuda_architecture, ptx};

pub const FIRST_ARCHITECTURE: u32 = 90;

const SMALL_TILE: usize = 32 * 32;
const FEW_CUBES: usize = 128;

/// Comes before all else in a kernel. After a plain launch, and on other devices, it does nothing.
#[cube]
pub fn wait_for_launch_before() {
    let device = device_properties();
    if comptime![cuda_architecture(&device) >= Some(FIRST_ARCHITECTURE)] {
        ptx::grid_dependency_wait();
    }
}

/// Lets the next launch start now, and not at this one's end, if this one leaves the device nearly empty.
///
/// After a larger one that would cost up to a quarter: waiting cubes crowd onto the few idle multiprocessors,
/// and then have to share them.
#[cube]
pub fn trigger_next_launch_if_small(#[comptime] tiling: Tiling) {
    let device = device_properties();
    if comptime![cuda_architecture(&device) >= Some(FIRST_ARCHITECTURE) && tiling.m * tiling.n <= SMALL_TILE]
    {
        let is_small = CUBE_COUNT < FEW_CUBES;
        if is_small {
            ptx::launch_dependents();
        }
    }
}

/// Marks every edge of the graph that is being recorded, and says whether it could.
pub fn mark_edges(gpu: &Gpu<CudaRuntime>) -> Result<bool> {
    // SAFETY: this only looks for a function, which came with CUDA 12.3 as the others here did.
    if unsafe { sys::culib().get::<fn()>(b"cuStreamGetCaptureInfo_v3") }.is_err() {
        return Ok(false);
    }
    // The card's context is current on CubeCL's thread.
    let marked =
        gpu.without_queueing(|| graph_under_way()?.map(mark).transpose().map(|marked| marked.is_some()))?;
    marked.map_err(KernelError::device)
}

/// CubeCL names its streams only in its server's `Debug` text. If two are recording, neither is known to be ours.
fn graph_under_way() -> std::result::Result<Option<CUgraph>, DriverError> {
    let mut card = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuCtxGetDevice(&mut card) }.result()?;
    let server =
        DeviceHandle::<<CudaRuntime as Runtime>::Server>::new(CudaDevice::new(card as usize).to_id());
    let text = server.submit_blocking(|server| format!("{server:?}")).unwrap_or_default();
    let address = |after: &str| usize::from_str_radix(after.split_once(',')?.0, 16).ok();
    let mut graphs = Vec::new();
    for stream in text
        .split(" Stream { sys: 0x")
        .skip(1)
        .chain(text.split("(Stream { sys: 0x").skip(1))
        .filter_map(address)
    {
        let (mut status, mut graph) = (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, null_mut());
        // SAFETY: CubeCL keeps its streams until the process ends, and what is not asked for may be null.
        unsafe {
            sys::cuStreamGetCaptureInfo_v3(
                stream as _,
                &mut status,
                null_mut(),
                &mut graph,
                null_mut(),
                null_mut(),
                null_mut(),
            )
        }
        .result()?;
        graphs.extend((status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE).then_some(graph));
    }
    Ok(graphs.pop().filter(|_| graphs.is_empty()))
}

fn mark(graph: CUgraph) -> std::result::Result<(), DriverError> {
    /// The driver's number for both the port and the type.
    const PROGRAMMATIC: u8 = 1;
    let edge = |kind| CUgraphEdgeData { from_port: kind, to_port: 0, type_: kind, reserved: [0; 5] };
    let mut count = 0;
    // SAFETY: the first call only counts, and then each list has that many entries.
    unsafe {
        sys::cuGraphGetEdges_v2(graph, null_mut(), null_mut(), null_mut(), &mut count).result()?;
        if count == 0 {
            return Ok(());
        }
        let (mut from, mut to, mut plain) =
            (vec![null_mut(); count], vec![null_mut(); count], vec![edge(0); count]);
        sys::cuGraphGetEdges_v2(graph, from.as_mut_ptr(), to.as_mut_ptr(), plain.as_mut_ptr(), &mut count)
            .result()?;
        sys::cuGraphRemoveDependencies_v2(graph, from.as_ptr(), to.as_ptr(), plain.as_ptr(), count)
            .result()?;
        let marked = vec![edge(PROGRAMMATIC); count];
        sys::cuGraphAddDependencies_v2(graph, from.as_ptr(), to.as_ptr(), marked.as_ptr(), count).result()
    }
}
