//! The loop over k with TMA: one unit asks the tensor memory accelerator for a whole k-tile.
//!
//! TMA works out the addresses, swizzles the lines, fills an overhang with zeros and counts the
//! bytes off an `mbarrier`. That leaves the planes nothing to do but read and multiply.
//!
//! ```text
//!              waits for `empty`              waits for `full`
//!     producer ─────────────────► slot 0 1 2 ─────────────────► consumers
//!              TMA signals `full`             they signal `empty`
//! ```

use cubecl::prelude::*;

use super::Feed;
use super::operand::Operand;
use super::stage::{Layout, VECTOR_BYTES};
use crate::matmul::multiply::{Accumulator, AccumulatorExpand};
use crate::matmul::tile::Tile;
use crate::matmul::{Form, Tiling};
use crate::ptx::{self, MBARRIER_BYTES};
use crate::tensor_map::{BOX, BOX_BYTES};

/// A ring of slots in shared memory, each with its two mbarriers. K-tiles are counted as they go
/// through it, from one tile of the output to the next.
#[derive(CubeType)]
pub struct Pipeline {
    /// The address of the shared memory.
    address: u32,
    #[cube(comptime)]
    form: Form,
    #[cube(comptime)]
    tiling: Tiling,
}

#[cube]
impl Pipeline {
    pub fn new(address: u32, #[comptime] form: Form, #[comptime] tiling: Tiling) -> Pipeline {
        Pipeline { address, form, tiling }
    }

    /// For one unit to call, before the others look. So many planes read each k-tile.
    pub fn prepare(&self, #[comptime] readers: usize) {
        #[unroll]
        for slot in 0..comptime![self.tiling.slots()] {
            ptx::mbarrier_init(self.full(slot), 1u32);
            ptx::mbarrier_init(self.empty(slot), comptime![readers as u32]);
        }
        ptx::fence_proxy_async();
    }

    pub fn slot(&self, k_tile: usize) -> usize {
        k_tile % comptime![self.tiling.slots()]
    }

    fn lap(&self, k_tile: usize) -> u32 {
        (k_tile / comptime![self.tiling.slots()]) as u32
    }

    pub fn mbarrier(&self, index: usize) -> u32 {
        self.address
            + comptime![(self.tiling.mbarriers_start(self.form) * VECTOR_BYTES) as u32]
            + index as u32 * MBARRIER_BYTES
    }

    fn full(&self, k_tile: usize) -> u32 {
        self.mbarrier(2 * self.slot(k_tile))
    }

    pub fn empty(&self, k_tile: usize) -> u32 {
        self.full(k_tile) + MBARRIER_BYTES
    }

    /// The address of one operand's part of a k-tile.
    pub fn address_of(&self, k_tile: usize, #[comptime] layout: Layout) -> u32 {
        let vectors = comptime![layout.start] + self.slot(k_tile) * comptime![layout.slot_vectors()];
        self.address + (vectors * VECTOR_BYTES) as u32
    }

    pub fn wait_until_full(&self, k_tile: usize) {
        ptx::mbarrier_wait(self.full(k_tile), self.lap(k_tile));
    }

    /// Until all have read what the slot held in the lap before.
    pub fn wait_until_empty(&self, k_tile: usize) {
        ptx::mbarrier_wait(self.empty(k_tile), self.lap(k_tile) + 1);
    }

    /// For one unit to call: has TMA fill the slot of `k_tile` with what lies at depth `k` of the strips.
    pub fn fill<W: Numeric, N: Size>(
        &self,
        k_tile: usize,
        lhs: &Operand<W, N>,
        rhs: &Operand<W, N>,
        strips: &Strips,
        k: usize,
    ) {
        let (tiling, form) = comptime![(self.tiling, self.form)];
        let (lhs_layout, rhs_layout) = comptime![(tiling.lhs_layout(form), tiling.rhs_layout(form))];
        let full = self.full(k_tile);
        ptx::mbarrier_expect(full, comptime![((tiling.m + tiling.n) / BOX) as u32 * BOX_BYTES]);
        let to = self.address_of(k_tile, lhs_layout);
        #[unroll]
        for nth in 0..comptime![tiling.m / BOX] {
            let (row, col) = strips.lhs.corner_of_box(nth, k, lhs_layout.along_k);
            ptx::tma_load(
                lhs.maps.index(0usize),
                strips.map,
                row,
                col,
                to + nth as u32 * BOX_BYTES,
                full,
                1usize,
            );
        }
        // The cubes of a cluster need the same boxes of the right operand. Each asks for its share, for all.
        let (to, share) = (self.address_of(k_tile, rhs_layout), comptime![tiling.n / BOX / tiling.cluster]);
        #[unroll]
        for own in 0..share {
            let nth = CUBE_POS % tiling.cluster * share + own;
            let (row, col) = strips.rhs.corner_of_box(nth, k, rhs_layout.along_k);
            ptx::tma_load(
                rhs.maps.index(0usize),
                strips.map,
                row,
                col,
                to + nth as u32 * BOX_BYTES,
                full,
                tiling.cluster,
            );
        }
    }
}

