//! Epilogues that add their sums to gradients in memory.

use cubecl::prelude::*;

use super::{Epilogue, EpilogueExpand, Quads};
use crate::{Quad, ptx};

/// For gradients that other cubes add to at the same time.
#[derive(CubeLaunch, CubeType)]
pub struct AtomicAdd {
    gradients: Box<[Atomic<f32>]>,
    /// Whether one instruction adds all four numbers of a quad.
    #[cube(comptime)]
    has_vector_atomics: bool,
}

#[cube]
impl Epilogue for AtomicAdd {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize) {
        #[unroll]
        for i in 0..count {
            let sum = sums[i];
            if comptime![self.has_vector_atomics] {
                let (x, y, z, w) =
                    (sum.extract(0usize), sum.extract(1usize), sum.extract(2usize), sum.extract(3usize));
                ptx::atomic_add_quad(&mut self.gradients, at.index(i), x, y, z, w);
            } else {
                #[unroll]
                for lane in 0..4usize {
                    self.gradients[at.index(i) * 4 + lane].fetch_add(sum.extract(lane));
                }
            }
        }
    }
}

/// For a copy of the gradients that is this cube's alone.
#[derive(CubeLaunch, CubeType)]
pub struct PlainAdd {
    gradients: Box<[Quad<f32>]>,
}

#[cube]
impl Epilogue for PlainAdd {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize) {
        #[unroll]
        for i in 0..count {
            self.gradients[at.index(i)] += sums[i];
        }
    }
}

/// One of the two, as the launch chooses.
#[derive(CubeLaunch, CubeType)]
pub struct EitherAdd {
    atomic: Sequence<AtomicAdd>,
    plain: Sequence<PlainAdd>,
}

#[cube]
impl Epilogue for EitherAdd {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize) {
        let is_atomic = self.atomic.len();
        if comptime![is_atomic > 0] {
            self.atomic.index_mut(0usize).finish(at, sums, count);
        } else {
            self.plain.index_mut(0usize).finish(at, sums, count);
        }
    }
}
