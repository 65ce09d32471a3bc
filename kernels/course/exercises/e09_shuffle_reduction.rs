//! Exercise 9: a shuffle reduction. Add all of `x` to `total[0]`, without shared memory and with few atomics.
//!
//! A *plane* (a warp) is `PLANE_DIM` units, usually 32, that run each instruction together. They can read each
//! other's variables with no barrier: `plane_shuffle_xor(sum, mask)` gives the `sum` of the unit whose number in
//! the plane, `UNIT_POS_PLANE`, differs in the bits of `mask`.
//!
//! ```text
//!     unit          0    1    2    3
//!     sum           1    2    3    4
//!     mask 2        4    6    4    6     0 and 2 swap and add, and so do 1 and 3
//!     mask 1       10   10   10   10
//! ```
//!
//! A cube here has 64 units, so it holds more than one plane.

use cubecl::prelude::*;

const UNITS: usize = 64;

#[cube(launch)]
fn kernel(x: &[u32], total: &mut [Atomic<u32>], n: usize) {
    let i = ABSOLUTE_POS_X as usize;
    let mut sum = 0u32;
    if i < n {
        sum = x[i];
    }
    // Your code goes here.
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, total]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), x, total, n);
}

// Hint: Begin with `let mut mask = PLANE_DIM / 2;` and halve it until it is 0. Then one unit of each plane
// adds its sum atomically.
