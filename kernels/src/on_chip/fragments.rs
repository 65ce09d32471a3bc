//! The operands and results of the 16×8×16 `mma`, as a lane holds them.
//!
//! A result has 16 rows and 8 columns, and lane 4g + t holds a quad of it: columns 2t and 2t + 1 of row g, and then
//! the same of row g + 8. A *square* is 16×16 numbers in bf16, of which a lane holds four pairs.
//!
//! Nothing here builds a vector number by number. Unrolled, that would make the source several times as long to compile.

use cubecl::cmma::MmaDefinition;
use cubecl::prelude::*;
use half::bf16;

use super::shape::{LAYER_PLANES, Shape, TILE};
use crate::narrow::narrow_one_dithered;
use crate::{Quad, ptx};

pub(super) type Pair<E> = Vector<E, Const<2>>;
pub(super) type Square = Array<Pair<bf16>>;

/// Where a unit is.
#[derive(CubeType)]
pub(super) struct Unit {
    pub model: usize,
    /// The cube's number within its cluster.
    pub cube: usize,
    pub plane: usize,
    pub lane: usize,
    /// The row and column of the unit's first number in a result.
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

    pub fn has_classifier(&self) -> bool {
        self.plane == LAYER_PLANES
    }

    /// The 16-byte piece that it names to `ldmatrix`, for a square's quarters to come down the side first.
    pub fn down_first(&self, #[comptime] pitch: usize) -> usize {
        self.lane % 16 * pitch + self.lane / 16
    }

    /// The piece that it names to `ldmatrix`, for a square's quarters to come along the top first.
    pub fn across_first(&self, #[comptime] pitch: usize) -> usize {
        (self.lane % 8 + self.lane / 16 * 8) * pitch + self.lane / 8 % 2
    }
}

/// `sums` + `square` · B, for a B of 16×8.
#[cube]
pub(super) fn multiply(sums: Quad<f32>, square: &Square, right: Quad<bf16>) -> Quad<f32> {
    let mut b = Array::<Quad<bf16>>::new(1usize);
    let mut c = Array::<Quad<f32>>::new(1usize);
    b[0] = right;
    c[0] = sums;
    MmaDefinition::<bf16, bf16, f32>::new(TILE, 8usize, TILE).execute_inplace(square, &b, &mut c);
    c[0]
}

/// The first (0) or the second (1) half of a square, as a right operand.
#[cube]
pub(super) fn half_of(square: &Square, #[comptime] half: usize) -> Quad<bf16> {
    square.as_slice().with_vector_size::<Const<4>>()[half]
}

/// Two results side by side, as a square.
#[cube]
pub(super) fn square_of(left: Quad<f32>, right: Quad<f32>) -> Square {
    let mut square = Array::<Pair<bf16>>::new(4usize);
    let halves = square.as_mut_slice().with_vector_size_mut::<Const<4>>();
    halves[0] = ptx::round_pairs::<bf16>(left);
    halves[1] = ptx::round_pairs::<bf16>(right);
    square
}

/// `square` · a result. A right operand lies the other way round, so that is transposed.
#[cube]
pub(super) fn multiply_result(square: &Square, result: Quad<bf16>) -> Quad<f32> {
    multiply(Quad::new(0.0f32), square, ptx::transpose::<bf16>(result))
}

/// Deltas in bf16, of the samples `first` and `first` + 1.
#[cube]
pub(super) fn rounded_deltas(deltas: Quad<f32>, first: usize) -> Quad<bf16> {
    let mut rounded = Quad::<f32>::empty();
    #[unroll]
    for i in 0..4usize {
        rounded.insert(i, f32::cast_from(narrow_one_dithered::<bf16>(deltas.extract(i), first + i % 2)));
    }
    ptx::round_pairs::<bf16>(rounded)
}
