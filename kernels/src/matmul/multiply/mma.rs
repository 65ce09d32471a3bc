//! Tensor cores at the level of registers: NVIDIA's `ldmatrix` and 16×8×16 `mma`.
//!
//! The idea is that of `wmma.rs`, but here it is known which lane holds which element. One
//! instruction loads a 16×16 square in either orientation, and each lane can write its own sums over
//! the stages, so that epilogue staging takes no more shared memory.

use cubecl::cmma::{MatrixIdent, MmaDefinition};
use cubecl::prelude::*;

use crate::capabilities::FRAGMENT;
use crate::matmul::Tiling;
use crate::matmul::epilogue::Epilogue;
use crate::matmul::epilogue::staging::deliver_staged;
use crate::matmul::load::stage::Stage;
use crate::matmul::multiply::{Accumulator, AccumulatorExpand, corner, split_k_group};
use crate::matmul::tile::Tile;

/// Two neighbours in a row, as a lane holds them.
type Pair<E> = Vector<E, Const<2>>;

#[derive(CubeType)]
pub struct Mma {
    /// The plane's 16×8 blocks, row by row. Of each, lane l has the pair at column 2 · (l % 4) in
    /// rows l / 4 and l / 4 + 8.
    sums: Sequence<Array<Pair<f32>>>,
    /// For each set, a 16×16 square for each row or column, as four 8×8 quarters. They are kept
    /// as words, or the compiler would split each pair and join it again on every turn of the loop.
    a: Sequence<Array<u32>>,
    b: Sequence<Array<u32>>,
    lhs_place: usize,
    rhs_place: usize,
    #[cube(comptime)]
    tiling: Tiling,
}

#[cube]
impl<E: Numeric, N: Size> Accumulator<E, N> for Mma {
    fn zeroed(lhs: &Stage<E, N>, rhs: &Stage<E, N>, #[comptime] tiling: Tiling) -> Self {
        let (rows, cols) = comptime![tiling.fragments()];
        let mut sums = Sequence::new();
        #[unroll]
        for _ in 0..comptime![rows * cols * 2] {
            let mut block = Array::new(2usize);
            block[0] = Pair::new(0.0f32);
            block[1] = Pair::new(0.0f32);
            sums.push(block);
        }
        // Each lane names one line of one quarter, and the hardware deals the elements out.
        // `mma` wants A's quarters down the side first, and B's along k first.
        let lane = UNIT_POS_X as usize % 32;
        let (line, fast, slow) = (lane % 8, lane / 8 % 2 * 8, lane / 16 * 8);
        let (row, col) = corner(tiling);
        let (a, b) = (squares(comptime![2 * rows]), squares(comptime![2 * cols]));
        Mma {
            sums,
            a,
            b,
            lhs_place: lhs.place_of(row + fast, slow, line),
            rhs_place: rhs.place_of(col + slow, fast, line),
            tiling,
        }
    }

    fn read(
        &mut self,
        lhs: &Stage<E, N>,
        rhs: &Stage<E, N>,
        slot: usize,
        #[comptime] k_slice: usize,
        #[comptime] set: usize,
    ) {
        let ((rows, cols), k) = comptime![(self.tiling.fragments(), k_slice * FRAGMENT)];
        #[unroll]
        for i in 0..rows {
            let start = lhs.index(slot, self.lhs_place, comptime![i * self.tiling.fragment_step()], k);
            load::<E, N>(self.a.index_mut(comptime![set * rows + i]), lhs, start);
        }
        #[unroll]
        for j in 0..cols {
            let start = rhs.index(slot, self.rhs_place, comptime![j * FRAGMENT], k);
            load::<E, N>(self.b.index_mut(comptime![set * cols + j]), rhs, start);
        }
    }

    fn multiply(&mut self, #[comptime] set: usize) {
        let mma = MmaDefinition::<E, E, f32>::new(FRAGMENT, 8usize, FRAGMENT);
        let (rows, cols) = comptime![self.tiling.fragments()];
        let mut a = Sequence::<Array<Pair<E>>>::new();
        #[unroll]
        for i in 0..rows {
            a.push(pairs::<E>(self.a.index(comptime![set * rows + i]), 0usize, 4usize));
        }
        #[unroll]
        for j in 0..comptime![cols * 2] {
            let b = pairs::<E>(self.b.index(comptime![set * cols + j / 2]), comptime![j % 2 * 2], 2usize);
            #[unroll]
            for i in 0..rows {
                mma.execute_inplace(a.index(i), &b, self.sums.index_mut(comptime![i * cols * 2 + j]));
            }
        }
    }

    fn finish<P: Epilogue>(this: &Self, memory: &mut Shared<[Vector<E, N>]>, tile: &Tile, epilogue: &mut P) {
        let tiling = comptime![this.tiling];
        let ((rows, cols), staging) = comptime![(tiling.fragments(), tiling.staging())];
        let (row, col) = corner(tiling);
        let (lane, pitch) = (UNIT_POS_X as usize % 32, comptime![2 * staging.pitch()]);
        let first = (split_k_group(tiling) * staging.rows + row + lane / 4) * pitch + col / 2 + lane % 4;
        let pairs = memory.as_mut_slice().with_vector_size_mut::<Const<4>>();
        #[unroll]
        for block in 0..comptime![rows * cols * 2] {
            #[unroll]
            for half in 0..2usize {
                let down = comptime![block / (cols * 2) * tiling.fragment_step() + half * 8];
                pairs[first + comptime![down * pitch + block % (cols * 2) * 4]] =
                    Vector::reinterpret(this.sums.index(block)[half]);
            }
        }
        deliver_staged::<Vector<E, N>, P>(&*memory, tile, 0usize, epilogue, staging);
    }
}

#[cube]
fn pairs<E: Numeric>(
    square: &Array<u32>,
    #[comptime] first: usize,
    #[comptime] count: usize,
) -> Array<Pair<E>> {
    let mut registers = Array::new(count);
    #[unroll]
    for i in 0..count {
        registers[i] = Pair::<E>::reinterpret(square[comptime![first + i]]);
    }
    registers
}

#[cube]
fn squares(#[comptime] count: usize) -> Sequence<Array<u32>> {
    let mut squares = Sequence::new();
    #[unroll]
    for _ in 0..count {
        squares.push(Array::<u32>::new(4usize));
    }
    squares
}

/// `ldmatrix`, which transposes the quarters if the stage's lines do not run along k.
#[cube]
fn load<E: Numeric, N: Size>(square: &mut Array<u32>, stage: &Stage<E, N>, start: usize) {
    let mma = MmaDefinition::<E, E, f32>::new(FRAGMENT, 8usize, FRAGMENT);
    let loaded = mma.load_matrix::<Vector<E, N>, Const<2>>(
        &stage.memory[start..start + 1],
        MatrixIdent::A,
        4usize,
        comptime![!stage.layout.along_k],
    );
    #[unroll]
    for quarter in 0..4usize {
        square[quarter] = u32::reinterpret(loaded[quarter]);
    }
}
