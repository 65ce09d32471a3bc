//! How one operand's tiles lie in shared memory, in vectors of 16 bytes.
//!
//! A tile keeps the orientation that its operand has in global memory, so that every copy is
//! coalesced. A *line* is one row of it as stored, and a *slot* the room for one tile. Each unit
//! works out its places once; within the loop over k it only adds constants to them.

use cubecl::prelude::*;

pub const VECTOR_BYTES: usize = 16;

/// TMA swizzles by address, in a pattern that repeats after this many bytes.
pub const ALIGNMENT: usize = 1024;

/// Vectors in one turn of the 32 banks.
const TURN: usize = 8;

/// Lines are as long as a whole turn of the banks, so units that read down a column would queue
/// on one bank. These are the ways around that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Banks {
    Conflicting,
    /// One vector is left empty after every so many lines.
    Padded(usize),
    /// Each line stores its vectors in an order of its own, which wastes no space. It is the order
    /// in which TMA delivers them, and like TMA it cuts long lines into *panels*.
    Swizzled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// Whether lines run along k. If not, they run along the output's side.
    pub along_k: bool,
    pub lines: usize,
    /// Vectors in a line, a power of two, and elements in a vector.
    pub across: usize,
    pub vector: usize,
    pub banks: Banks,
    /// Where the first slot begins, and how many there are.
    pub start: usize,
    pub slots: usize,
}

impl Layout {
    /// Vectors of a line that lie together.
    pub fn panel(&self) -> usize {
        if self.banks == Banks::Swizzled { self.across.min(TURN) } else { self.across }
    }

    pub fn line_start(&self, line: usize) -> usize {
        line * self.panel() + if let Banks::Padded(group) = self.banks { line / group } else { 0 }
    }

    pub fn panel_vectors(&self) -> usize {
        self.line_start(self.lines)
    }

    pub fn slot_vectors(&self) -> usize {
        self.panel_vectors() * (self.across / self.panel())
    }

    pub fn end(&self) -> usize {
        (self.start + self.slots * self.slot_vectors()).next_multiple_of(TURN)
    }

    /// A line's order is `vector ^ (line / group % orders)`.
    fn swizzle(&self) -> (usize, usize) {
        if self.banks == Banks::Swizzled { (TURN / self.panel(), self.panel()) } else { (1, 1) }
    }
}

/// `W` is the type that vectors are moved as: the elements' own, or words that pack two.
#[derive(CubeType)]
pub struct Stage<W: Numeric, N: Size> {
    /// Both operands' stages lie in this one allocation.
    pub memory: Shared<[Vector<W, N>]>,
    #[cube(comptime)]
    pub layout: Layout,
}

#[cube]
impl<W: Numeric, N: Size> Stage<W, N> {
    /// Where a vector of a line lies within a slot.
    pub fn place(&self, line: usize, vector: usize) -> usize {
        place_in(comptime![self.layout], line, vector)
    }

    /// The place of the vector at row (or column) `side` and depth `k`, `lines` lines further down.
    pub fn place_of(&self, side: usize, k: usize, lines: usize) -> usize {
        let layout = comptime![self.layout];
        if layout.along_k {
            self.place(side + lines, k / layout.vector)
        } else {
            self.place(k + lines, side / layout.vector)
        }
    }

    /// The index in `memory` of what lies `side` rows (or columns) and `k` deeper than `place`.
    pub fn index(&self, slot: usize, place: usize, #[comptime] side: usize, #[comptime] k: usize) -> usize {
        let layout = comptime![self.layout];
        let (lines, vectors) =
            comptime![if layout.along_k { (side, k / layout.vector) } else { (k, side / layout.vector) }];
        self.moved(slot, place, lines, vectors)
    }

    /// The index after a move by lines and vectors. A move has no bit in common with the line and
    /// vector that it starts from, so its swizzle can be applied on top of theirs.
    pub fn moved(
        &self,
        slot: usize,
        place: usize,
        #[comptime] lines: usize,
        #[comptime] vectors: usize,
    ) -> usize {
        moved_in(comptime![self.layout], slot, place, lines, vectors)
    }
}

