//! The sums of a matrix's columns.

use cubecl::prelude::*;

use super::Operation;
use super::tree::tree;
use crate::error::Result;
use crate::gpu::units;
use crate::{Buffer, Element, Gpu, Matrix, PAD, Quad};

/// Columns that one cube sums in [`sum_columns`].
pub(crate) const COLUMN_STRIP: usize = 32;

/// Sums a strip of columns over `rows` rows. Units below `COLUMN_STRIP / 4` get one quad each.
#[cube]
pub(crate) fn sum_columns<E: Float>(
    matrix: &[Quad<E>],
    corner: usize,
    rows: usize,
    cols: usize,
    #[comptime] units: usize,
) -> Quad<f32> {
    let across = comptime![COLUMN_STRIP / 4];
    let (unit, down) = (UNIT_POS_X as usize, comptime![units / (COLUMN_STRIP / 4)]);
    let mut sum = Quad::new(0.0f32);
    // Two rows a turn keep two loads in flight; padded row counts make the turns whole.
    for turn in 0..rows / (2 * down) {
        let at = (corner + (turn * 2 * down + unit / across) * cols) / 4 + unit % across;
        sum += Quad::<f32>::cast_from(matrix[at]) + Quad::<f32>::cast_from(matrix[at + down * cols / 4]);
    }
    tree(sum, units, across, Operation::Sum)
}

/// Sums the columns with one plane alone, which needs no barrier. Its first lanes get one quad each.
#[cube]
pub(crate) fn sum_columns_in_plane<E: Float>(
    matrix: &[Quad<E>],
    corner: usize,
    rows: usize,
    cols: usize,
    #[comptime] plane: usize,
) -> Quad<f32> {
    let (across, down) = comptime![(COLUMN_STRIP / 4, plane / (COLUMN_STRIP / 4))];
    let lane = UNIT_POS_X as usize % plane;
    let mut sum = Quad::new(0.0f32);
    for first in range_stepped(0, rows, PAD) {
        let at = (corner + (first + lane / across) * cols) / 4 + lane % across;
        #[unroll]
        for turn in 0..comptime![PAD / down] {
            sum += Quad::<f32>::cast_from(matrix[at + turn * down * (cols / 4)]);
        }
    }
    #[unroll]
    for bit in comptime![across.ilog2()]..comptime![plane.ilog2()] {
        sum += plane_shuffle_xor(sum, comptime![1u32 << bit]);
    }
    sum
}

#[cube(launch_unchecked)]
fn column_sums_kernel<E: Float>(
    matrix: &[Quad<E>],
    sums: &mut [Quad<f32>],
    rows: usize,
    cols: usize,
    #[comptime] units: usize,
    #[define(E)] _element: StorageType,
) {
    let corner = CUBE_POS * COLUMN_STRIP;
    if corner < cols {
        let sum = sum_columns::<E>(matrix, corner, rows, cols, units);
        if (UNIT_POS_X as usize) < COLUMN_STRIP / 4 {
            sums[corner / 4 + UNIT_POS_X as usize] = sum;
        }
    }
}

/// The f32 sum of each column: the gradient of a bias.
pub fn column_sums(gpu: &Gpu, matrix: &Matrix) -> Result<Buffer> {
    const UNITS: usize = 256;
    let (rows, cols) = (matrix.rows(), matrix.cols());
    let (sums, grid) = (gpu.empty(Element::F32, cols)?, gpu.grid(cols / COLUMN_STRIP));
    // SAFETY: padded sides are whole numbers of strips and of turns.
    unsafe {
        column_sums_kernel::launch_unchecked(
            &gpu.client,
            grid,
            units(UNITS),
            matrix.arg(),
            sums.arg(),
            rows,
            cols,
            UNITS,
            matrix.element().storage(),
        )
    };
    Ok(sums)
}
