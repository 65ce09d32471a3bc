//! One unit's share of carrying tiles from global memory to a stage, 16 bytes at a time.

use cubecl::prelude::*;

use super::stage::Stage;
use super::strip::{Copies, NOWHERE, Strip, StripExpand, own_vector};
use crate::{Quad, ptx};

#[derive(CubeType)]
pub struct TileLoader {
    /// Where its first vector goes.
    place: usize,
    /// The vectors between `fetch` and `put`, as words: 16-bit elements would get a register each.
    held: Array<Quad<u32>>,
    #[cube(comptime)]
    copies: usize,
    #[cube(comptime)]
    copy_lines: usize,
    /// Whether some vectors lie [`NOWHERE`].
    #[cube(comptime)]
    has_gaps: bool,
}

#[cube]
impl TileLoader {
    /// For one of `units` units that carry a tile together.
    pub fn new<W: Numeric, N: Size>(
        stage: &Stage<W, N>,
        #[comptime] units: usize,
        #[comptime] has_gaps: bool,
    ) -> Self {
        let shared = comptime![Copies { layout: stage.layout, units }];
        let (line, vector) = own_vector(shared);
        let (copies, copy_lines) = comptime![(shared.count(), shared.lines())];
        TileLoader {
            place: stage.place(line, vector),
            held: Array::new(copies),
            copies,
            copy_lines,
            has_gaps,
        }
    }

    /// Reads this unit's vectors of a k-tile into registers.
    pub fn fetch<W: Numeric, N: Size, S: Strip>(
        &mut self,
        global: &[Vector<W, N>],
        strip: &S,
        k_tile: usize,
    ) {
        #[unroll]
        for copy in 0..self.copies {
            let from = strip.locate(k_tile, copy);
            if comptime![self.has_gaps] {
                self.held[copy] = Quad::new(0u32);
                if from != NOWHERE {
                    self.held[copy] = Quad::reinterpret(global[from]);
                }
            } else {
                self.held[copy] = Quad::reinterpret(global[from]);
            }
        }
    }

    /// Writes what `fetch` read into a slot.
    pub fn put<W: Numeric, N: Size>(&self, stage: &mut Stage<W, N>, slot: usize) {
        #[unroll]
        for copy in 0..self.copies {
            let to = stage.moved(slot, self.place, comptime![copy * self.copy_lines], 0usize);
            stage.memory[to] = Vector::reinterpret(self.held[copy]);
        }
    }

    /// Starts copying one of some parts of a k-tile into a slot, past the registers.
    pub fn copy_async<W: Numeric, N: Size, S: Strip>(
        &self,
        global: &[Vector<W, N>],
        strip: &S,
        k_tile: usize,
        stage: &mut Stage<W, N>,
        slot: usize,
        #[comptime] part_of: (usize, usize),
    ) {
        let first = comptime![(part_of.0 * self.copies).div_ceil(part_of.1)];
        let end = comptime![((part_of.0 + 1) * self.copies).div_ceil(part_of.1)];
        #[unroll]
        for copy in first..end {
            let from = strip.locate(k_tile, copy);
            let to = stage.moved(slot, self.place, comptime![copy * self.copy_lines], 0usize);
            if comptime![self.has_gaps] {
                let (from, bytes) =
                    (select(from == NOWHERE, 0usize, from), select(from == NOWHERE, 0u32, 16u32));
                ptx::cp_async_some::<Vector<W, N>>(global, from, stage.memory.as_mut_slice(), to, bytes);
            } else {
                ptx::cp_async::<Vector<W, N>>(global, from, stage.memory.as_mut_slice(), to);
            }
        }
    }
}
