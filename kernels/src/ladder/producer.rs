//! Rung 8: TMA and `wgmma`, Hopper's asynchronous copy and multiply. See `ptx.rs` for each instruction.
//!
//! TMA is a copy engine: given a *tensor map*, which describes a matrix, it copies a *box* of 64×64 to
//! shared memory. With `wgmma`, a *warpgroup* of four planes has the tensor cores read operands there,
//! so they never pass through registers. An *mbarrier* counts the units that *arrive* at it and the bytes
//! that are copied, and flips its *phase* when all have come. Each slot has two, `full` and `empty`.
//!
//! One unit, the producer, fills a ring of slots, and two warpgroups, the consumers, multiply them. A
//! cube takes tile after tile, so the producer is well into the next one while the consumers store.
//!
//! ```text
//!     a slot:   A0 A1  B0 B1 B2 B3        the tile:       B0  B1  B2  B3
//!                                                     A0 │  warpgroup 0  │ 64
//!     producer ── full ──► consumers                  A1 │  warpgroup 1  │ 64
//!              ◄─ empty ──                                      256
//! ```

use cubecl::prelude::*;

use crate::tensor_map::{BOX_BYTES, tensor_maps};
use crate::{Gpu, Matrix, Result, ptx};

const ROWS: u32 = 128;
const COLS: u32 = 256;
const BOX: u32 = 64;
const SLOTS: u32 = 4;
const SLOT_BYTES: u32 = (ROWS + COLS) / BOX * BOX_BYTES;
const CONSUMERS: u32 = 256;
const SUMS: usize = (ROWS * COLS / CONSUMERS) as usize;

/// One operand's tensor map, and the row of it in which the matrix begins.
#[derive(CubeLaunch, CubeType)]
struct Mapped {
    map: Box<[u32]>,
    first_row: u32,
    /// Named only so that CubeCL keeps it allocated until the launch has run.
    _matrix: Box<[u32]>,
}

