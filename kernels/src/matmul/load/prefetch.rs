//! The loop over k with ordinary loads: stage a tile, wait for everyone, multiply, wait again.
//!
//! A small product has too few tiles to hide the latency of such rounds behind each other. So a
//! cube may have several *crews*, which take the tiles along k in turn, each with a slot and sums
//! of its own. The sums meet when they are drained.

use cubecl::prelude::*;

use crate::matmul::load::Feed;
use crate::matmul::load::tile_loader::Porter;
use crate::matmul::multiply::{Accumulator, AccumulatorExpand, crew};
use crate::matmul::{Loading, Tiling};

#[cube]
pub fn sum_in_rounds<W: Numeric, N: Size, A: Accumulator<W, N>>(
    lhs: &[Vector<W, N>],
    rhs: &[Vector<W, N>],
    feed: &mut Feed<W, N>,
    sums: &mut A,
    #[comptime] tiling: Tiling,
) {
    let (units, prefetch) = comptime![(tiling.crew_units(), tiling.loading == Loading::Prefetch)];
    let mut a = Porter::new::<W, N>(&feed.lhs_source, &feed.lhs, units);
    let mut b = Porter::new::<W, N>(&feed.rhs_source, &feed.rhs, units);
    let (crew, steps) = (crew(tiling), feed.steps);
    if prefetch && crew < steps {
        a.fetch::<W, N>(lhs, crew);
        b.fetch::<W, N>(rhs, crew);
    }
    for round in 0..steps.div_ceil(tiling.crews) {
        let step = round * tiling.crews + crew;
        let busy = comptime![tiling.crews == 1] || step < steps;
        if busy {
            if comptime![!prefetch] {
                a.fetch::<W, N>(lhs, step);
                b.fetch::<W, N>(rhs, step);
            }
            a.put::<W, N>(&mut feed.lhs, crew);
            b.put::<W, N>(&mut feed.rhs, crew);
        }
        sync_cube();
        if prefetch && step + tiling.crews < steps {
            // Nothing waits for these loads until `put`, so they travel during the arithmetic.
            a.fetch::<W, N>(lhs, step + tiling.crews);
            b.fetch::<W, N>(rhs, step + tiling.crews);
        }
        if busy {
            #[unroll]
            for layer in 0..comptime![tiling.layers()] {
                sums.read(&feed.lhs, &feed.rhs, crew, layer, 0usize);
                sums.multiply(0usize);
            }
        }
        sync_cube();
    }
}
