//! The loop over k with asynchronous copies: a ring of slots, filled several tiles ahead.
//!
//! Nothing in it waits for what it has just asked for. While one layer of a tile is multiplied,
//! the next is read into registers, and a share of the copies for a later tile is started. All
//! those copies at once would hold the reads up, since both go through one queue.

use cubecl::prelude::barrier::Barrier;
use cubecl::prelude::*;

use crate::matmul::Tiling;
use crate::matmul::load::Feed;
use crate::matmul::load::tile_loader::Porter;
use crate::matmul::multiply::{Accumulator, AccumulatorExpand};

/// A barrier for each slot. It opens when the slot's copies have landed and all units have arrived.
#[derive(CubeType)]
struct Ring {
    barriers: Sequence<Shared<Barrier>>,
    #[cube(comptime)]
    slots: usize,
}

// Barriers cannot be indexed at run time, so these look for the slot. All units agree on it.
#[cube]
impl Ring {
    fn new(#[comptime] slots: usize) -> Ring {
        let mut barriers = Sequence::new();
        #[unroll]
        for _ in 0..slots {
            barriers.push(Barrier::shared(CUBE_DIM, UNIT_POS_X == 0));
        }
        Ring { barriers, slots }
    }

    fn expect_copies(&self, slot: usize) {
        #[unroll]
        for i in 0..self.slots {
            if slot == i {
                self.barriers[i].commit_copy_async();
            }
        }
    }

    fn wait(&self, slot: usize) {
        #[unroll]
        for i in 0..self.slots {
            if slot == i {
                self.barriers[i].arrive_and_wait();
            }
        }
    }
}

#[cube]
pub fn sum_through_ring<W: Numeric, N: Size, A: Accumulator<W, N>>(
    lhs: &[Vector<W, N>],
    rhs: &[Vector<W, N>],
    feed: &mut Feed<W, N>,
    sums: &mut A,
    #[comptime] tiling: Tiling,
) {
    let (slots, last) = comptime![(tiling.slots(), tiling.layers() - 1)];
    let a = Porter::new::<W, N>(&feed.lhs_source, &feed.lhs, comptime![tiling.units()]);
    let b = Porter::new::<W, N>(&feed.rhs_source, &feed.rhs, comptime![tiling.units()]);
    let (ring, steps) = (Ring::new(slots), feed.steps);
    for step in 0..steps.min(slots - 1) {
        a.copy_async::<W, N>(lhs, step, &mut feed.lhs, step, 0usize, 1usize);
        b.copy_async::<W, N>(rhs, step, &mut feed.rhs, step, 0usize, 1usize);
        ring.expect_copies(step);
    }
    ring.wait(0usize);
    sums.read(&feed.lhs, &feed.rhs, 0usize, 0usize, 0usize);

    let mut slot = 0usize;
    // All units were done with the slot before this one when its barrier opened.
    let mut free = comptime![slots - 1].runtime();
    for step in 0..steps {
        let ahead = step + slots - 1;
        #[unroll]
        for layer in 0..last {
            sums.read(&feed.lhs, &feed.rhs, slot, comptime![layer + 1], comptime![(layer + 1) % 2]);
            if ahead < steps {
                a.copy_async::<W, N>(lhs, ahead, &mut feed.lhs, free, layer, last);
                b.copy_async::<W, N>(rhs, ahead, &mut feed.rhs, free, layer, last);
            }
            sums.multiply(comptime![layer % 2]);
        }
        if ahead < steps {
            ring.expect_copies(free);
        }
        free = slot;
        slot = select(slot + 1 == slots, 0usize, slot + 1);
        if step + 1 < steps {
            ring.wait(slot);
            sums.read(&feed.lhs, &feed.rhs, slot, 0usize, 0usize);
        }
        sums.multiply(comptime![last % 2]);
    }
    sync_cube();
}
