//! The loop over k with ordinary loads: stage a tile, wait for everyone, multiply, wait again.
//!
//! A small product has too few tiles to hide the latency of such waits behind each other. So a
//! cube may have several *split-K groups*, which take the tiles along k in turn, each with a slot and sums
//! of its own. The sums meet in epilogue staging.

use cubecl::prelude::*;

use crate::matmul::load::strip::Strip;
use crate::matmul::load::tile_loader::TileLoader;
use crate::matmul::load::{Feed, Sources};
use crate::matmul::multiply::{Accumulator, AccumulatorExpand, split_k_group};
use crate::matmul::{Loading, Tiling};

#[cube]
pub fn sum_with_loads<W: Numeric, N: Size, L: Strip, R: Strip, A: Accumulator<W, N>>(
    lhs: &[Vector<W, N>],
    rhs: &[Vector<W, N>],
    sources: &Sources<L, R>,
    feed: &mut Feed<W, N>,
    sums: &mut A,
    #[comptime] tiling: Tiling,
) {
    let (units, prefetch) = comptime![(tiling.group_units(), tiling.loading == Loading::Prefetch)];
    let mut a = TileLoader::new::<W, N>(&feed.lhs, units, comptime![sources.have_gaps]);
    let mut b = TileLoader::new::<W, N>(&feed.rhs, units, comptime![sources.have_gaps]);
    let (group, k_tiles) = (split_k_group(tiling), feed.k_tiles);
    if prefetch && group < k_tiles {
        a.fetch::<W, N, L>(lhs, &sources.lhs, group);
        b.fetch::<W, N, R>(rhs, &sources.rhs, group);
    }
    for turn in 0..k_tiles.div_ceil(tiling.split_k) {
        let k_tile = turn * tiling.split_k + group;
        let busy = comptime![tiling.split_k == 1] || k_tile < k_tiles;
        if busy {
            if comptime![!prefetch] {
                a.fetch::<W, N, L>(lhs, &sources.lhs, k_tile);
                b.fetch::<W, N, R>(rhs, &sources.rhs, k_tile);
            }
            a.put::<W, N>(&mut feed.lhs, group);
            b.put::<W, N>(&mut feed.rhs, group);
        }
        sync_cube();
        if prefetch && k_tile + tiling.split_k < k_tiles {
            // Nothing waits for these loads until `put`, so they travel during the arithmetic.
            a.fetch::<W, N, L>(lhs, &sources.lhs, k_tile + tiling.split_k);
            b.fetch::<W, N, R>(rhs, &sources.rhs, k_tile + tiling.split_k);
        }
        if busy {
            #[unroll]
            for k_slice in 0..comptime![tiling.k_slices()] {
                sums.read(&feed.lhs, &feed.rhs, group, k_slice, 0usize);
                sums.multiply(0usize);
            }
        }
        sync_cube();
    }
}
