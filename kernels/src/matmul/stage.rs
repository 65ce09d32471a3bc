//! One operand's tiles in shared memory, and their way there in 16-byte vectors.
//!
//! A tile keeps the orientation that its operand has in global memory, so that every copy is
//! coalesced. A *line* is one row of it as stored. Each unit works out its places once; within the
//! loop over k it only adds constants to them.

use cubecl::prelude::barrier::copy_async;
use cubecl::prelude::*;

/// Lines are as long as a whole turn of the banks, so units that read down a column would queue
/// on one bank. These are the ways around that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Banks {
    Conflicting,
    /// One vector is left empty after every so many lines.
    Padded(usize),
    /// Each line stores its vectors in an order of its own, which wastes no space.
    Swizzled,
}

/// How a tile lies in shared memory. All its sizes are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// Whether lines run along k. If not, they run along the output's side.
    pub along_k: bool,
    pub lines: usize,
    /// Vectors in a line, and elements in a vector.
    pub across: usize,
    pub vector: usize,
    pub banks: Banks,
    pub slots: usize,
    pub units: usize,
}

impl Layout {
    pub fn line_start(&self, line: usize) -> usize {
        line * self.across + if let Banks::Padded(group) = self.banks { line / group } else { 0 }
    }

    pub fn slot_vectors(&self) -> usize {
        self.line_start(self.lines)
    }

    /// Vectors that each unit copies.
    pub fn copies(&self) -> usize {
        self.lines * self.across / self.units
    }

    /// Eight vectors fill the banks once. A line's order is `vector ^ (line / lines % turn)`.
    fn swizzle(&self) -> (usize, usize) {
        if self.banks == Banks::Swizzled { ((8 / self.across).max(1), self.across.min(8)) } else { (1, 1) }
    }
}

/// Where a cube's strip of an operand lies in global memory, in elements.
#[derive(CubeType)]
pub struct Source {
    pub start: usize,
    /// The strip's first row or column of the output, and how many the output has.
    pub corner: usize,
    pub extent: usize,
    pub depth: usize,
}

/// `W` is the type that vectors are moved as: the elements' own, or words that pack two.
#[derive(CubeType)]
pub struct Stage<W: Numeric, N: Size> {
    pub memory: Shared<[Vector<W, N>]>,
    /// Where each of the cube's copies of the first tile begins in global memory, how far on
    /// those of the next tile do, and where this unit's vector lies within a copy.
    origins: Array<usize>,
    stride: usize,
    share: usize,
    /// Where its first vector goes.
    place: usize,
    #[cube(comptime)]
    pub layout: Layout,
}

#[cube]
impl<W: Numeric, N: Size> Stage<W, N> {
    pub fn new(source: Source, #[comptime] layout: Layout) -> Self {
        // Neighbouring units copy neighbouring vectors.
        let (line, vector) = (UNIT_POS_X as usize / layout.across, UNIT_POS_X as usize % layout.across);
        let (start, extent, depth) =
            (source.start / layout.vector, source.extent / layout.vector, source.depth / layout.vector);
        let together = comptime![layout.units / layout.across];
        let mut origins = Array::new(comptime![layout.copies()]);
        #[unroll]
        for copy in 0..comptime![layout.copies()] {
            // The overhang of an edge tile reads the last rows or columns again: its sums are never
            // delivered, and the loop stays free of branches.
            let first_line = copy * together;
            origins[copy] = if layout.along_k {
                start + (source.corner + first_line).min(source.extent - together) * depth
            } else {
                start + first_line * extent
            };
        }
        Stage::<W, N> {
            memory: Shared::new_aligned_slice(comptime![layout.slots * layout.slot_vectors()], 128usize),
            origins,
            share: if layout.along_k {
                line * depth + vector
            } else {
                line * extent + (source.corner / layout.vector + vector).min(extent - 1)
            },
            stride: if layout.along_k { layout.across.runtime() } else { layout.lines * extent },
            place: place(line, vector, layout),
            layout,
        }
    }

    /// The place of the vector at row (or column) `side` and depth `k`, `lines` lines further down.
    pub fn place_of(&self, side: usize, k: usize, lines: usize) -> usize {
        let layout = comptime![self.layout];
        if layout.along_k {
            place(side + lines, k / layout.vector, layout)
        } else {
            place(k + lines, side / layout.vector, layout)
        }
    }

    /// The index in `memory` of what lies `side` rows (or columns) and `k` deeper than `place`.
    pub fn index(&self, slot: usize, place: usize, #[comptime] side: usize, #[comptime] k: usize) -> usize {
        let layout = comptime![self.layout];
        let (line, vector) =
            comptime![if layout.along_k { (side, k / layout.vector) } else { (k, side / layout.vector) }];
        self.moved(slot, place, line, vector)
    }

    /// This unit's vectors of tile number `step`, read into registers.
    pub fn fetch(&self, global: &[Vector<W, N>], step: usize) -> Array<Vector<W, N>> {
        let copies = comptime![self.layout.copies()];
        let mut vectors = Array::new(copies);
        #[unroll]
        for copy in 0..copies {
            vectors[copy] = global[self.origins[copy] + (step * self.stride + self.share)];
        }
        vectors
    }

    /// Writes what `fetch` read into the only slot.
    pub fn put(&mut self, vectors: &Array<Vector<W, N>>) {
        #[unroll]
        for copy in 0..comptime![self.layout.copies()] {
            let to = self.destination(0usize, copy);
            self.memory[to] = vectors[copy];
        }
    }

    /// Starts copying one of `parts` parts of tile number `step` into `slot`, past the registers.
    pub fn copy_async(
        &mut self,
        global: &[Vector<W, N>],
        step: usize,
        slot: usize,
        #[comptime] part: usize,
        #[comptime] parts: usize,
    ) {
        let copies = comptime![self.layout.copies()];
        #[unroll]
        for copy in
            comptime![(part * copies).div_ceil(parts)]..comptime![((part + 1) * copies).div_ceil(parts)]
        {
            let (from, to) =
                (self.origins[copy] + (step * self.stride + self.share), self.destination(slot, copy));
            copy_async(
                &global[from..from + 1],
                &mut self.memory[to..to + 1],
                comptime![self.layout.vector as u32],
            );
        }
    }

    fn destination(&self, slot: usize, #[comptime] copy: usize) -> usize {
        self.moved(slot, self.place, comptime![copy * self.layout.units / self.layout.across], 0usize)
    }

    /// A move has no bit in common with the line and vector that it starts from, so its swizzle
    /// can be applied on top of theirs.
    fn moved(
        &self,
        slot: usize,
        place: usize,
        #[comptime] lines: usize,
        #[comptime] vectors: usize,
    ) -> usize {
        let layout = comptime![self.layout];
        let (group, turn) = comptime![layout.swizzle()];
        let slot_start = slot * comptime![layout.slot_vectors()];
        let along = if comptime![layout.banks == Banks::Swizzled] {
            (place ^ comptime![vectors ^ (lines / group % turn)]) + slot_start
        } else {
            place + slot_start + vectors
        };
        along + comptime![layout.line_start(lines)]
    }
}

#[cube]
fn place(line: usize, vector: usize, #[comptime] layout: Layout) -> usize {
    let (group, turn) = comptime![layout.swizzle()];
    let padding = comptime![if let Banks::Padded(lines) = layout.banks { lines } else { layout.lines }];
    line * layout.across + line / padding + (vector ^ (line / group % turn))
}
