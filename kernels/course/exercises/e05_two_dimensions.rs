//! Exercise 5: two dimensions. Add `bias` to each row of the matrix `x`, and replace negative sums by 0.
//! That is a layer's bias and its ReLU, and exercise 18 will use it.
//!
//! Cubes and grids can be rectangles. Here `ABSOLUTE_POS_X` is a unit's column, and `ABSOLUTE_POS_Y` its row.
//! A matrix lies in its buffer row by row.
//!
//! ```text
//!            x →
//!       y    0   1   2       bias    10  20  30
//!       ↓    3   4   5
//!            the index is row * cols + col
//! ```
//!
//! The larger of two numbers is `a.max(b)`. Write a float with its type, as in `0.0f32`.

use cubecl::prelude::*;

const SIDE: usize = 16;

#[cube(launch)]
fn kernel(x: &[f32], bias: &[f32], out: &mut [f32], rows: usize, cols: usize) {
    // Your code goes here.
}

pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    [x, bias, out]: [BufferArg<R>; 3],
    [rows, cols]: [usize; 2],
) {
    let cubes = CubeCount::Static(cols.div_ceil(SIDE) as u32, rows.div_ceil(SIDE) as u32, 1);
    kernel::launch(client, cubes, CubeDim::new_2d(SIDE as u32, SIDE as u32), x, bias, out, rows, cols);
}

// Hint: Guard both the row and the column. The bias goes by the column alone.