#[cube(launch_unchecked)]
fn wgmma_kernel<E: Float>(
    a: Mapped,
    b: Mapped,
    c: &mut [Vector<E, Const<4>>],
    n: u32,
    k: u32,
    tiles: u32,
    #[define(E)] _element: StorageType,
) {
    // Each slot and its two mbarriers. TMA's pattern in a box repeats every 1,024 bytes.
    let mut memory =
        Shared::<[u64]>::new_aligned_slice(comptime![(SLOTS * (SLOT_BYTES / 8 + 2)) as usize], 1024usize);
    let (slots, unit) = (ptx::shared_address(&mut memory), UNIT_POS_X);
    let (full, empty) = (slots + SLOTS * SLOT_BYTES, slots + SLOTS * (SLOT_BYTES + 8));
    if unit == CONSUMERS {
        // CubeCL drops shared memory that it sees no use of.
        memory[0] = 0u64;
        for slot in 0..SLOTS {
            ptx::mbarrier_init(full + 8 * slot, 1u32);
            ptx::mbarrier_init(empty + 8 * slot, CONSUMERS / 32);
        }
        ptx::fence_proxy_async();
        ptx::acquire_tensor_map(&a.map, 0u32);
        ptx::acquire_tensor_map(&b.map, 0u32);
    }
    sync_cube();

    let k_tiles = k / BOX;
    for nth in 0..(tiles - CUBE_POS_X).div_ceil(CUBE_COUNT_X) {
        let tile = CUBE_POS_X + nth * CUBE_COUNT_X;
        let (top, left) = (tile / (n / COLS) * ROWS, tile % (n / COLS) * COLS);
        // K-tiles are counted on from one tile to the next. The count gives the slot and its phase.
        let (first, end) = (nth * k_tiles, (nth + 1) * k_tiles);
        if unit == CONSUMERS {
            for k_tile in first..end {
                let (slot, depth) = (k_tile % SLOTS, (k_tile - first) * BOX);
                let (to, landed) = (slots + slot * SLOT_BYTES, full + 8 * slot);
                // On the first lap this waits for the phase before the first, and so passes at once.
                ptx::mbarrier_wait(empty + 8 * slot, k_tile / SLOTS + 1);
                ptx::mbarrier_expect(landed, SLOT_BYTES);
                #[unroll]
                for i in 0..ROWS / BOX {
                    ptx::tma_load(
                        &a.map,
                        0u32,
                        a.first_row + top + i * BOX,
                        depth,
                        to + i * BOX_BYTES,
                        landed,
                        1usize,
                    );
                }
                #[unroll]
                for j in 0..COLS / BOX {
                    let to = to + (ROWS / BOX + j) * BOX_BYTES;
                    ptx::tma_load(&b.map, 0u32, b.first_row + depth, left + j * BOX, to, landed, 1usize);
                }
            }
        } else if unit < CONSUMERS {
            let mut sums = Array::<f32>::new(SUMS);
            #[unroll]
            for i in 0..SUMS {
                sums[i] = 0.0f32;
            }
            ptx::pin_sums(sums.as_mut_slice(), SUMS);
            for k_tile in first..end {
                let slot = slots + k_tile % SLOTS * SLOT_BYTES;
                ptx::mbarrier_wait(full + 8 * (k_tile % SLOTS), k_tile / SLOTS);
                ptx::wgmma_fence();
                #[unroll]
                for k_slice in 0..BOX / 16 {
                    // 16 deeper is 32 bytes along A's lines, and 16 lines of 128 bytes down B.
                    let a = ptx::wgmma_descriptor(slot + unit / 128 * BOX_BYTES + k_slice * 32);
                    let b = ptx::wgmma_descriptor(slot + ROWS / BOX * BOX_BYTES + k_slice * 2048);
                    ptx::wgmma::<E>(
                        sums.as_mut_slice(),
                        a,
                        b,
                        comptime![COLS as usize],
                        comptime![[false, true]],
                    );
                }
                ptx::wgmma_commit();
                // This k-tile keeps the tensor cores busy while the one before is handed back.
                ptx::wgmma_wait(1usize);
                if k_tile > first && unit.is_multiple_of(32) {
                    ptx::mbarrier_arrive(empty + 8 * ((k_tile - 1) % SLOTS));
                }
            }
            ptx::wgmma_wait(0usize);
            ptx::pin_sums(sums.as_mut_slice(), SUMS);
            if unit.is_multiple_of(32) {
                ptx::mbarrier_arrive(empty + 8 * ((end - 1) % SLOTS));
            }
            store::<E>(&sums, c, top + unit / 32 * 16 + unit % 32 / 4, left, n);
        }
    }
}

/// A unit has two columns of every eight (see `ptx::wgmma`). Neighbours trade them, so that four units
/// store 32 bytes in a row.
#[cube]
fn store<E: Float>(sums: &Array<f32>, c: &mut [Vector<E, Const<4>>], row: u32, left: u32, n: u32) {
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

pub unsafe fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix) -> Result<()> {
    let mapped = |matrix: &Matrix| {
        let map = tensor_maps(gpu, matrix.buffer(), &[(0, matrix.cols())]);
        map.map(|map| {
            MappedLaunch::new(map.arg(), (matrix.buffer().start() / matrix.cols()) as u32, matrix.arg())
        })
    };
    let [m, n, k] = [c.rows(), c.cols(), a.cols()].map(|side| side as u32);
    let (tiles, element) = (m / ROWS * (n / COLS), a.element().storage());
    let (grid, cube) = (
        CubeCount::Static(tiles.min(gpu.capabilities.processors as u32), 1, 1),
        CubeDim::new_1d(CONSUMERS + 32),
    );
    let (a, b) = (mapped(a)?, mapped(b)?);
    unsafe { wgmma_kernel::launch_unchecked(&gpu.client, grid, cube, a, b, c.arg(), n, k, tiles, element) };
    Ok(())
}
