//! Rung 3: tiles in shared memory.
//!
//! The units of a cube all need the same rows of A and columns of B. So they copy a square of each,
//! one element a unit, and then use it 16 times over. That pair of squares is one *k-tile*.
//!
//! ```text
//!                          ┌───┐
//!                          │ 0 │ B
//!                          │ 1 │
//!            A             └───┘
//!       ┌───┬───┐          ┌───┐
//!       │ 0 │ 1 │          │ C │  = A0 · B0 + A1 · B1
//!       └───┴───┘          └───┘
//! ```

use cubecl::prelude::*;

use crate::{Gpu, Matrix};

const SIDE: usize = 16;

#[cube(launch_unchecked)]
fn shared_tiles_kernel(a: &[f32], b: &[f32], c: &mut [f32], n: usize, k: usize) {
    let mut a_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let mut b_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let (y, x) = (UNIT_POS_Y as usize, UNIT_POS_X as usize);
    let (row, col) = (ABSOLUTE_POS_Y as usize, ABSOLUTE_POS_X as usize);
    let mut sum = 0.0f32;
    for k_tile in 0..k / SIDE {
        a_tile[y * SIDE + x] = a[row * k + k_tile * SIDE + x];
        b_tile[y * SIDE + x] = b[(k_tile * SIDE + y) * n + col];
        // All must have written before any reads...
        sync_cube();
        #[unroll]
        for i in 0..SIDE {
            sum += a_tile[y * SIDE + i] * b_tile[i * SIDE + x];
        }
        // ...and all must have read before any writes again.
        sync_cube();
    }
    c[row * n + col] = sum;
}

pub unsafe fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix) {
    let (m, n, k) = (c.rows(), c.cols(), a.cols());
    let grid = CubeCount::Static((n / SIDE) as u32, (m / SIDE) as u32, 1);
    let cube = CubeDim::new_2d(SIDE as u32, SIDE as u32);
    unsafe {
        shared_tiles_kernel::launch_unchecked(&gpu.client, grid, cube, a.arg(), b.arg(), c.arg(), n, k)
    };
}
