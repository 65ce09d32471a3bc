//! Exercise 2: vector add. Set `out[i]` to `a[i] + b[i]`.
//!
//! On a CPU this is a loop over i. On a GPU the launch is the loop, and the kernel is its body.
//! The index of exercise 1 is needed so often that it has a name: `ABSOLUTE_POS_X`.
//!
//! ```text
//!     a       1   2   3   4
//!     b      10  20  30  40
//!             │   │   │   │     one unit each
//!     out    11  22  33  44
//! ```

use cubecl::prelude::*;

const UNITS: usize = 4;

#[cube(launch)]
fn kernel(a: &[f32], b: &[f32], out: &mut [f32]) {
    // Your code goes here.
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [a, b, out]: [BufferArg<R>; 3], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), a, b, out);
}

// Hint: Begin with `let i = ABSOLUTE_POS_X as usize;`.
