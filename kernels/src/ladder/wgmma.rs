//! Rung 8: `wgmma`, the warpgroup matrix multiply-accumulate of Hopper. See `ptx.rs` for each instruction.
//!
//! A *warpgroup* is four planes. It has the tensor cores read both operands straight from shared memory, so
//! there are no fragments to load. The instruction is asynchronous: while it multiplies one slot, the units
//! copy the next k-tile into the other.
//!
//! ```text
//!     a slot:   A0 A1  B0 B1 B2 B3        the tile:       B0  B1  B2  B3
//!                                                     A0 │  warpgroup 0  │ 64
//!     each is a *box* of 64 lines                     A1 │  warpgroup 1  │ 64
//!     of 128 bytes                                              256
//! ```
//!
//! `wgmma` allows no padding. A box is *swizzled* instead: in line l, the 16-byte piece p is stored at place
//! p XOR (l % 8), which spreads each column over all banks.

use cubecl::prelude::*;

use crate::tensor_map::BOX_BYTES;
use crate::{Gpu, Matrix, ptx};

/// Sixteen bytes, which are eight elements of an operand.
type Piece = Vector<u32, Const<4>>;

/// A cube's tile of C is ROWS × COLS, and a k-tile is one BOX deep.
pub const ROWS: u32 = 128;
pub const COLS: u32 = 256;
pub const BOX: u32 = 64;
pub const SLOT_BYTES: u32 = (ROWS + COLS) / BOX * BOX_BYTES;
/// The units of two warpgroups.
pub const UNITS: u32 = 256;
const SUMS: usize = (ROWS * COLS / UNITS) as usize;

#[cube(launch_unchecked)]
fn wgmma_kernel<E: Float>(
    a: &[Piece],
    b: &[Piece],
    c: &mut [Vector<E, Const<4>>],
    n: u32,
    k: u32,
    #[define(E)] _element: StorageType,
) {
    // The swizzle repeats every 1,024 bytes.
    let mut slots =
        Shared::<[Piece]>::new_aligned_slice(comptime![(2 * SLOT_BYTES / 16) as usize], 1024usize);
    let address = ptx::shared_address(&mut slots);
    let (top, left) = (CUBE_POS_Y * ROWS, CUBE_POS_X * COLS);
    // Eight units copy a line, so the cube copies half a box at a time.
    let (line, piece) = (UNIT_POS_X / 8, UNIT_POS_X % 8);
    let swizzled = line * 8 + (piece ^ (line % 8));
    let mut sums = zeros();
    for k_tile in 0..k / BOX {
        let (depth, slot) = (k_tile * BOX, k_tile % 2 * SLOT_BYTES);
        let to = slot / 16 + swizzled;
        #[unroll]
        for half in 0..ROWS / 32 {
            let from = (top + half * 32 + line) * k + depth;
            slots[(to + half * UNITS) as usize] = a[(from / 8 + piece) as usize];
        }
        #[unroll]
        for half in 0..COLS / 32 {
            let from = (depth + half % 2 * 32 + line) * n + left + half / 2 * BOX;
            slots[(to + (ROWS / 32 + half) * UNITS) as usize] = b[(from / 8 + piece) as usize];
        }
        ptx::fence_proxy_async();
        // After the barrier this slot is full, and no warpgroup still reads the other.
        ptx::wgmma_wait(0usize);
        sync_cube();
        multiply::<E>(&mut sums, address + slot);
    }
    ptx::wgmma_wait(0usize);
    store::<E>(&mut sums, c, top, left, n);
}

/// A unit's share of the tile's sums.
#[cube]
pub fn zeros() -> Array<f32> {
    let mut sums = Array::<f32>::new(SUMS);
    #[unroll]
    for i in 0..SUMS {
        sums[i] = 0.0f32;
    }
    ptx::pin_sums(sums.as_mut_slice(), SUMS);
    sums
}

/// The warpgroup starts to add the product of the k-tile at the address `slot` to its sums.
#[cube]
pub fn multiply<E: Float>(sums: &mut Array<f32>, slot: u32) {
    ptx::wgmma_fence();
    #[unroll]
    for k_slice in 0..BOX / 16 {
        // 16 deeper is 32 bytes along A's lines, and 16 lines of 128 bytes down B.
        let a = ptx::wgmma_descriptor(slot + UNIT_POS_X / 128 * BOX_BYTES + k_slice * 32);
        let b = ptx::wgmma_descriptor(slot + ROWS / BOX * BOX_BYTES + k_slice * 2048);
        ptx::wgmma::<E>(sums.as_mut_slice(), a, b, comptime![COLS as usize], comptime![[false, true]]);
    }
    ptx::wgmma_commit();
}

/// Writes the tile, once every `wgmma` has ended. A unit has two columns of every eight
/// (see `ptx::wgmma`). Neighbours trade them, so that four units store 32 bytes in a row.
#[cube]
pub fn store<E: Float>(sums: &mut Array<f32>, c: &mut [Vector<E, Const<4>>], top: u32, left: u32, n: u32) {
    ptx::pin_sums(sums.as_mut_slice(), SUMS);
    let row = top + UNIT_POS_X / 32 * 16 + UNIT_POS_X % 32 / 4;
    let is_odd = UNIT_POS_X % 2 == 1;
    let col = left + UNIT_POS_X % 2 * 8 + UNIT_POS_X % 4 / 2 * 4;
    #[unroll]
    for quad in 0..SUMS / 4 {
        let (first, mut values) = (comptime![quad / 2 * 8 + quad % 2 * 2], Vector::<f32, Const<4>>::empty());
        #[unroll]
        for i in 0..2usize {
            let (near, far) = (sums[comptime![first + i]], sums[comptime![first + 4 + i]]);
            let traded = plane_shuffle_xor(select(is_odd, near, far), 1u32);
            values.insert(i, select(is_odd, traded, near));
            values.insert(comptime![2 + i], select(is_odd, far, traded));
        }
        let (down, across) = comptime![(quad as u32 % 2 * 8, quad as u32 / 2 * 16)];
        c[(((row + down) * n + col) / 4 + across / 4) as usize] = Vector::cast_from(values);
    }
}

pub unsafe fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix) {
    let [m, n, k] = [c.rows(), c.cols(), a.cols()].map(|side| side as u32);
    let (grid, cube) = (CubeCount::Static(n / COLS, m / ROWS, 1), CubeDim::new_1d(UNITS));
    let element = a.element().storage();
    unsafe {
        wgmma_kernel::launch_unchecked(&gpu.client, grid, cube, a.arg(), b.arg(), c.arg(), n, k, element)
    };
}
