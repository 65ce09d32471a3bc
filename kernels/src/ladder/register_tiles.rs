//! Rung 4: register tiling, with vector loads.
//!
//! Rung 3 reads two numbers from shared memory for each multiply-add. Here a unit keeps 8×8 sums in
//! registers, so 16 numbers feed 64 multiply-adds; and every load is 16 bytes wide.
//!
//! ```text
//!                     0         64        128
//!                     ┌─────────┬─────────┐
//!     unit (y, x):    │         │         │   Its two blocks of 8×4 lie half a tile apart, so
//!           row 8y ─► │  ██     │  ██     │   that neighbouring units read neighbouring quads.
//!                     └──▲──────┴──▲──────┘
//!                        4x        64 + 4x
//! ```

use cubecl::prelude::*;

use crate::{Gpu, Matrix};

/// Four floats that are loaded at once: CUDA's `float4`.
type Quad = Vector<f32, Const<4>>;

/// A cube's tile of C is SIDE × SIDE, and a k-tile is DEPTH deep.
const SIDE: usize = 128;
const DEPTH: usize = 8;
const UNITS: usize = 256;
/// Quads in a row of the tile, and in one operand's k-tile.
const ACROSS: usize = SIDE / 4;
const QUADS: usize = DEPTH * ACROSS;

/// Adds a k-tile's product to the unit's 8×8 sums, which are two quads a row.
#[cube]
fn multiply(a_tile: &Shared<[f32]>, b_tile: &Shared<[Quad]>, sums: &mut Array<Quad>) {
    let (y, x) = (UNIT_POS_X as usize / 16, UNIT_POS_X as usize % 16);
    #[unroll]
    for i in 0..DEPTH {
        let line = i * ACROSS;
        let (left, right) = (b_tile[line + x], b_tile[line + ACROSS / 2 + x]);
        #[unroll]
        for row in 0..8usize {
            // The compiler merges these eight loads into two.
            let factor = Quad::new(a_tile[line * 4 + y * 8 + row]);
            sums[row * 2] = fma(factor, left, sums[row * 2]);
            sums[row * 2 + 1] = fma(factor, right, sums[row * 2 + 1]);
        }
    }
}

#[cube(launch_unchecked)]
fn register_tiles_kernel(a: &[Quad], b: &[Quad], c: &mut [Quad], n: usize, k: usize) {
    // A's tile is stored transposed, so that a unit's eight rows lie side by side.
    let mut a_tile = Shared::<[f32]>::new_aligned_slice(QUADS * 4, 16usize);
    let mut b_tile = Shared::<[Quad]>::new_slice(QUADS);
    let (unit, top, left) = (UNIT_POS_X as usize, CUBE_POS_Y as usize * SIDE, CUBE_POS_X as usize * SIDE);
    // Each unit copies one quad of each operand.
    let (a_row, a_col) = (unit / 2, unit % 2 * 4);
    let (b_row, b_col) = (unit / ACROSS, unit % ACROSS * 4);
    let mut sums = Array::<Quad>::new(16usize);
    #[unroll]
    for i in 0..16usize {
        sums[i] = Quad::new(0.0f32);
    }

    for depth in range_stepped(0, k, DEPTH) {
        let from_a = a[((top + a_row) * k + depth + a_col) / 4];
        #[unroll]
        for i in 0..4usize {
            a_tile[(a_col + i) * SIDE + a_row] = from_a.extract(i);
        }
        b_tile[unit] = b[((depth + b_row) * n + left + b_col) / 4];
        sync_cube();
        multiply(&a_tile, &b_tile, &mut sums);
        sync_cube();
    }

    #[unroll]
    for row in 0..8usize {
        let first = ((top + unit / 16 * 8 + row) * n + left) / 4 + unit % 16;
        c[first] = sums[row * 2];
        c[first + ACROSS / 2] = sums[row * 2 + 1];
    }
}

pub unsafe fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix) {
    let (m, n, k) = (c.rows(), c.cols(), a.cols());
    let grid = CubeCount::Static((n / SIDE) as u32, (m / SIDE) as u32, 1);
    let cube = CubeDim::new_1d(UNITS as u32);
    unsafe {
        register_tiles_kernel::launch_unchecked(&gpu.client, grid, cube, a.arg(), b.arg(), c.arg(), n, k)
    };
}
