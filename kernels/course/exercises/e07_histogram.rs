//! Exercise 7: a histogram through shared memory. This kernel counts how often each value from 0 to 31 occurs.
//! It is right, but atomics on one address wait for each other. Make it add to `bins` far less often.
//!
//! *Shared memory* is small and fast, and each cube has its own. Let a cube count there first.
//!
//! ```text
//!     cube 0    values ──► its own 32 bins ──┐
//!     cube 1    values ──► its own 32 bins ──┼──► bins
//!     cube 2    values ──► its own 32 bins ──┘
//! ```
//!
//! `let local = Shared::<[Atomic<u32>]>::new_slice(BINS);` declares the bins, which start with garbage. Set one
//! with `.store(0u32)`, and read one with `.load()`. `sync_cube()` is a *barrier* (`__syncthreads()`): no unit of
//! the cube goes on until all have reached it. A cube here has one unit for each bin.

use cubecl::prelude::*;

const BINS: usize = 32;
/// The number of values that one cube counts.
const SHARE: usize = 256;

#[cube(launch)]
fn kernel(values: &[u32], bins: &mut [Atomic<u32>], n: usize) {
    let (unit, first) = (UNIT_POS_X as usize, CUBE_POS_X as usize * SHARE);
    for i in range_stepped(first + unit, n.min(first + SHARE), BINS) {
        bins[values[i] as usize].fetch_add(1u32);
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [values, bins]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(SHARE) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(BINS as u32), values, bins, n);
}

// Hint: There are three phases, with a barrier after the first two. Unit u clears bin u. All units count.
// Then unit u adds bin u to `bins`.