// These two are plain arithmetic, so the host can call them too.
#[cube]
fn place_in(#[comptime] layout: Layout, line: usize, vector: usize) -> usize {
    let ((group, orders), panel) = comptime![(layout.swizzle(), layout.panel())];
    let padded = comptime![if let Banks::Padded(lines) = layout.banks { lines } else { layout.lines }];
    let line_start = vector / panel * comptime![layout.panel_vectors()] + line * panel + line / padded;
    line_start + ((vector % panel) ^ (line / group % orders))
}

#[cube]
fn moved_in(
    #[comptime] layout: Layout,
    slot: usize,
    place: usize,
    #[comptime] lines: usize,
    #[comptime] vectors: usize,
) -> usize {
    let ((group, orders), panel) = comptime![(layout.swizzle(), layout.panel())];
    let along = if comptime![layout.banks == Banks::Swizzled] {
        place ^ comptime![(vectors % panel) ^ (lines / group % orders)]
    } else {
        place + vectors
    };
    let constant =
        comptime![layout.start + vectors / panel * layout.panel_vectors() + layout.line_start(lines)];
    along + slot * comptime![layout.slot_vectors()] + constant
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn layout(across: usize, banks: Banks) -> Layout {
        Layout { along_k: true, lines: 32, across, vector: 8, banks, start: 64, slots: 3 }
    }

    fn layouts() -> impl Iterator<Item = Layout> {
        let all = [Banks::Conflicting, Banks::Padded(1), Banks::Padded(4), Banks::Swizzled];
        [2, 4, 8, 16].into_iter().flat_map(move |across| all.map(|banks| layout(across, banks)))
    }

    fn vectors(layout: Layout) -> impl Iterator<Item = (usize, usize)> {
        (0..layout.lines).flat_map(move |line| (0..layout.across).map(move |vector| (line, vector)))
    }

    #[test]
    fn every_vector_of_every_slot_has_a_place_of_its_own() {
        for layout in layouts() {
            let mut taken = HashSet::new();
            for (slot, (line, vector)) in
                (0..layout.slots).flat_map(|slot| vectors(layout).map(move |at| (slot, at)))
            {
                let index = moved_in(layout, slot, place_in(layout, line, vector), 0, 0);
                assert!((layout.start..layout.end()).contains(&index) && taken.insert(index), "{layout:?}");
            }
        }
    }

    #[test]
    fn eight_lines_of_a_column_lie_on_different_banks() {
        let banks_met = |layout, first: usize, vector| {
            (first..first + 8).map(|line| place_in(layout, line, vector) % TURN).collect::<HashSet<_>>().len()
        };
        assert_eq!(banks_met(layout(8, Banks::Conflicting), 0, 0), 1);
        for layout in layouts().filter(|layout| [Banks::Swizzled, Banks::Padded(1)].contains(&layout.banks)) {
            for (line, vector) in vectors(layout).filter(|(line, _)| line % 8 == 0) {
                assert_eq!(banks_met(layout, line, vector), 8, "{layout:?}");
            }
        }
    }

    /// TMA flips bits 4 to 6 of a byte's address by bits 7 to 9, or fewer for short lines.
    #[test]
    fn the_swizzle_is_that_of_tma() {
        for (across, bits) in [(2, 0b1), (4, 0b11), (8, 0b111)] {
            let layout = layout(across, Banks::Swizzled);
            for (line, vector) in vectors(layout) {
                let byte = (line * across + vector) * VECTOR_BYTES;
                assert_eq!(place_in(layout, line, vector) * VECTOR_BYTES, byte ^ ((byte >> 7 & bits) << 4));
            }
        }
    }

    #[test]
    fn a_move_lands_where_the_sum_would_be_placed() {
        for layout in layouts() {
            let moves = vectors(layout).filter(|(lines, vectors)| lines % 4 == 0 && vectors % 2 == 0);
            for ((lines, vectors), (line, vector)) in
                moves.flat_map(|by| [(0, 0), (1, 1), (3, 0)].map(|from| (by, from)))
            {
                let moved = moved_in(layout, 0, place_in(layout, line, vector), lines, vectors);
                assert_eq!(
                    moved,
                    layout.start + place_in(layout, line + lines, vector + vectors),
                    "{layout:?}"
                );
            }
        }
    }
}
