//! Exercise 1: indices. Make `out` hold 0, 1, 2, 3 and so on.
//!
//! A launch runs the kernel once for every *unit* (a thread). Units come in groups that are called *cubes*
//! (blocks). Each unit can find out where it is, and so which element is its own.
//!
//! ```text
//!     CUBE_POS_X      0         1         2         blockIdx.x
//!     UNIT_POS_X      0 1 2 3   0 1 2 3   0 1 2 3   threadIdx.x
//!     CUBE_DIM_X      4                             blockDim.x
//!     out             0 1 2 3   4 5 6 7   8 9 10 11
//! ```
//!
//! These three are `u32`. An index is a `usize`, so write `out[i as usize]`.

use cubecl::prelude::*;

const UNITS: usize = 4;

#[cube(launch)]
fn kernel(out: &mut [u32]) {
    // Your code goes here.
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [out]: [BufferArg<R>; 1], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), out);
}

// Hint: `CUBE_POS_X` whole cubes come before this one, and each has `CUBE_DIM_X` units.
