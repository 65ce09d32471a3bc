//! The one tiled matmul body: walk along k, staging a tile of each operand and multiplying them.

use cubecl::prelude::*;

use super::bulk::sum_in_bulk;
use super::fragments::Fragments;
use super::mma::Mma;
use super::operand::Operand;
use super::porter::Source;
use super::registers::Registers;
use super::ring::sum_through_ring;
use super::rounds::sum_in_rounds;
use super::stage::Stage;
use super::{Core, Form, Loading, Tiling};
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

/// A few quads of the output, one below the other. An epilogue gets several at once so that it can
/// start all of its loads before it waits for any.
#[derive(CubeType)]
pub struct Quads {
    pub row: usize,
    pub col: usize,
    pub first: usize,
    pub step: usize,
    #[cube(comptime)]
    pub row_step: usize,
}

#[cube]
impl Quads {
    /// One quad, for epilogues that need only its place in the buffer.
    pub fn single(index: usize) -> Quads {
        Quads { row: 0usize, col: 0usize, first: index, step: 0usize, row_step: 0usize }
    }

    /// Where quad `i` lies in the output buffer.
    pub fn index(&self, i: usize) -> usize {
        self.first + i * self.step
    }
}

/// What becomes of finished sums while they are still on the chip.
#[cube]
pub trait Epilogue: CubeType {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize);
}

/// A unit's running sums, and the arithmetic that feeds them.
///
/// A staged tile is multiplied in thin layers along k. There are two sets of registers for a
/// layer's operands, so that one can be read while the other is multiplied.
#[cube]
pub trait Accumulator<W: Numeric, N: Size>: CubeType + Sized {
    fn zeroed(lhs: &Stage<W, N>, rhs: &Stage<W, N>, #[comptime] tiling: Tiling) -> Self;
    fn read(
        &mut self,
        lhs: &Stage<W, N>,
        rhs: &Stage<W, N>,
        slot: usize,
        #[comptime] layer: usize,
        #[comptime] set: usize,
    );
    fn multiply(&mut self, #[comptime] set: usize);
    /// The stages' `memory` is free to use by then.
    fn finish<P: Epilogue>(this: &Self, memory: &mut Shared<[Vector<W, N>]>, tile: &Tile, epilogue: &mut P);
}

/// What a loop over k works with: each operand's strip, its stage, and the tiles in a strip.
#[derive(CubeType)]
pub struct Feed<W: Numeric, N: Size> {
    pub lhs_source: Source,
    pub rhs_source: Source,
    pub lhs: Stage<W, N>,
    pub rhs: Stage<W, N>,
    pub steps: usize,
}

/// Computes one tile of a product of `E`s. Every unit of the cube must call it.
#[cube]
pub fn multiply<E: Float, W: Numeric, N: Size, P: Epilogue>(
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    tile: &Tile,
    epilogue: &mut P,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    if comptime![matches!(tiling.core, Core::Registers { .. })] {
        multiply_on::<W, N, Registers, P>(lhs, rhs, tile, epilogue, form, tiling);
    } else if comptime![matches!(tiling.core, Core::Mma { .. })] {
        multiply_on::<W, N, Mma, P>(lhs, rhs, tile, epilogue, form, tiling);
    } else {
        multiply_on::<W, N, Fragments<E>, P>(lhs, rhs, tile, epilogue, form, tiling);
    }
}

#[cube]
fn multiply_on<W: Numeric, N: Size, A: Accumulator<W, N>, P: Epilogue>(
    lhs: &Operand<W, N>,
    rhs: &Operand<W, N>,
    tile: &Tile,
    epilogue: &mut P,
    #[comptime] form: Form,
    #[comptime] tiling: Tiling,
) {
    // Bulk copies swizzle by address, in a pattern that repeats every 1,024 bytes.
    let mut memory = Shared::new_aligned_slice(comptime![tiling.stage_vectors(form)], 1024usize);
    let mut feed = Feed::<W, N> {
        lhs_source: Source { start: tile.lhs_start, corner: tile.row, extent: tile.m, depth: tile.k },
        rhs_source: Source { start: tile.rhs_start, corner: tile.col, extent: tile.n, depth: tile.k },
        lhs: Stage::<W, N> { memory: memory.clone(), layout: comptime![tiling.lhs_layout(form)] },
        rhs: Stage::<W, N> { memory: memory.clone(), layout: comptime![tiling.rhs_layout(form)] },
        steps: tile.k / tiling.k,
    };
    let mut sums = A::zeroed(&feed.lhs, &feed.rhs, tiling);
    if comptime![tiling.in_bulk()] {
        sum_in_bulk::<W, N, A>(lhs, rhs, tile, &mut feed, &mut sums, tiling);
    } else if comptime![matches!(tiling.loading, Loading::Async(_))] {
        sum_through_ring::<W, N, A>(&lhs.vectors, &rhs.vectors, &mut feed, &mut sums, tiling);
    } else {
        sum_in_rounds::<W, N, A>(&lhs.vectors, &rhs.vectors, &mut feed, &mut sums, tiling);
    }
    A::finish::<P>(&sums, &mut memory, tile, epilogue);
}
