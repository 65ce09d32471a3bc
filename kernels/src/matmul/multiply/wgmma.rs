//! Hopper's `wgmma`: four planes, a *warpgroup*, multiply straight from shared memory, and go on
//! with other work meanwhile.
//!
//! A cube stays on its multiprocessor and takes one tile after another (a persistent grid). Its
//! planes have different roles:
//!
//! ```text
//!     planes 0 to 3   consumer warpgroup 0    wgmma, then the epilogue
//!     planes 4 to 7   consumer warpgroup 1    the same
//!     plane 8         producer                keeps the pipeline full, across tiles
//!     planes 9 to 11  spare                   return at once, for the caller to use
//! ```
//!
//! The consumers either share each tile, half of its rows each, or take whole tiles by turns
//! (ping-pong), so that one multiplies while the other is in its epilogue.

use cubecl::prelude::*;

use crate::matmul::epilogue::Epilogue;
use crate::matmul::epilogue::plane_staging::deliver_from_plane;
use crate::matmul::load::operand::Operand;
use crate::matmul::load::stage::{ALIGNMENT, Layout};
use crate::matmul::load::tma::{Pipeline, Strips};
use crate::matmul::sizes::{CONSUMER_PLANES, PLANE, WARPGROUP};
use crate::matmul::tile::{Schedule, ScheduleExpand, Tile};
use crate::matmul::{Form, Tiling};
use crate::tensor_map::{BOX, BOX_BYTES};
use crate::{Quad, ptx};

/// Each unit is launched with 168 registers. Then the consumers take what the others do not need.
const PRODUCER_REGISTERS: usize = 72;
const CONSUMER_REGISTERS: usize = 216;

#[cube]
pub fn multiply_tiles<E: Float, W: Numeric, N: Size, S: Schedule, P: Epilogue>(
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    schedule: &S,
    epilogue: &mut P,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    let mut memory =
        Shared::<[Quad<f32>]>::new_aligned_slice(comptime![tiling.shared_vectors(form)], ALIGNMENT);
    let (pipeline, unit) =
        (Pipeline::new(ptx::shared_address(&mut memory), form, tiling), UNIT_POS_X as usize);
    if unit == 0 {
        ptx::mbarrier_init(turn(&pipeline, 0usize, tiling), 4u32);
        ptx::mbarrier_init(turn(&pipeline, 1usize, tiling), 4u32);
        pipeline.prepare(comptime![CONSUMER_PLANES / tiling.tiles_at_once() * tiling.cluster]);
    }
    if comptime![tiling.cluster > 1] {
        ptx::sync_cluster()
    } else {
        sync_cube()
    }

    if unit < CONSUMER_PLANES * PLANE {
        ptx::set_registers(CONSUMER_REGISTERS, true);
        consume::<E, S, P>(&pipeline, &mut memory, schedule, epilogue, form, tiling);
    } else {
        ptx::set_registers(PRODUCER_REGISTERS, false);
        if unit == CONSUMER_PLANES * PLANE {
            produce::<W, N, S>(&pipeline, lhs, rhs, schedule, form, tiling);
        }
    }
}

/// How many of the schedule's tiles fall to this cube. The cubes of a cluster get equally many.
#[cube]
fn own_tiles<S: Schedule>(schedule: &S, #[comptime] tiling: Tiling) -> usize {
    (schedule.count(tiling) - CUBE_POS).div_ceil(CUBE_COUNT)
}

/// For ping-pong: the mbarrier at which a warpgroup is given the tensor cores.
#[cube]
fn turn(pipeline: &Pipeline, warpgroup: usize, #[comptime] tiling: Tiling) -> u32 {
    pipeline.mbarrier(comptime![2 * tiling.slots()] + warpgroup)
}

#[cube]
fn produce<W: Numeric, N: Size, S: Schedule>(
    pipeline: &Pipeline,
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    schedule: &S,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    let mut k_tile = 0usize;
    let mut last_product = 0usize;
    for nth in 0..own_tiles::<S>(schedule, tiling) {
        let tile = schedule.tile(CUBE_POS + nth * CUBE_COUNT, tiling);
        let strips = Strips::of::<W, N>(lhs, rhs, &tile, form);
        if nth == 0 || tile.product != last_product {
            strips.acquire::<W, N>(lhs, rhs);
        }
        last_product = tile.product;
        for k in range_stepped(0, tile.k, tiling.k) {
            pipeline.wait_until_empty(k_tile);
            pipeline.fill::<W, N>(k_tile, lhs, rhs, &strips, k);
            k_tile += 1;
        }
    }
    // A cube must outlive the arrivals that its cluster still sends it.
    if comptime![tiling.cluster > 1] {
        for ahead in 0..comptime![tiling.slots()] {
            pipeline.wait_until_empty(k_tile + ahead);
        }
    }
}

