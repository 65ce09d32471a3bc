//! The sizes that a tiling must plan for: the planes of a cube with `wgmma`, and the memory in which epilogues are staged.

use crate::PAD;

pub const PLANE: usize = 32;
pub const WARPGROUP: usize = 4 * PLANE;
pub const CONSUMER_PLANES: usize = 8;
/// They make the producer's a whole warpgroup, which is what can give up registers.
pub const SPARE_PLANES: usize = 3;
pub const WGMMA_UNITS: usize = (CONSUMER_PLANES + 1 + SPARE_PLANES) * PLANE;

/// Whole rows of a tile in shared memory, once for each split-K group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Staging {
    pub rows: usize,
    /// Quads in a row.
    pub across: usize,
    pub split_k: usize,
    pub units: usize,
}

impl Staging {
    /// Two spare quads put four rows of a fragment on different banks.
    pub fn pitch(&self) -> usize {
        self.across + 2
    }

    pub fn group_quads(&self) -> usize {
        self.rows * self.pitch()
    }

    pub fn quads(&self) -> usize {
        self.split_k * self.group_quads()
    }

    /// Rows that the cube's units cover with one quad each.
    pub fn row_step(&self) -> usize {
        self.units / self.across
    }

    /// Quads that a unit delivers at once. More would cost the optimizer's epilogue registers that
    /// the product does not need anyway. Their rows must all overhang, or none of them.
    pub fn count(&self) -> usize {
        let most = if self.rows * self.across > 8 * self.units { 8 } else { 4 };
        (self.rows.min(PAD) / self.row_step()).clamp(1, most)
    }
}

/// The rows of a tile that one plane has with `wgmma`.
pub const PLANE_ROWS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PlaneStaging {
    /// Where the first plane's memory begins, in quads.
    pub start: usize,
    /// The columns that are passed at once, and all of them.
    pub cols: usize,
    pub n: usize,
    /// Whether no other sums take up registers by the last pass.
    pub is_last: bool,
}
