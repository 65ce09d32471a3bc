//! The operands and results of the 16×8×16 `mma`, as a lane holds them.
//!
//! All are made of 8×8 *blocks*. Lane 4g + t holds a pair of a block: columns 2t and 2t + 1 of row g. In 16-bit numbers
//! that is one word. A result is two blocks, one above the other, so a lane holds a quad of it. A left operand is four
//! blocks, down the side first. A right operand is two blocks, each transposed.

use cubecl::cmma::MmaDefinition;
use cubecl::prelude::*;
use half::f16;

use super::shape::{BLOCK, FIRST_LAYER_PLANES, ROW_BYTES, Shape, TILE};
use crate::narrow::dither;
use crate::{Quad, ptx};

pub(super) type Pair<E> = Vector<E, Const<2>>;

/// Where a unit is.
#[derive(CubeType)]
pub(super) struct Unit {
    pub model: usize,
    /// The cube's number within its cluster.
    pub cube: usize,
    pub plane: usize,
    pub lane: usize,
    /// The row and column of the unit's first number in a block.
    pub row: usize,
    pub col: usize,
}

#[cube]
impl Unit {
    pub fn new(#[comptime] shape: Shape) -> Unit {
        let (cube, unit) = (CUBE_POS_X as usize, UNIT_POS_X as usize);
        // The broadcast tells the compiler that a plane never parts at a branch on this, which saves registers.
        let (plane, lane) = (plane_broadcast((unit / 32) as u32, 0u32) as usize, unit % 32);
        Unit {
            model: cube / shape.cubes,
            cube: cube % shape.cubes,
            plane,
            lane,
            row: lane / 4,
            col: lane % 4 * 2,
        }
    }

    /// The address of the row that the lane names to `ldmatrix`, in the block at `block`.
    pub fn row_address(&self, block: u32) -> u32 {
        block + (self.lane % BLOCK * ROW_BYTES) as u32
    }

    /// The address of the lane's word of the block at `block`.
    pub fn word_address(&self, block: u32) -> u32 {
        block + 4 * self.lane as u32
    }

    pub fn has_first_layer(&self) -> bool {
        self.plane < FIRST_LAYER_PLANES
    }
}

/// `sums` + `left` · `right`.
#[cube]
pub(super) fn multiply<E: Float>(sums: Quad<f32>, left: Quad<u32>, right: Pair<u32>) -> Quad<f32> {
    let mut a = Array::<Vector<E, Const<8>>>::new(1usize);
    let mut b = Array::<Quad<E>>::new(1usize);
    let mut c = Array::<Quad<f32>>::new(1usize);
    a[0] = Vector::reinterpret(left);
    b[0] = Vector::reinterpret(right);
    c[0] = sums;
    MmaDefinition::<E, E, f32>::new(TILE, BLOCK, TILE).execute_inplace(&a, &b, &mut c);
    c[0]
}

/// `N` of the `blocks`, from the `first` on, as an operand. Past their end it has zeros.
#[cube]
pub(super) fn operand<N: Size>(blocks: &Sequence<u32>, #[comptime] first: usize) -> Vector<u32, N> {
    let (mut operand, wanted) = (Vector::new(0u32), N::value());
    #[unroll]
    for i in 0..comptime![wanted.min(blocks.len() - first)] {
        operand.insert(i, *blocks.index(comptime![first + i]));
    }
    operand
}

/// Loads so many blocks from shared memory, `distance` bytes apart. `row` is the lane's row of the first, as
/// [`Unit::row_address`] gives it.
#[cube]
pub(super) fn load_blocks(
    unit: &Unit,
    row: u32,
    #[comptime] offset: usize,
    #[comptime] distance: usize,
    #[comptime] count: usize,
    #[comptime] is_transposed: bool,
) -> Sequence<u32> {
    let (address, mut blocks) = (row + (unit.lane / BLOCK * distance) as u32, Sequence::<u32>::new());
    #[unroll]
    for nth in 0..comptime![count / 4] {
        let four =
            ptx::load_matrices::<Quad<u32>>(address, comptime![offset + 4 * nth * distance], is_transposed);
        #[unroll]
        for i in 0..4usize {
            blocks.push(four.extract(i));
        }
    }
    if comptime![count % 4 >= 2] {
        let two = ptx::load_matrices::<Pair<u32>>(
            address,
            comptime![offset + count / 4 * 4 * distance],
            is_transposed,
        );
        blocks.push(two.extract(0usize));
        blocks.push(two.extract(1usize));
    }
    if comptime![count % 2 == 1] {
        blocks.push(ptx::load_matrices::<u32>(
            address,
            comptime![offset + (count - 1) * distance],
            is_transposed,
        ));
    }
    blocks
}

/// Adds blocks of partial sums to `start`. Those travel in f16, which has three bits more than bf16. A product with two
/// identity matrices adds four at once, in f32.
#[cube]
pub(super) fn add_partial_sums(unit: &Unit, start: Pair<f32>, blocks: &Sequence<u32>) -> Pair<f32> {
    let diagonal =
        pair_of::<f16>(f16::cast_from(unit.row == unit.col), f16::cast_from(unit.row == unit.col + 1));
    let mut sums = quad_of(start, Pair::new(0.0f32));
    #[unroll]
    for nth in 0..comptime![blocks.len().div_ceil(4)] {
        sums = multiply::<f16>(
            sums,
            operand::<Const<4>>(blocks, comptime![4 * nth]),
            Pair::new(u32::reinterpret(diagonal)),
        );
    }
    half_of(sums, 0usize) + half_of(sums, 1usize)
}

#[cube]
pub(super) fn pair_of<E: Numeric>(first: E, second: E) -> Pair<E> {
    let mut pair = Pair::<E>::empty();
    pair.insert(0usize, first);
    pair.insert(1usize, second);
    pair
}

#[cube]
pub(super) fn quad_of(upper: Pair<f32>, lower: Pair<f32>) -> Quad<f32> {
    let mut halves = Array::<Pair<f32>>::new(2usize);
    halves[0] = upper;
    halves[1] = lower;
    halves.as_slice().with_vector_size::<Const<4>>()[0]
}

/// The upper (0) or the lower (1) block of a result.
#[cube]
pub(super) fn half_of(quad: Quad<f32>, #[comptime] half: usize) -> Pair<f32> {
    pair_of::<f32>(quad.extract(comptime![2 * half]), quad.extract(comptime![2 * half + 1]))
}

/// A block of deltas in bf16, rounded as [`narrow_dithered`](crate::narrow::narrow_dithered) does. `sample` is the
/// lane's row of the batch. A NaN may be lost here, but then the loss shows it.
#[cube]
pub(super) fn rounded_deltas(deltas: Pair<f32>, sample: usize) -> u32 {
    let bits = Pair::<u32>::reinterpret(deltas) + Pair::new(dither(sample));
    (bits.extract(0usize) >> 16) | (bits.extract(1usize) & 0xffff_0000u32)
}
