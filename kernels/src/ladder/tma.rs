//! Rung 9: TMA, the tensor memory accelerator of Hopper.
//!
//! TMA is a copy engine. Given a *tensor map*, which describes a matrix, it copies a box to shared memory and
//! swizzles it. One unit starts the copies, and no operand passes through a register. That makes it cheap to
//! keep three k-tiles under way, in a ring of four slots.
//!
//! Each slot has an *mbarrier*. It counts the bytes that have landed, and flips its *phase* when all have.
//!
//! ```text
//!     slot          0          1          2          3
//!     k-tile        4          5          2          3
//!                   requested  requested  multiplied landed
//! ```

use cubecl::prelude::*;

use super::wgmma::{BOX, COLS, ROWS, SLOT_BYTES, UNITS, multiply, store, zeros};
use crate::tensor_map::{BOX_BYTES, tensor_maps};
use crate::{Gpu, Matrix, Result, ptx};

pub const SLOTS: u32 = 4;

/// One operand's tensor map, and the row of it in which the matrix begins.
#[derive(CubeLaunch, CubeType)]
pub struct Mapped {
    pub map: Box<[u32]>,
    first_row: u32,
    /// Named only so that CubeCL keeps it allocated until the launch has run.
    _matrix: Box<[u32]>,
}

#[cube(launch_unchecked)]
fn tma_kernel<E: Float>(
    a: Mapped,
    b: Mapped,
    c: &mut [Vector<E, Const<4>>],
    n: u32,
    k: u32,
    #[define(E)] _element: StorageType,
) {
    // The slots, and then their mbarriers.
    let mut memory =
        Shared::<[u64]>::new_aligned_slice(comptime![(SLOTS * (SLOT_BYTES / 8 + 1)) as usize], 1024usize);
    let (slots, unit) = (ptx::shared_address(&mut memory), UNIT_POS_X);
    let full = slots + SLOTS * SLOT_BYTES;
    let (top, left, k_tiles) = (CUBE_POS_Y * ROWS, CUBE_POS_X * COLS, k / BOX);
    if unit == 0 {
        // CubeCL drops shared memory that it sees no use of.
        memory[0] = 0u64;
        for slot in 0..SLOTS {
            ptx::mbarrier_init(full + 8 * slot, 1u32);
        }
        ptx::fence_proxy_async();
        ptx::acquire_tensor_map(&a.map, 0u32);
        ptx::acquire_tensor_map(&b.map, 0u32);
        for k_tile in 0..k_tiles.min(SLOTS - 1) {
            fetch(&a, &b, top, left, k_tile * BOX, slots + k_tile * SLOT_BYTES, full + 8 * k_tile);
        }
    }
    sync_cube();

    let mut sums = zeros();
    for k_tile in 0..k_tiles {
        ptx::mbarrier_wait(full + 8 * (k_tile % SLOTS), k_tile / SLOTS);
        multiply::<E>(&mut sums, slots + k_tile % SLOTS * SLOT_BYTES);
        // After the barrier no warpgroup still reads the k-tile before, so its slot can be filled again.
        ptx::wgmma_wait(1usize);
        sync_cube();
        let next = k_tile + SLOTS - 1;
        if unit == 0 && next < k_tiles {
            let slot = next % SLOTS;
            fetch(&a, &b, top, left, next * BOX, slots + slot * SLOT_BYTES, full + 8 * slot);
        }
    }
    ptx::wgmma_wait(0usize);
    store::<E>(&mut sums, c, top, left, n);
}

/// Starts to copy the k-tile at `depth` into the slot at the address `to`. The mbarrier `full` counts its bytes.
#[cube]
pub fn fetch(a: &Mapped, b: &Mapped, top: u32, left: u32, depth: u32, to: u32, full: u32) {
    ptx::mbarrier_expect(full, SLOT_BYTES);
    #[unroll]
    for i in 0..ROWS / BOX {
        ptx::tma_load(&a.map, 0u32, a.first_row + top + i * BOX, depth, to + i * BOX_BYTES, full, 1usize);
    }
    #[unroll]
    for j in 0..COLS / BOX {
        let to = to + (ROWS / BOX + j) * BOX_BYTES;
        ptx::tma_load(&b.map, 0u32, b.first_row + depth, left + j * BOX, to, full, 1usize);
    }
}

pub fn mapped<R: Runtime>(gpu: &Gpu<R>, matrix: &Matrix) -> Result<MappedLaunch<R>> {
    let map = tensor_maps(gpu, matrix.buffer(), &[(0, matrix.cols())])?;
    Ok(MappedLaunch::new(map.arg(), (matrix.buffer().start() / matrix.cols()) as u32, matrix.arg()))
}

pub unsafe fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix) -> Result<()> {
    let [m, n, k] = [c.rows(), c.cols(), a.cols()].map(|side| side as u32);
    let (grid, cube) = (CubeCount::Static(n / COLS, m / ROWS, 1), CubeDim::new_1d(UNITS));
    let element = a.element().storage();
    let (a, b) = (mapped(gpu, a)?, mapped(gpu, b)?);
    unsafe { tma_kernel::launch_unchecked(&gpu.client, grid, cube, a, b, c.arg(), n, k, element) };
    Ok(())
}
