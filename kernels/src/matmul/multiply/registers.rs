//! True f32 arithmetic: each unit keeps a square of the output in registers.
//!
//! With a square of 8×8, 16 numbers read from shared memory feed 64 multiply-adds. A square is one
//! or four 4×4 blocks, spread out so that neighbouring units read neighbouring quads.

use cubecl::prelude::*;

use crate::Quad;
use crate::matmul::Tiling;
use crate::matmul::epilogue::Epilogue;
use crate::matmul::epilogue::staging::deliver_staged;
use crate::matmul::load::stage::Stage;
use crate::matmul::multiply::{Accumulator, AccumulatorExpand, split_k_group};
use crate::matmul::tile::Tile;

#[derive(CubeType)]
pub struct Registers {
    /// `blocks` quads for each of `4 * blocks` rows.
    sums: Array<Quad<f32>>,
    /// For each set and block, a quad for each of a k-slice's four depths.
    a: Array<Quad<f32>>,
    b: Array<Quad<f32>>,
    lhs_place: usize,
    rhs_place: usize,
    #[cube(comptime)]
    tiling: Tiling,
}

/// Where this unit's first block begins in the tile, down and across.
#[cube]
fn corner(#[comptime] tiling: Tiling) -> (usize, usize) {
    let (unit, across) = (UNIT_POS_X as usize % comptime![tiling.group_units()], comptime![tiling.grid().1]);
    (unit / across * 4, unit % across * 4)
}

#[cube]
impl<W: Numeric, N: Size> Accumulator<W, N> for Registers {
    fn zeroed(lhs: &Stage<W, N>, rhs: &Stage<W, N>, #[comptime] tiling: Tiling) -> Self {
        let blocks = comptime![tiling.blocks()];
        let mut sums = Array::new(comptime![4 * blocks * blocks]);
        #[unroll]
        for i in 0..comptime![4 * blocks * blocks] {
            sums[i] = Quad::new(0.0f32);
        }
        let (row, col) = corner(tiling);
        let (a, b) = (Array::new(comptime![2 * blocks * 4]), Array::new(comptime![2 * blocks * 4]));
        Registers {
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
        let (blocks, tiling) = comptime![(self.tiling.blocks(), self.tiling)];
        #[unroll]
        for block in 0..blocks {
            let (first, k) = comptime![((set * blocks + block) * 4, k_slice * 4)];
            read_block::<W, N>(
                lhs,
                slot,
                self.lhs_place,
                &mut self.a,
                first,
                comptime![block * tiling.m / blocks],
                k,
            );
            read_block::<W, N>(
                rhs,
                slot,
                self.rhs_place,
                &mut self.b,
                first,
                comptime![block * tiling.n / blocks],
                k,
            );
        }
    }

    fn multiply(&mut self, #[comptime] set: usize) {
        let blocks = comptime![self.tiling.blocks()];
        #[unroll]
        for k in 0..4usize {
            #[unroll]
            for row in 0..comptime![4 * blocks] {
                let factor = Quad::new(
                    self.a[comptime![(set * blocks + row / 4) * 4 + k]].extract(comptime![row % 4]),
                );
                #[unroll]
                for block in 0..blocks {
                    let at = comptime![row * blocks + block];
                    self.sums[at] =
                        fma(factor, self.b[comptime![(set * blocks + block) * 4 + k]], self.sums[at]);
                }
            }
        }
    }

    fn finish<P: Epilogue>(this: &Self, memory: &mut Shared<[Vector<W, N>]>, tile: &Tile, epilogue: &mut P) {
        let (blocks, staging) = comptime![(this.tiling.blocks(), this.tiling.staging())];
        let (row, col) = corner(comptime![this.tiling]);
        let own_rows = split_k_group(comptime![this.tiling]) * staging.rows;
        let mut sums = Array::new(4usize);
        #[unroll]
        for down in 0..blocks {
            #[unroll]
            for across in 0..blocks {
                #[unroll]
                for i in 0..4usize {
                    sums[i] = this.sums[comptime![(down * 4 + i) * blocks + across]];
                }
                let (row, col) = (
                    row + comptime![down * this.tiling.m / blocks],
                    col + comptime![across * this.tiling.n / blocks],
                );
                if comptime![staging.split_k == 1] {
                    tile.deliver::<P>(epilogue, row, col, &sums, 4usize, 1usize);
                } else {
                    #[unroll]
                    for i in 0..4usize {
                        memory[(own_rows + row + i) * comptime![staging.pitch()] + col / 4] =
                            Vector::cast_from(sums[i]);
                    }
                }
            }
        }
        // The sums of several split-K groups meet in shared memory.
        if comptime![staging.split_k > 1] {
            deliver_staged::<Vector<W, N>, P>(&*memory, tile, 0usize, epilogue, staging);
        }
    }
}

/// Reads four rows (or columns) from `side` on, at four depths from `k` on, as one quad a depth.
#[cube]
fn read_block<W: Numeric, N: Size>(
    stage: &Stage<W, N>,
    slot: usize,
    place: usize,
    quads: &mut Array<Quad<f32>>,
    #[comptime] first: usize,
    #[comptime] side: usize,
    #[comptime] k: usize,
) {
    if comptime![stage.layout.along_k] {
        // The transposition is free: it only renames registers.
        let mut lines = Array::<Quad<f32>>::new(4usize);
        #[unroll]
        for line in 0..4usize {
            lines[line] = Quad::cast_from(stage.memory[stage.index(slot, place, comptime![side + line], k)]);
        }
        #[unroll]
        for depth in 0..4usize {
            let mut quad = Quad::<f32>::empty();
            #[unroll]
            for line in 0..4usize {
                quad.insert(line, lines[line].extract(depth));
            }
            quads[comptime![first + depth]] = quad;
        }
    } else {
        #[unroll]
        for depth in 0..4usize {
            quads[comptime![first + depth]] =
                Quad::cast_from(stage.memory[stage.index(slot, place, side, comptime![k + depth])]);
        }
    }
}
