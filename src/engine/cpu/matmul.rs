//! A safe interface to the matrix product of the `gemm` crate, which Burn's CPU backend uses too.

use std::ops::Range;

/// A view of a slice as a matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    values: &'a [f32],
    rows: usize,
    cols: usize,
    row_stride: usize,
    col_stride: usize,
}

impl<'a> Matrix<'a> {
    pub fn row_major(values: &'a [f32], cols: usize) -> Self {
        Self { values, rows: values.len() / cols, cols, row_stride: cols, col_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        let Self { values, rows, cols, row_stride, col_stride } = self;
        Self { values, rows: cols, cols: rows, row_stride: col_stride, col_stride: row_stride }
    }

    pub fn with_rows(self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.rows, "the rows lie outside the matrix");
        Self { values: &self.values[rows.start * self.row_stride..], rows: rows.len(), ..self }
    }
}

/// Sets the row-major `output` to `left × right`.
pub fn multiply(left: Matrix, right: Matrix, output: &mut [f32]) {
    product(left, right, output, false);
}

/// Adds `left × right` to the row-major `output`.
pub fn multiply_add(left: Matrix, right: Matrix, output: &mut [f32]) {
    product(left, right, output, true);
}

fn product(left: Matrix, right: Matrix, output: &mut [f32], adds: bool) {
    assert!(left.cols == right.rows && output.len() == left.rows * right.cols, "the shapes do not match");
    // SAFETY: a `Matrix` lies within its slice, and the size of the output was just checked.
    unsafe {
        gemm::gemm(
            left.rows,
            right.cols,
            left.cols,
            output.as_mut_ptr(),
            1,
            right.cols as isize,
            adds,
            left.values.as_ptr(),
            left.col_stride as isize,
            left.row_stride as isize,
            right.values.as_ptr(),
            right.col_stride as isize,
            right.row_stride as isize,
            1.0,
            1.0,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
