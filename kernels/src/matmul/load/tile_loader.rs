//! One unit's share of carrying tiles from global memory to a stage, 16 bytes at a time.

use cubecl::prelude::*;

use crate::matmul::load::stage::{Layout, Stage};
use crate::{Quad, ptx};

/// Where a cube's strip of an operand lies in global memory, in elements.
#[derive(CubeType)]
pub struct Source {
    pub start: usize,
    /// The strip's first row or column of the output, and how many the output has.
    pub corner: usize,
    pub extent: usize,
    pub depth: usize,
}

/// A tile travels in a few *copies*, of one vector for each unit.
#[derive(CubeType)]
pub struct TileLoader {
    /// Where each copy of the first tile begins in global memory, how far on those of the next
    /// tile do, and where this unit's vector lies within a copy.
    origins: Array<usize>,
    stride: usize,
    share: usize,
    /// Where its first vector goes.
    place: usize,
    /// The vectors between `fetch` and `put`, as words: 16-bit elements would get a register each.
    held: Array<Quad<u32>>,
    #[cube(comptime)]
    copies: usize,
    #[cube(comptime)]
    copy_lines: usize,
}

#[cube]
impl TileLoader {
    /// For one of `units` units that carry a tile together.
    pub fn new<W: Numeric, N: Size>(source: &Source, stage: &Stage<W, N>, #[comptime] units: usize) -> Self {
        let layout: comptime_type!(Layout) = comptime![stage.layout];
        let copy_lines = comptime![units / layout.across];
        let copies = comptime![layout.lines / copy_lines];
        // Neighbouring units copy neighbouring vectors.
        let unit = UNIT_POS_X as usize % units;
        let (line, vector) = (unit / layout.across, unit % layout.across);
        let (start, extent, depth) =
            (source.start / layout.vector, source.extent / layout.vector, source.depth / layout.vector);
        let mut origins = Array::new(copies);
        #[unroll]
        for copy in 0..copies {
            // The overhang of an edge tile reads the last rows or columns again: its sums are never
            // delivered, and the loop stays free of branches.
            let first_line = copy * copy_lines;
            origins[copy] = if layout.along_k {
                start + (source.corner + first_line).min(source.extent - copy_lines) * depth
            } else {
                start + first_line * extent
            };
        }
        TileLoader {
            origins,
            stride: if layout.along_k { layout.across.runtime() } else { layout.lines * extent },
            share: if layout.along_k {
                line * depth + vector
            } else {
                line * extent + (source.corner / layout.vector + vector).min(extent - 1)
            },
            place: stage.place(line, vector),
            held: Array::new(copies),
            copies,
            copy_lines,
        }
    }

    /// Reads this unit's vectors of tile number `k-tile` into registers.
    pub fn fetch<W: Numeric, N: Size>(&mut self, global: &[Vector<W, N>], k_tile: usize) {
        #[unroll]
        for copy in 0..self.copies {
            self.held[copy] = Quad::reinterpret(global[self.origin(copy, k_tile)]);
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

    /// Starts copying one of `parts` parts of tile number `k-tile` into a slot, past the registers.
    pub fn copy_async<W: Numeric, N: Size>(
        &self,
        global: &[Vector<W, N>],
        k_tile: usize,
        stage: &mut Stage<W, N>,
        slot: usize,
        #[comptime] part: usize,
        #[comptime] parts: usize,
    ) {
        let first = comptime![(part * self.copies).div_ceil(parts)];
        let end = comptime![((part + 1) * self.copies).div_ceil(parts)];
        #[unroll]
        for copy in first..end {
            let from = self.origin(copy, k_tile);
            let to = stage.moved(slot, self.place, comptime![copy * self.copy_lines], 0usize);
            ptx::cp_async::<Vector<W, N>>(global, from, stage.memory.as_mut_slice(), to);
        }
    }

    fn origin(&self, #[comptime] copy: usize, k_tile: usize) -> usize {
        self.origins[copy] + (k_tile * self.stride + self.share)
    }
}
