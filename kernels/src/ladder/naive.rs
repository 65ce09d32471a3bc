//! Rung 1: each unit sums one element of C.
//!
//! The units of a plane (a warp) differ first in x. Here x picks the row, so their loads from A lie
//! a whole row apart, and each row needs a memory transaction of its own.
//!
//! ```text
//!                   A
//!     x = 0    █ · · · · · ·
//!     x = 1    █ · · · · · ·     one load of a plane: 16 rows, 16 transactions
//!     x = 2    █ · · · · · ·
//! ```

use cubecl::prelude::*;

use crate::{Gpu, Matrix};

/// A cube is a square of units with this side.
const SIDE: usize = 16;

#[cube(launch_unchecked)]
fn naive_kernel(a: &[f32], b: &[f32], c: &mut [f32], n: usize, k: usize) {
    let (row, col) = (ABSOLUTE_POS_X as usize, ABSOLUTE_POS_Y as usize);
    let mut sum = 0.0f32;
    for i in 0..k {
        sum += a[row * k + i] * b[i * n + col];
    }
    c[row * n + col] = sum;
}

pub unsafe fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix) {
    let (m, n, k) = (c.rows(), c.cols(), a.cols());
    let grid = CubeCount::Static((m / SIDE) as u32, (n / SIDE) as u32, 1);
    let cube = CubeDim::new_2d(SIDE as u32, SIDE as u32);
    unsafe { naive_kernel::launch_unchecked(&gpu.client, grid, cube, a.arg(), b.arg(), c.arg(), n, k) };
}
