//! Exercise 3: a bounds guard. This kernel doubles `x`, and has a mistake. Mend it.
//!
//! A launch has only whole cubes. If n is not a multiple of their size, some units have no element.
//!
//! ```text
//!     unit    0 1 2 3   4 5 6 7
//!     x       ■ ■ ■ ■   ■ ■ ! !     n = 6
//! ```
//!
//! In CUDA those units would overwrite whatever lies behind the buffer. CubeCL's `launch` contains the damage,
//! but fast kernels use `launch_unchecked`, so get used to guarding.

use cubecl::prelude::*;

const UNITS: usize = 4;

#[cube(launch)]
fn kernel(x: &[f32], out: &mut [f32], n: usize) {
    let i = ABSOLUTE_POS_X as usize;
    out[i] = 2.0 * x[i];
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, out]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), x, out, n);
}

// Hint: Put an `if` round the second line. A kernel has no early `return`.
