//! Exercise 8: a tree reduction. Each cube sums its 64 elements of `x`, and writes that to `sums[CUBE_POS_X]`.
//!
//! One unit alone would need 63 additions in a row. A tree needs six rounds: in each, the first half of the
//! active units add the second half's values to their own.
//!
//! ```text
//!     shared    1   2   3   4   5   6   7   8
//!     4 add     6   8  10  12
//!     2 add    16  20
//!     1 adds   36
//! ```
//!
//! A unit reads what another has written, so the rounds need barriers. *Every* unit of the cube must reach each one.
//! To satisfy the borrow checker, read the other value into a variable before you add it with `+=`.
//! A `let mut` that starts from a `const` cannot change in CubeCL, so start yours from `CUBE_DIM_X`.

use cubecl::prelude::*;

const UNITS: usize = 64;

#[cube(launch)]
fn kernel(x: &[f32], sums: &mut [f32], n: usize) {
    let mut shared = Shared::<[f32]>::new_slice(UNITS);
    let (unit, i) = (UNIT_POS_X as usize, ABSOLUTE_POS_X as usize);
    shared[unit] = 0.0;
    if i < n {
        shared[unit] = x[i];
    }
    // Your code goes here.
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, sums]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), x, sums, n);
}

// Hint: Begin with `let mut active = CUBE_DIM_X as usize / 2;` and loop `while active > 0`. The barrier
// belongs in the loop, but outside the `if`. Only unit 0 writes the result.