#[cube]
fn consume<E: Float, S: Schedule, P: Epilogue>(
    pipeline: &Pipeline,
    memory: &mut Shared<[Quad<f32>]>,
    schedule: &S,
    epilogue: &mut P,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    let (at_once, blocks) = comptime![(tiling.tiles_at_once(), tiling.warpgroup_rows() / BOX)];
    let (unit, warpgroup) = (UNIT_POS_X as usize, UNIT_POS_X as usize / WARPGROUP);
    let first_block = select(at_once == 1, warpgroup * blocks, 0usize);
    let mut first_k_tile = 0usize;
    for nth in 0..own_tiles::<S>(schedule, tiling) {
        let tile = schedule.tile(CUBE_POS + nth * CUBE_COUNT, tiling);
        if nth % at_once == warpgroup % at_once {
            if comptime![at_once == 2] {
                // Warpgroup 0 has the first turn without being given it.
                ptx::mbarrier_wait(turn(pipeline, warpgroup, tiling), (nth / 2 + 1 - warpgroup) as u32);
            }
            let mut sums = start_sums::<E>(pipeline, &tile, first_k_tile, first_block, form, tiling);
            if comptime![at_once == 2] && unit.is_multiple_of(PLANE) {
                ptx::mbarrier_arrive(turn(pipeline, 1 - warpgroup, tiling));
            }
            ptx::wgmma_wait(0usize);
            release(pipeline, first_k_tile + tile.k / tiling.k - 1, tiling);
            #[unroll]
            for block in 0..blocks {
                ptx::pin_sums(sums.index_mut(block).as_mut_slice(), comptime![tiling.n / 2]);
            }
            #[unroll]
            for block in 0..blocks {
                let row = (first_block + block) * BOX + unit % WARPGROUP / PLANE * 16;
                let is_last = comptime![block + 1 == blocks];
                deliver_from_plane::<P>(
                    sums.index(block),
                    memory,
                    &tile,
                    row,
                    epilogue,
                    comptime![tiling.plane_staging(form, is_last)],
                );
            }
        }
        first_k_tile += tile.k / tiling.k;
    }
}

/// The sums of each of the warpgroup's blocks of 64 rows. The last k-tile is still under way.
#[cube]
fn start_sums<E: Float>(
    pipeline: &Pipeline,
    tile: &Tile,
    first_k_tile: usize,
    first_block: usize,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) -> Sequence<Array<f32>> {
    let (lhs, rhs) = comptime![(tiling.lhs_layout(form), tiling.rhs_layout(form))];
    let (blocks, transposed) = comptime![(tiling.warpgroup_rows() / BOX, [!lhs.along_k, !rhs.along_k])];
    let mut sums = Sequence::<Array<f32>>::new();
    #[unroll]
    for _ in 0..blocks {
        let mut block = Array::<f32>::new(comptime![tiling.n / 2]);
        #[unroll]
        for i in 0..comptime![tiling.n / 2] {
            block[i] = 0.0f32;
        }
        ptx::pin_sums(block.as_mut_slice(), comptime![tiling.n / 2]);
        sums.push(block);
    }
    for k_tile in first_k_tile..first_k_tile + tile.k / tiling.k {
        let a = ptx::wgmma_descriptor(pipeline.address_of(k_tile, lhs) + first_block as u32 * BOX_BYTES);
        let b = ptx::wgmma_descriptor(pipeline.address_of(k_tile, rhs));
        pipeline.wait_until_full(k_tile);
        ptx::wgmma_fence();
        #[unroll]
        for k_slice in 0..comptime![tiling.k_slices()] {
            #[unroll]
            for block in 0..blocks {
                let (a, b) =
                    (a + comptime![offset(lhs, block, k_slice)], b + comptime![offset(rhs, 0, k_slice)]);
                ptx::wgmma::<E>(sums.index_mut(block).as_mut_slice(), a, b, tiling.n, transposed);
            }
        }
        ptx::wgmma_commit();
        // This k-tile keeps the tensor cores busy while the one before is handed back.
        ptx::wgmma_wait(1usize);
        if k_tile > first_k_tile {
            release(pipeline, k_tile - 1, tiling);
        }
    }
    sums
}

/// What to add to a descriptor for a k-slice of a box, in its units of 16 bytes.
fn offset(layout: Layout, nth_box: usize, k_slice: usize) -> u64 {
    let slice_bytes = if layout.along_k { 16 * 2 } else { 16 * BOX * 2 };
    (nth_box * BOX_BYTES as usize + k_slice * slice_bytes) as u64 / 16
}

/// Tells each producer that writes to a slot that this plane has done with it.
#[cube]
fn release(pipeline: &Pipeline, k_tile: usize, #[comptime] tiling: Tiling) {
    let lane = UNIT_POS_X as usize % PLANE;
    if lane < tiling.cluster {
        if comptime![tiling.cluster > 1] {
            ptx::mbarrier_arrive_in(pipeline.empty(k_tile), lane as u32);
        } else {
            ptx::mbarrier_arrive(pipeline.empty(k_tile));
        }
    }
}
