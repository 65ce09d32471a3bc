//! Rung 2: coalesced loads. It is rung 1 with x and y swapped.
//!
//! Neighbouring units now read the same element of A and neighbouring elements of B, so the loads
//! of a plane merge into a few transactions.
//!
//! ```text
//!           A                B     x = 0 1 2 3
//!     █ · · · · · ·                    █ █ █ █ · · ·     one load of a plane: a run of one row
//!     · · · · · · ·                    · · · · · · ·
//! ```

use cubecl::prelude::*;

use crate::{Gpu, Matrix};

/// A cube is a square of units with this side.
const SIDE: usize = 16;

#[cube(launch_unchecked)]
fn coalesced_kernel(a: &[f32], b: &[f32], c: &mut [f32], n: usize, k: usize) {
    let (row, col) = (ABSOLUTE_POS_Y as usize, ABSOLUTE_POS_X as usize);
    let mut sum = 0.0f32;
    for i in 0..k {
        sum += a[row * k + i] * b[i * n + col];
    }
    c[row * n + col] = sum;
}

pub unsafe fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix) {
    let (m, n, k) = (c.rows(), c.cols(), a.cols());
    let grid = CubeCount::Static((n / SIDE) as u32, (m / SIDE) as u32, 1);
    let cube = CubeDim::new_2d(SIDE as u32, SIDE as u32);
    unsafe { coalesced_kernel::launch_unchecked(&gpu.client, grid, cube, a.arg(), b.arg(), c.arg(), n, k) };
}
