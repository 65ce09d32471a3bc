//! A cube's tile of the output, and the epilogue that gets its sums.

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
    /// The same for bulk copies: which of the launch's products this is, and the depth to begin at.
    pub product: usize,
    pub first_k: usize,
}

#[cube]
impl Tile {
    /// Deals the tiles of one whole product to the cubes, row by row.
    pub fn of_cube(shape: &Shape, #[comptime] tiling: Tiling) -> Tile {
        let across = shape.n.div_ceil(tiling.n);
        Tile {
            row: CUBE_POS / across * tiling.m,
            col: CUBE_POS % across * tiling.n,
            m: shape.m,
            n: shape.n,
            k: shape.k,
            lhs_start: 0usize,
            rhs_start: 0usize,
            output_start: 0usize,
            product: 0usize,
            first_k: 0usize,
        }
    }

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
