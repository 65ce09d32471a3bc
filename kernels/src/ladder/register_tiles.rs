//! Rung 4: register tiling, with vector loads.
//!
//! Rung 3 reads two numbers from shared memory for each multiply-add. Here a unit keeps 8×8 sums in
//! registers. At each depth it reads 8 numbers of A and 8 of B, and multiplies each with each: 16 reads
//! feed 64 multiply-adds. Every load is 16 bytes wide.
//!
//! A k-tile is 8 deep, so each unit copies one quad of A and one of B. A's tile is stored transposed,
//! so that a unit's eight rows lie side by side.
//!
//! The cube's 256 units lie 16 by 16 over its 128×128 tile of C. A unit's 8 columns are two quads half
//! a tile apart, so that neighbouring units read neighbouring quads of B.
//!
//! ```text
//!                          4x        64 + 4x
//!          B's row:     ┌──bbbb───┬──bbbb───┐
//!     A's column:       ├─────────┼─────────┤
//!        row 8y     a   │  ████   │  ████   │    the sums of unit (y, x)
//!                   ⋮   │  ████   │  ████   │
//!        row 8y + 7 a   │  ████   │  ████   │
//!                       └─────────┴─────────┘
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
        // Where depth i begins in either tile, in quads.
        let line = i * ACROSS;
        let (near, far) = (b_tile[line + x], b_tile[line + ACROSS / 2 + x]);
        #[unroll]
        for row in 0..8usize {
            // One number of A, four times over. The compiler merges these eight loads into two.
            let factor = Quad::new(a_tile[line * 4 + y * 8 + row]);
            sums[row * 2] = fma(factor, near, sums[row * 2]);
            sums[row * 2 + 1] = fma(factor, far, sums[row * 2 + 1]);
        }
    }
}

#[cube(launch_unchecked)]
fn register_tiles_kernel(a: &[Quad], b: &[Quad], c: &mut [Quad], n: usize, k: usize) {
    // Aligned to 16 bytes, so that four floats can be read at once.
    let mut a_tile = Shared::<[f32]>::new_aligned_slice(QUADS * 4, 16usize);
    let mut b_tile = Shared::<[Quad]>::new_slice(QUADS);
    let (unit, top, left) = (UNIT_POS_X as usize, CUBE_POS_Y as usize * SIDE, CUBE_POS_X as usize * SIDE);
    // Each unit copies one quad of each operand: A's k-tile is 2 quads wide, and B's 32.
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
