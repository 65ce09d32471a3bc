//! The loop over k with bulk copies: one unit asks Hopper's copy engine (TMA) for a whole tile.
//!
//! The engine works out the addresses, swizzles the lines, fills an overhang with zeros and counts
//! the bytes off a barrier. That leaves the planes nothing to do but read and multiply.

use cubecl::prelude::barrier::Barrier;
use cubecl::prelude::*;

use crate::matmul::Tiling;
use crate::matmul::load::Feed;
use crate::matmul::load::operand::Operand;
use crate::matmul::load::stage::{Stage, VECTOR_BYTES};
use crate::matmul::multiply::{Accumulator, AccumulatorExpand};
use crate::matmul::tile::Tile;

/// Asks for the tile at depth `k` of the strip at `corner`, one panel at a time.
#[cube]
fn request<W: Numeric, N: Size>(
    operand: &Operand<W, N>,
    tile: &Tile,
    corner: usize,
    k: usize,
    stage: &mut Stage<W, N>,
    slot: usize,
    landed: &Barrier,
) {
    let layout = comptime![stage.layout];
    let (row, col) = (select(layout.along_k, corner, k), select(layout.along_k, k, corner));
    // Maps, like barriers, cannot be indexed at run time.
    #[unroll]
    for map in 0..operand.maps.len() {
        if tile.product == map {
            #[unroll]
            for panel in 0..comptime![layout.across / layout.panel()] {
                let first = comptime![panel * layout.panel()];
                let to = stage.moved(slot, 0usize, 0usize, first);
                let col = col + first * layout.vector;
                landed.tma_load_2d(&operand.maps[map], &mut stage.memory[to..to + 1], row as i32, col as i32);
            }
        }
    }
}

/// A ring of slots with two barriers each. A barrier is used once a lap, and waiting names the lap.
#[derive(CubeType)]
struct Slots {
    /// Opens when the slot's bytes are all there.
    landed: Sequence<Shared<Barrier>>,
    /// Opens when every plane has read the slot.
    freed: Sequence<Shared<Barrier>>,
    #[cube(comptime)]
    tiling: Tiling,
}

#[cube]
impl Slots {
    fn new(#[comptime] tiling: Tiling) -> Slots {
        let (mut landed, mut freed) = (Sequence::new(), Sequence::new());
        #[unroll]
        for _ in 0..comptime![tiling.slots()] {
            landed.push(Barrier::shared_uninit());
            freed.push(Barrier::shared_uninit());
        }
        Slots { landed, freed, tiling }
    }

    /// For one unit to call, before the others look.
    fn prepare(&self) {
        #[unroll]
        for slot in 0..comptime![self.tiling.slots()] {
            self.landed[slot].init_manual(1u32);
            self.freed[slot].init_manual(comptime![self.tiling.planes() as u32]);
        }
        sync_async_proxy_shared();
    }

    /// For one unit to call: starts filling a slot with both operands' tiles number `k-tile`.
    fn fill<W: Numeric, N: Size>(
        &self,
        lhs: &Operand<W, N>,
        rhs: &Operand<W, N>,
        tile: &Tile,
        feed: &mut Feed<W, N>,
        k_tile: usize,
        #[comptime] slot: usize,
    ) {
        let bytes = comptime![
            (VECTOR_BYTES * (feed.lhs.layout.slot_vectors() + feed.rhs.layout.slot_vectors())) as u32
        ];
        let k = tile.first_k + k_tile * comptime![self.tiling.k];
        self.landed[slot].arrive_and_expect_tx(1u32, bytes);
        request::<W, N>(lhs, tile, tile.row, k, &mut feed.lhs, slot, &self.landed[slot]);
        request::<W, N>(rhs, tile, tile.col, k, &mut feed.rhs, slot, &self.landed[slot]);
    }

    /// Says that this plane has read a slot. Barriers do not order its reads before the copy
    /// engine's writes: without the fence, a busy device now and then reads the next tile.
    fn free(&self, #[comptime] slot: usize) {
        sync_async_proxy_shared();
        sync_plane();
        if UNIT_POS_X.is_multiple_of(comptime![self.tiling.plane() as u32]) {
            self.freed[slot].arrive();
        }
    }

    fn wait_until_landed(&self, #[comptime] slot: usize, k_tile: usize) {
        self.landed[slot].wait_parity(self.lap_parity(k_tile));
    }

    fn wait_until_freed(&self, #[comptime] slot: usize, k_tile: usize) {
        self.freed[slot].wait_parity(self.lap_parity(k_tile));
    }

    fn lap_parity(&self, k_tile: usize) -> u32 {
        (k_tile / comptime![self.tiling.slots()] % 2) as u32
    }
}

#[cube]
pub fn sum_with_tma<W: Numeric, N: Size, A: Accumulator<W, N>>(
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    tile: &Tile,
    feed: &mut Feed<W, N>,
    sums: &mut A,
    #[comptime] tiling: Tiling,
) {
    let (slots, last) = comptime![(tiling.slots(), tiling.k_slices() - 1)];
    let (ring, k_tiles) = (Slots::new(tiling), feed.k_tiles);
    if UNIT_POS_X == 0 {
        ring.prepare();
        #[unroll]
        for slot in 0..slots {
            if slot < k_tiles {
                ring.fill::<W, N>(lhs, rhs, tile, feed, slot, slot);
            }
        }
    }
    sync_cube();
    ring.wait_until_landed(0usize, 0usize);
    sums.read(&feed.lhs, &feed.rhs, 0usize, 0usize, 0usize);

    for lap in 0..k_tiles.div_ceil(slots) {
        #[unroll]
        for slot in 0..slots {
            let (before, next) = comptime![((slot + slots - 1) % slots, (slot + 1) % slots)];
            // Planes take turns to ask, so that none falls behind.
            let asks = UNIT_POS_X as usize == comptime![slot % tiling.planes() * tiling.plane()];
            let k_tile = lap * slots + slot;
            if k_tile < k_tiles {
                #[unroll]
                for k_slice in 0..last {
                    sums.read(
                        &feed.lhs,
                        &feed.rhs,
                        slot,
                        comptime![k_slice + 1],
                        comptime![(k_slice + 1) % 2],
                    );
                    sums.multiply(comptime![k_slice % 2]);
                    // One k-slice into a k-tile, the other planes have mostly left the slot before.
                    if comptime![k_slice == 0] {
                        let refills = asks && k_tile > 0 && k_tile - 1 + slots < k_tiles;
                        if refills {
                            ring.wait_until_freed(before, k_tile - 1);
                            ring.fill::<W, N>(lhs, rhs, tile, feed, k_tile - 1 + slots, before);
                        }
                    }
                }
                ring.free(slot);
                if k_tile + 1 < k_tiles {
                    ring.wait_until_landed(next, k_tile + 1);
                }
                // After the last tile this reads leftovers that nothing multiplies. Outside the
                // branch, the reads can overlap the last k-slice.
                sums.read(&feed.lhs, &feed.rhs, next, 0usize, 0usize);
                sums.multiply(comptime![last % 2]);
            }
        }
    }
    sync_cube();
}
