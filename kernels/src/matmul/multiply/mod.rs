//! What the loops over k and the arithmetic know of each other.

pub mod mma;
pub mod registers;
pub mod wgmma;
pub mod wmma;

use cubecl::prelude::*;

use crate::matmul::Tiling;
use crate::matmul::epilogue::Epilogue;
use crate::matmul::load::stage::Stage;
use crate::matmul::tile::Tile;

/// A unit's running sums, and the arithmetic that feeds them.
///
/// A staged tile is multiplied in thin k-slices along k. There are two sets of registers for a
/// k-slice's operands, so that one can be read while the other is multiplied.
#[cube]
pub trait Accumulator<W: Numeric, N: Size>: CubeType + Sized {
    fn zeroed(lhs: &Stage<W, N>, rhs: &Stage<W, N>, #[comptime] tiling: Tiling) -> Self;
    fn read(
        &mut self,
        lhs: &Stage<W, N>,
        rhs: &Stage<W, N>,
        slot: usize,
        #[comptime] k_slice: usize,
        #[comptime] set: usize,
    );
    fn multiply(&mut self, #[comptime] set: usize);
    /// The stages' `memory` is free to use by then.
    fn finish<P: Epilogue>(this: &Self, memory: &mut Shared<[Vector<W, N>]>, tile: &Tile, epilogue: &mut P);
}

/// This unit's split-K group.
#[cube]
pub fn split_k_group(#[comptime] tiling: Tiling) -> usize {
    UNIT_POS_X as usize / comptime![tiling.group_units()] % tiling.split_k
}

/// Where this plane's first fragment lies in the tile. Planes take rows of fragments in turn, so
/// that one row from each leaves no gap.
#[cube]
pub fn corner(#[comptime] tiling: Tiling) -> (usize, usize) {
    let ((down, across), cols) = comptime![(tiling.grid(), tiling.fragments().1)];
    let plane = UNIT_POS_X as usize / comptime![tiling.plane()];
    let side = comptime![tiling.fragment()];
    (plane / across % down * side, plane % across * comptime![cols * side])
}
