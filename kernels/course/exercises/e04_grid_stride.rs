//! Exercise 4: a grid-stride loop. Set `out[i]` to the square of `x[i]`, with only eight units for any n.
//!
//! Each unit takes several elements. It could take a run of neighbours, but a GPU is fastest when
//! *neighbouring units* touch neighbouring addresses at the same moment. So each unit jumps by the size of the grid.
//!
//! ```text
//!     element    0 1 2 3 4 5 6 7   8 9 10
//!     unit       0 1 2 3 4 5 6 7   0 1 2
//!                first round       second round
//! ```
//!
//! The grid has `CUBE_COUNT_X` cubes (`gridDim.x`). Use a `while` loop. CubeCL has no `step_by`, and its
//! `for i in range_stepped(start, end, step)` needs a step that is a constant.

use cubecl::prelude::*;

#[cube(launch)]
fn kernel(x: &[f32], out: &mut [f32], n: usize) {
    // Your code goes here.
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, out]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    kernel::launch(client, CubeCount::Static(2, 1, 1), CubeDim::new_1d(4), x, out, n);
}

// Hint: Start at `ABSOLUTE_POS_X as usize`, and step by `(CUBE_COUNT_X * CUBE_DIM_X) as usize`.
