//! Rung 10: a producer warp.
//!
//! In rung 9 the whole cube meets at a barrier for each k-tile, and the tensor cores idle while a cube starts.
//! Here a further plane, the *producer*, does nothing but request k-tiles, and the two warpgroups, the
//! *consumers*, multiply them. Each slot gets a second mbarrier, at which the consumers *arrive* to hand it back.
//!
//! ```text
//!     producer ── full ──► consumers
//!              ◄─ empty ──
//! ```
//!
//! A cube takes tile after tile, so the producer is well into the next one while the consumers store.

use cubecl::prelude::*;

use super::tma::{Mapped, SLOTS, fetch, mapped};
use super::wgmma::{BOX, COLS, ROWS, SLOT_BYTES, UNITS as CONSUMERS, multiply, store, zeros};
use crate::{Gpu, Matrix, Result, ptx};

#[cube(launch_unchecked)]
fn producer_kernel<E: Float>(
    a: Mapped,
    b: Mapped,
    c: &mut [Vector<E, Const<4>>],
    n: u32,
    k: u32,
    tiles: u32,
    #[define(E)] _element: StorageType,
) {
    // The slots, and then their mbarriers.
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
                // On the first lap this waits for the phase before the first, and so passes at once.
                ptx::mbarrier_wait(empty + 8 * slot, k_tile / SLOTS + 1);
                fetch(&a, &b, top, left, depth, slots + slot * SLOT_BYTES, full + 8 * slot);
            }
        } else if unit < CONSUMERS {
            let mut sums = zeros();
            for k_tile in first..end {
                ptx::mbarrier_wait(full + 8 * (k_tile % SLOTS), k_tile / SLOTS);
                multiply::<E>(&mut sums, slots + k_tile % SLOTS * SLOT_BYTES);
                // This k-tile keeps the tensor cores busy while the one before is handed back.
                ptx::wgmma_wait(1usize);
                if k_tile > first && unit.is_multiple_of(32) {
                    ptx::mbarrier_arrive(empty + 8 * ((k_tile - 1) % SLOTS));
                }
            }
            ptx::wgmma_wait(0usize);
            if unit.is_multiple_of(32) {
                ptx::mbarrier_arrive(empty + 8 * ((end - 1) % SLOTS));
            }
            store::<E>(&mut sums, c, top, left, n);
        }
    }
}

pub unsafe fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix) -> Result<()> {
    let [m, n, k] = [c.rows(), c.cols(), a.cols()].map(|side| side as u32);
    let (tiles, element) = (m / ROWS * (n / COLS), a.element().storage());
    let (grid, cube) = (
        CubeCount::Static(tiles.min(gpu.capabilities.processors as u32), 1, 1),
        CubeDim::new_1d(CONSUMERS + 32),
    );
    let (a, b) = (mapped(gpu, a)?, mapped(gpu, b)?);
    unsafe {
        producer_kernel::launch_unchecked(&gpu.client, grid, cube, a, b, c.arg(), n, k, tiles, element)
    };
    Ok(())
}
