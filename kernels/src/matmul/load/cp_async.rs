//! The loop over k with `cp.async`: a ring of slots, filled several tiles ahead.
//!
//! Nothing in it waits for what it has just asked for. While one k-slice of a tile is multiplied,
//! the next is read into registers, and a share of the copies for a later tile is started. All
//! those copies at once would hold the reads up, since both go through one queue.

use cubecl::prelude::*;

use crate::matmul::Tiling;
use crate::matmul::load::strip::Strip;
use crate::matmul::load::tile_loader::TileLoader;
use crate::matmul::load::{Feed, Sources};
use crate::matmul::multiply::{Accumulator, AccumulatorExpand};
use crate::ptx;

/// Until the oldest k-tile under way has landed for all units. Every k-tile commits a batch of copies,
/// if only an empty one, so the batches that may still travel are always equally many.
#[cube]
fn wait_for_oldest(#[comptime] slots: usize) {
    ptx::cp_async_wait(comptime![slots - 2]);
    sync_cube();
}

#[cube]
pub fn sum_with_cp_async<W: Numeric, N: Size, L: Strip, R: Strip, A: Accumulator<W, N>>(
    lhs: &[Vector<W, N>],
    rhs: &[Vector<W, N>],
    sources: &Sources<L, R>,
    feed: &mut Feed<W, N>,
    sums: &mut A,
    #[comptime] tiling: Tiling,
) {
    let (slots, last) = comptime![(tiling.slots(), tiling.k_slices() - 1)];
    let a = TileLoader::new::<W, N>(&feed.lhs, comptime![tiling.units()], comptime![sources.have_gaps]);
    let b = TileLoader::new::<W, N>(&feed.rhs, comptime![tiling.units()], comptime![sources.have_gaps]);
    let k_tiles = feed.k_tiles;
    for k_tile in 0..slots - 1 {
        if k_tile < k_tiles {
            a.copy_async::<W, N, L>(lhs, &sources.lhs, k_tile, &mut feed.lhs, k_tile, comptime![(0, 1)]);
            b.copy_async::<W, N, R>(rhs, &sources.rhs, k_tile, &mut feed.rhs, k_tile, comptime![(0, 1)]);
        }
        ptx::cp_async_commit();
    }
    wait_for_oldest(slots);
    sums.read(&feed.lhs, &feed.rhs, 0usize, 0usize, 0usize);

    let mut slot = 0usize;
    // All units were done with the slot before this one when they met at the barrier.
    let mut free = comptime![slots - 1].runtime();
    for k_tile in 0..k_tiles {
        let ahead = k_tile + slots - 1;
        #[unroll]
        for k_slice in 0..last {
            sums.read(&feed.lhs, &feed.rhs, slot, comptime![k_slice + 1], comptime![(k_slice + 1) % 2]);
            if ahead < k_tiles {
                a.copy_async::<W, N, L>(
                    lhs,
                    &sources.lhs,
                    ahead,
                    &mut feed.lhs,
                    free,
                    comptime![(k_slice, last)],
                );
                b.copy_async::<W, N, R>(
                    rhs,
                    &sources.rhs,
                    ahead,
                    &mut feed.rhs,
                    free,
                    comptime![(k_slice, last)],
                );
            }
            sums.multiply(comptime![k_slice % 2]);
        }
        ptx::cp_async_commit();
        free = slot;
        slot = select(slot + 1 == slots, 0usize, slot + 1);
        if k_tile + 1 < k_tiles {
            wait_for_oldest(slots);
            sums.read(&feed.lhs, &feed.rhs, slot, 0usize, 0usize);
        }
        sums.multiply(comptime![last % 2]);
    }
    sync_cube();
}
