//! Exercise 13: a tiled matmul. Compute the product of exercise 12 with a sixteenth of its global loads.
//!
//! The 16 units in a row of a cube all need the same row of `a`, and those in a column the same column of `b`.
//! So the cube walks along k, 16 at a time. In each round it copies a square of `a` and one of `b` into shared
//! memory, one element for each unit. Then each unit adds 16 products from there to its sum.
//!
//! ```text
//!                       ┌───┐
//!                       │ 0 │  b
//!                       │ 1 │
//!           a           └───┘
//!       ┌───┬───┐       ┌───┐
//!       │ 0 │ 1 │       │ c │  = a0 · b0 + a1 · b1
//!       └───┴───┘       └───┘
//! ```
//!
//! A square may reach beyond its matrix. Fill that part with zeros.

use cubecl::prelude::*;

const SIDE: usize = 16;

#[cube(launch)]
fn kernel(a: &[f32], b: &[f32], c: &mut [f32], m: usize, n: usize, k: usize) {
    let mut a_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let mut b_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let (y, x) = (UNIT_POS_Y as usize, UNIT_POS_X as usize);
    let (row, col) = (ABSOLUTE_POS_Y as usize, ABSOLUTE_POS_X as usize);
    let mut sum = 0.0f32;
    for first in range_stepped(0, k, SIDE) {
        // Your code goes here.
    }
    if row < m && col < n {
        c[row * n + col] = sum;
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [a, b, c]: [BufferArg<R>; 3], [m, n, k]: [usize; 3]) {
    let cubes = CubeCount::Static(n.div_ceil(SIDE) as u32, m.div_ceil(SIDE) as u32, 1);
    kernel::launch(client, cubes, CubeDim::new_2d(SIDE as u32, SIDE as u32), a, b, c, m, n, k);
}

// Hint: This unit copies row `row` and column `first + x` of `a`, and row `first + y` and column `col` of
// `b`. A round needs two barriers: one before the tiles are read, and one before they are overwritten.
