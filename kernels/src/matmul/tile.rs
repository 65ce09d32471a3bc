//! A cube's tile of the output, and how tiles are dealt to cubes.

use cubecl::prelude::*;

use super::Tiling;
use super::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::Quad;

/// An m×k matrix times a k×n one.
#[derive(CubeLaunch, CubeType)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// One cube's share of a product.
#[derive(CubeType)]
pub struct Tile {
    /// The tile's corner in the m×n output.
    pub row: usize,
    pub col: usize,
    pub m: usize,
    pub n: usize,
    /// How deep to sum.
    pub k: usize,
    /// Where the operands and the output begin in their buffers, in elements.
    pub lhs_start: usize,
    pub rhs_start: usize,
    pub output_start: usize,
    /// Which of the launch's products this is.
    pub product: usize,
}

/// The tiles that a launch computes. Those of a cluster are neighbours in it, one below the other.
#[cube]
pub trait Schedule: CubeType {
    fn count(&self, #[comptime] tiling: Tiling) -> usize;
    fn tile(&self, index: usize, #[comptime] tiling: Tiling) -> Tile;
}

/// One whole product, row by row.
#[cube]
impl Schedule for Shape {
    fn count(&self, #[comptime] tiling: Tiling) -> usize {
        self.m.div_ceil(comptime![tiling.m * tiling.cluster]) * tiling.cluster * self.n.div_ceil(tiling.n)
    }

    fn tile(&self, index: usize, #[comptime] tiling: Tiling) -> Tile {
        let (cluster, across) = (index / tiling.cluster, self.n.div_ceil(tiling.n));
        Tile {
            row: (cluster / across * tiling.cluster + index % tiling.cluster) * tiling.m,
            col: cluster % across * tiling.n,
            m: self.m,
            n: self.n,
            k: self.k,
            lhs_start: 0usize,
            rhs_start: 0usize,
            output_start: 0usize,
            product: 0usize,
        }
    }
}

#[cube]
impl Tile {
    /// Hands sums to the epilogue, unless they lie in the part of an edge tile that overhangs.
    pub fn deliver<P: Epilogue>(
        &self,
        epilogue: &mut P,
        row: usize,
        col: usize,
        sums: &Array<Quad<f32>>,
        #[comptime] count: usize,
        #[comptime] row_step: usize,
    ) {
        let (row, col) = (self.row + row, self.col + col);
        if row < self.m && col < self.n {
            let first = (self.output_start + row * self.n + col) / 4;
            epilogue.finish(&Quads { row, col, first, step: row_step * self.n / 4, row_step }, sums, count);
        }
    }
}
