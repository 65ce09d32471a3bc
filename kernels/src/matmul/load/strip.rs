//! Where a cube's *strip* of an operand lies in global memory: all the k-tiles that its tile needs.
//!
//! A matrix's is here. `conv/patches.rs` has those of a convolution, whose matrix exists nowhere.

use cubecl::prelude::*;

use super::stage::Layout;

/// The place of a vector of zeros.
pub const NOWHERE: usize = u32::MAX as usize;

/// A k-tile travels in a few *copies*, of one vector for each unit.
#[cube]
pub trait Strip: CubeType {
    /// Where this unit's vector of a copy lies, in vectors.
    fn locate(&self, k_tile: usize, #[comptime] copy: usize) -> usize;
}

/// How some units share the copies of a k-tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Copies {
    pub layout: Layout,
    pub units: usize,
}

impl Copies {
    /// In one copy.
    pub fn lines(&self) -> usize {
        self.units / self.layout.across
    }

    pub fn count(&self) -> usize {
        self.layout.lines / self.lines()
    }
}

/// This unit's line and vector within a copy. Neighbouring units copy neighbouring vectors.
#[cube]
pub fn own_vector(#[comptime] copies: Copies) -> (usize, usize) {
    let unit = UNIT_POS_X as usize % copies.units;
    (unit / copies.layout.across, unit % copies.layout.across)
}

#[derive(CubeType)]
pub struct MatrixStrip {
    /// Where each copy of the first k-tile begins, how far on those of the next do, and where this unit's
    /// vector lies within a copy.
    origins: Array<usize>,
    stride: usize,
    share: usize,
}

#[cube]
impl MatrixStrip {
    /// The matrix begins at element `start`, and is `depth` deep. The strip begins at row or column
    /// `corner` of the output, which has `extent` of them.
    pub fn new(start: usize, corner: usize, extent: usize, depth: usize, #[comptime] copies: Copies) -> Self {
        let (layout, copy_lines) = comptime![(copies.layout, copies.lines())];
        let (line, vector) = own_vector(copies);
        let (start, across, deep) = (start / layout.vector, extent / layout.vector, depth / layout.vector);
        let mut origins = Array::new(comptime![copies.count()]);
        #[unroll]
        for copy in 0..comptime![copies.count()] {
            // The overhang of an edge tile reads the last rows or columns again: its sums are never
            // delivered, and the loop stays free of branches.
            let first_line = copy * copy_lines;
            origins[copy] = if layout.along_k {
                start + (corner + first_line).min(extent - copy_lines) * deep
            } else {
                start + first_line * across
            };
        }
        MatrixStrip {
            origins,
            stride: if layout.along_k { layout.across.runtime() } else { layout.lines * across },
            share: if layout.along_k {
                line * deep + vector
            } else {
                line * across + (corner / layout.vector + vector).min(across - 1)
            },
        }
    }
}

#[cube]
impl Strip for MatrixStrip {
    fn locate(&self, k_tile: usize, #[comptime] copy: usize) -> usize {
        self.origins[copy] + (k_tile * self.stride + self.share)
    }
}
