//! Programmatic dependent launch: from Hopper on, a kernel can start before the one it follows has ended.
//!
//! ```text
//!     plain        │ start │ kernel A │ drain │ start │ kernel B │ drain │
//!     dependent    │ start │ kernel A │ drain │ kernel B │ drain │
//!                          │ start │ B waits… │
//! ```
//!
//! That hides the start, which is much of a small kernel. It takes a wait at the top of the kernel, and
//! a mark on the graph's edge that leads to it, which `runtime/cuda/graph.rs` makes if the wait is there.

use cubecl::frontend::comptime::device_properties;
use cubecl::prelude::*;

use crate::matmul::Tiling;
use crate::{cuda_architecture, ptx};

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
