//! Exercise 12: a naive matmul. Set `c` to `a` times `b`, where `a` is m×k, `b` is k×n and `c` is m×n.
//!
//! Each unit computes one element of `c`: the dot product of a row of `a` and a column of `b`.
//!
//! ```text
//!                     · ■ ·
//!                     · ■ ·   b
//!                     · ■ ·
//!           · · ·     · · ·
//!       a   ■ ■ ■     · ■ ·   c
//! ```
//!
//! As in exercise 5, x is the column. Neighbouring units then read neighbouring elements of `b`.

use cubecl::prelude::*;

const SIDE: usize = 16;

#[cube(launch)]
fn kernel(a: &[f32], b: &[f32], c: &mut [f32], m: usize, n: usize, k: usize) {
    // Your code goes here.
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [a, b, c]: [BufferArg<R>; 3], [m, n, k]: [usize; 3]) {
    let cubes = CubeCount::Static(n.div_ceil(SIDE) as u32, m.div_ceil(SIDE) as u32, 1);
    kernel::launch(client, cubes, CubeDim::new_2d(SIDE as u32, SIDE as u32), a, b, c, m, n, k);
}

// Hint: Begin with `let mut sum = 0.0f32;` and loop `for i in 0..k`. A row of `a` has k elements, and a row
// of `b` or `c` has n.
