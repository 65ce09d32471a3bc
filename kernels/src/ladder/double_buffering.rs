//! Rung 5: double buffering.
//!
//! Rung 4 waits for each k-tile's loads, and then leaves the memory idle while it multiplies. Here
//! shared memory has two slots. The next k-tile travels while this one is multiplied, and goes into
//! the other slot, which nobody is reading. That also saves one of the two barriers.
//!
//! ```text
//!     load      │ 0 │ 1 │ 2 │ 3 │
//!     multiply      │ 0 │ 1 │ 2 │ 3 │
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
fn multiply(a_tile: &Shared<[f32]>, b_tile: &Shared<[Quad]>, slot: usize, sums: &mut Array<Quad>) {
    let (y, x) = (UNIT_POS_X as usize / 16, UNIT_POS_X as usize % 16);
    #[unroll]
    for i in 0..DEPTH {
        // Where depth i begins in either tile, in quads.
        let line = slot * QUADS + i * ACROSS;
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
fn double_buffering_kernel(a: &[Quad], b: &[Quad], c: &mut [Quad], n: usize, k: usize) {
    // A's tile is stored transposed, so that a unit's eight rows lie side by side.
    let mut a_tile = Shared::<[f32]>::new_aligned_slice(2 * QUADS * 4, 16usize);
    let mut b_tile = Shared::<[Quad]>::new_slice(2 * QUADS);
    let (unit, top, left) = (UNIT_POS_X as usize, CUBE_POS_Y as usize * SIDE, CUBE_POS_X as usize * SIDE);
    // Each unit copies one quad of each operand: A's k-tile is 2 quads wide, and B's 32.
    let (a_row, a_col) = (unit / 2, unit % 2 * 4);
    let (b_row, b_col) = (unit / ACROSS, unit % ACROSS * 4);
    let mut sums = Array::<Quad>::new(16usize);
    #[unroll]
    for i in 0..16usize {
        sums[i] = Quad::new(0.0f32);
    }

    let mut from_a = a[((top + a_row) * k + a_col) / 4];
    let mut from_b = b[(b_row * n + left + b_col) / 4];
    for k_tile in 0..k / DEPTH {
        let slot = k_tile % 2;
        #[unroll]
        for i in 0..4usize {
            a_tile[slot * QUADS * 4 + (a_col + i) * SIDE + a_row] = from_a.extract(i);
        }
        b_tile[slot * QUADS + unit] = from_b;
        sync_cube();
        // A load holds a unit up only when its value is first used, which is in the next turn. The last
        // turn loads its own k-tile again, which saves a branch.
        let next = ((k_tile + 1) * DEPTH).min(k - DEPTH);
        from_a = a[((top + a_row) * k + next + a_col) / 4];
        from_b = b[((next + b_row) * n + left + b_col) / 4];
        multiply(&a_tile, &b_tile, slot, &mut sums);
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
        double_buffering_kernel::launch_unchecked(&gpu.client, grid, cube, a.arg(), b.arg(), c.arg(), n, k)
    };
}
