//! A cube's tile of the output, and how tiles are dealt to cubes.

use cubecl::prelude::*;

use super::Tiling;
use super::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::Quad;

/// An m×k matrix times a k×n one, for each of some models.
#[derive(CubeLaunch, CubeType)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub models: usize,
    /// The left operands, which models take in turn.
    pub lhs_count: usize,
    /// Elements from one model's right operand to the next.
    pub rhs_stride: usize,
}

/// One cube's share of a product.
#[derive(CubeType)]
pub struct Tile {
    /// The tile's corner in the m×n output.
    pub row: usize,
    pub col: usize,
    pub m: usize,
    pub n: usize,
    /// The rows and columns that are worth delivering: all, or all but the padding.
    pub live_m: usize,
    pub live_n: usize,
    /// How deep to sum.
    pub k: usize,
    /// Where the operands and the output begin in their buffers, in elements.
    pub lhs_start: usize,
    pub rhs_start: usize,
    pub output_start: usize,
    /// Which of the launch's products this is.
    pub product: usize,
    pub model: usize,
    /// Whether the epilogue must get four neighbouring rows at a time, as pooling does.
    #[cube(comptime)]
    pub in_fours: bool,
}

/// The tiles that a launch computes. Those of a cluster are neighbours in it, one below the other.
#[cube]
pub trait Schedule: CubeType {
    fn count(&self, #[comptime] tiling: Tiling) -> usize;
    fn tile(&self, index: usize, #[comptime] tiling: Tiling) -> Tile;
}

#[cube]
impl Shape {
    fn tiles_each(&self, #[comptime] tiling: Tiling) -> usize {
        self.m.div_ceil(comptime![tiling.m * tiling.cluster]) * tiling.cluster * self.n.div_ceil(tiling.n)
    }
}

/// Model by model, and row by row.
#[cube]
impl Schedule for Shape {
    fn count(&self, #[comptime] tiling: Tiling) -> usize {
        self.models * self.tiles_each(tiling)
    }

    fn tile(&self, index: usize, #[comptime] tiling: Tiling) -> Tile {
        let mut model = 0usize;
        let mut lhs = 0usize;
        // A small product would notice the divisions.
        if self.models > 1 {
            model = index / self.tiles_each(tiling);
            lhs = model % self.lhs_count;
        }
        let index = index - model * self.tiles_each(tiling);
        let (cluster, across) = (index / tiling.cluster, self.n.div_ceil(tiling.n));
        Tile {
            row: (cluster / across * tiling.cluster + index % tiling.cluster) * tiling.m,
            col: cluster % across * tiling.n,
            m: self.m,
            n: self.n,
            live_m: self.m,
            live_n: self.n,
            k: self.k,
            lhs_start: lhs * self.m * self.k,
            rhs_start: model * self.rhs_stride,
            output_start: model * self.m * self.n,
            product: model,
            model,
            in_fours: false,
        }
    }
}

#[cube]
impl Tile {
    /// Row by row, of one model's product whose operands are not matrices. Its epilogue gets rows in fours.
    pub fn nth(
        index: usize,
        model: usize,
        m: usize,
        n: usize,
        k: usize,
        output_start: usize,
        #[comptime] tiling: Tiling,
    ) -> Tile {
        let across = n.div_ceil(tiling.n);
        Tile {
            row: index / across * tiling.m,
            col: index % across * tiling.n,
            m,
            n,
            live_m: m,
            live_n: n,
            k,
            lhs_start: 0usize,
            rhs_start: 0usize,
            output_start,
            product: 0usize,
            model,
            in_fours: true,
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
        if row < self.live_m && col < self.live_n {
            let first = (self.output_start + row * self.n + col) / 4;
            let at = Quads { model: self.model, row, col, first, step: row_step * self.n / 4, row_step };
            epilogue.finish(&at, sums, count);
        }
    }
}
