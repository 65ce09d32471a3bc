//! Tensor cores through WMMA: each plane keeps a part of the output as fragments of f32, which are
//! 16×16, or 8×8 on Apple's GPUs.
//!
//! The units of a plane hold a fragment between them, in an order that the hardware does not
//! reveal. All that can be done with one is to load it, multiply it and store it.

use cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;

use crate::Quad;
use crate::matmul::Tiling;
use crate::matmul::epilogue::Epilogue;
use crate::matmul::epilogue::staging::deliver_staged;
use crate::matmul::load::stage::Stage;
use crate::matmul::multiply::{Accumulator, AccumulatorExpand, corner, split_k_group};
use crate::matmul::tile::Tile;

#[derive(CubeType)]
pub struct Wmma<E: Float> {
    /// Row by row.
    sums: Sequence<Matrix<f32>>,
    /// For each set, a fragment for each row or column.
    a: Sequence<Matrix<E>>,
    b: Sequence<Matrix<E>>,
    lhs_place: usize,
    rhs_place: usize,
    #[cube(comptime)]
    tiling: Tiling,
}

#[cube]
impl<E: Float, W: Numeric, N: Size> Accumulator<W, N> for Wmma<E> {
    fn zeroed(lhs: &Stage<W, N>, rhs: &Stage<W, N>, #[comptime] tiling: Tiling) -> Self {
        let ((rows, cols), side) = comptime![(tiling.fragments(), tiling.fragment())];
        let mut sums = Sequence::new();
        #[unroll]
        for _ in 0..comptime![rows * cols] {
            sums.push(Matrix::<f32>::from_value(
                MatrixIdent::Accumulator,
                side,
                side,
                side,
                MatrixLayout::Undefined,
                0.0f32,
            ));
        }
        let (row, col) = corner(tiling);
        let a = operands::<E>(comptime![2 * rows], side, MatrixIdent::A, comptime![lhs.layout.along_k]);
        let b = operands::<E>(comptime![2 * cols], side, MatrixIdent::B, comptime![!rhs.layout.along_k]);
        Wmma::<E> {
            sums,
            a,
            b,
            lhs_place: lhs.place_of(row, 0usize, 0usize),
            rhs_place: rhs.place_of(col, 0usize, 0usize),
            tiling,
        }
    }

    fn read(
        &mut self,
        lhs: &Stage<W, N>,
        rhs: &Stage<W, N>,
        slot: usize,
        #[comptime] k_slice: usize,
        #[comptime] set: usize,
    ) {
        let ((rows, cols), side) = comptime![(self.tiling.fragments(), self.tiling.fragment())];
        let k = comptime![k_slice * side];
        #[unroll]
        for i in 0..rows {
            let start = lhs.index(slot, self.lhs_place, comptime![i * self.tiling.fragment_step()], k);
            load::<E, W, N>(self.a.index_mut(comptime![set * rows + i]), lhs, start);
        }
        #[unroll]
        for j in 0..cols {
            let start = rhs.index(slot, self.rhs_place, comptime![j * side], k);
            load::<E, W, N>(self.b.index_mut(comptime![set * cols + j]), rhs, start);
        }
    }

    fn multiply(&mut self, #[comptime] set: usize) {
        let (rows, cols) = comptime![self.tiling.fragments()];
        #[unroll]
        for at in 0..comptime![rows * cols] {
            let sum = self.sums.index(at);
            cmma::execute(
                self.a.index(comptime![set * rows + at / cols]),
                self.b.index(comptime![set * cols + at % cols]),
                sum,
                sum,
            );
        }
    }

    fn finish<P: Epilogue>(this: &Self, _memory: &mut Shared<[Vector<W, N>]>, tile: &Tile, epilogue: &mut P) {
        let tiling = comptime![this.tiling];
        let ((rows, cols), staging) = comptime![(tiling.fragments(), tiling.staging())];
        let (quads, pitch) = comptime![(staging.quads(), staging.pitch())];
        // A fragment can only be stored to memory of its own type.
        let mut memory = Shared::<[Quad<f32>]>::new_aligned_slice(quads, 128usize);
        let (row, col) = corner(tiling);
        let first = (split_k_group(tiling) * staging.rows + row) * pitch + col / 4;
        #[unroll]
        for i in 0..rows {
            #[unroll]
            for j in 0..cols {
                let (to, sum) =
                    (first + j * comptime![tiling.fragment() / 4], this.sums.index(comptime![i * cols + j]));
                cmma::store(&mut memory[to..quads], sum, comptime![pitch as u32 * 4], MatrixLayout::RowMajor);
            }
            deliver_staged::<Quad<f32>, P>(&memory, tile, i * staging.rows, epilogue, staging);
            sync_cube();
        }
    }
}

/// Fragments to load into. Their order tells the load whether to transpose.
#[cube]
fn operands<E: Float>(
    #[comptime] count: usize,
    #[comptime] side: usize,
    #[comptime] role: MatrixIdent,
    #[comptime] row_major: bool,
) -> Sequence<Matrix<E>> {
    let mut fragments = Sequence::new();
    #[unroll]
    for _ in 0..count {
        let order = comptime![if row_major { MatrixLayout::RowMajor } else { MatrixLayout::ColMajor }];
        // SAFETY: `read` fills a set before `multiply` uses it.
        fragments.push(unsafe { Matrix::<E>::uninitialized(role, side, side, side, order) });
    }
    fragments
}

#[cube]
fn load<E: Float, W: Numeric, N: Size>(fragment: &mut Matrix<E>, stage: &Stage<W, N>, start: usize) {
    let (layout, words) = (comptime![stage.layout], N::value());
    let end = comptime![layout.end()];
    cmma::load(fragment, &stage.memory[start..end], comptime![(layout.line_start(1) * words) as u32]);
}