/// Where the part of an operand that a tile needs begins in its tensor map.
#[derive(CubeType)]
struct Strip {
    first_row: usize,
    /// The tile's first row or column of the output.
    side: usize,
}

#[cube]
impl Strip {
    fn corner_of_box(&self, nth: usize, k: usize, #[comptime] along_k: bool) -> (u32, u32) {
        let side = self.side + nth * BOX;
        ((self.first_row + select(along_k, side, k)) as u32, select(along_k, k, side) as u32)
    }
}

#[derive(CubeType)]
pub struct Strips {
    map: u32,
    lhs: Strip,
    rhs: Strip,
}

#[cube]
impl Strips {
    pub fn of<W: Numeric, N: Size>(
        lhs: &Operand<W, N>,
        rhs: &Operand<W, N>,
        tile: &Tile,
        #[comptime] form: Form,
    ) -> Strips {
        let lhs_cols = select(comptime![form == Form::LeftTransposed], tile.m, tile.k);
        let rhs_cols = select(comptime![form == Form::RightTransposed], tile.k, tile.n);
        Strips {
            map: tile.product as u32,
            lhs: Strip { first_row: (lhs.start + tile.lhs_start) / lhs_cols, side: tile.row },
            rhs: Strip { first_row: (rhs.start + tile.rhs_start) / rhs_cols, side: tile.col },
        }
    }

    /// For one unit to call, before the cube first fills a slot from these matrices.
    pub fn acquire<W: Numeric, N: Size>(&self, lhs: &Operand<W, N>, rhs: &Operand<W, N>) {
        ptx::acquire_tensor_map(lhs.maps.index(0usize), self.map);
        ptx::acquire_tensor_map(rhs.maps.index(0usize), self.map);
    }
}

/// Without a producer of its own: the planes that multiply take turns to ask for the next k-tile.
#[cube]
pub fn sum_with_tma<W: Numeric, N: Size, A: Accumulator<W, N>>(
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    tile: &Tile,
    feed: &mut Feed<W, N>,
    sums: &mut A,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    let (slots, last, plane) = comptime![(tiling.slots(), tiling.k_slices() - 1, tiling.plane())];
    let pipeline = Pipeline::new(ptx::shared_address(&mut feed.lhs.memory), form, tiling);
    let (strips, k_tiles, unit) =
        (Strips::of::<W, N>(lhs, rhs, tile, form), feed.k_tiles, UNIT_POS_X as usize);
    if unit == 0 {
        strips.acquire::<W, N>(lhs, rhs);
        pipeline.prepare(comptime![tiling.planes()]);
        for k_tile in 0..k_tiles.min(slots) {
            pipeline.fill::<W, N>(k_tile, lhs, rhs, &strips, k_tile * tiling.k);
        }
    }
    sync_cube();
    pipeline.wait_until_full(0usize);
    sums.read(&feed.lhs, &feed.rhs, 0usize, 0usize, 0usize);

    // A lap is unrolled, so that each read's address is a constant.
    for lap in 0..k_tiles.div_ceil(slots) {
        #[unroll]
        for slot in 0..slots {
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
                        let ahead = k_tile + slots - 1;
                        if unit == comptime![slot % tiling.planes() * plane] && k_tile > 0 && ahead < k_tiles
                        {
                            pipeline.wait_until_empty(ahead);
                            pipeline.fill::<W, N>(ahead, lhs, rhs, &strips, ahead * tiling.k);
                        }
                    }
                }
                // An mbarrier does not order this plane's reads before TMA's writes. Without the
                // fence, a busy device now and then reads the next k-tile.
                ptx::fence_proxy_async();
                sync_plane();
                if unit.is_multiple_of(plane) {
                    ptx::mbarrier_arrive(pipeline.empty(slot));
                }
                if k_tile + 1 < k_tiles {
                    pipeline.wait_until_full(k_tile + 1);
                }
                // After the last k-tile this reads leftovers that nothing multiplies. Outside the
                // branch, the reads can overlap the last k-slice.
                sums.read(&feed.lhs, &feed.rhs, comptime![(slot + 1) % slots], 0usize, 0usize);
                sums.multiply(comptime![last % 2]);
            }
        }
    }
    sync_cube();
}
