//! Exercise 15: atomic gradient accumulation. Add a layer's weight gradient to `gradient`.
//!
//! A layer computes `x` times its weights. `x` is batch×inputs, `deltas` is batch×outputs, and `gradient` is
//! inputs×outputs. Its element (i, j) gains the sum over all samples of `x[sample, i] * deltas[sample, j]`.
//!
//! A small layer has too few weights to keep a GPU busy. So the batch is cut into slices, and the third dimension
//! of the grid, `CUBE_POS_Z`, says which slice a unit sums. Its y is i, and its x is j.
//!
//! ```text
//!     samples  0..20  ──► a sum ──┐
//!     samples 20..40  ──► a sum ──┼──► gradient[i, j]
//!     samples 40..47  ──► a sum ──┘
//! ```

use cubecl::prelude::*;

const SIDE: usize = 16;
/// The number of samples in a slice.
const SLICE: usize = 20;

#[cube(launch)]
fn kernel(
    x: &[f32],
    deltas: &[f32],
    gradient: &mut [Atomic<f32>],
    batch: usize,
    inputs: usize,
    outputs: usize,
) {
    // Your code goes here.
}

pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    [x, deltas, gradient]: [BufferArg<R>; 3],
    [batch, inputs, outputs]: [usize; 3],
) {
    let cubes = CubeCount::Static(
        outputs.div_ceil(SIDE) as u32,
        inputs.div_ceil(SIDE) as u32,
        batch.div_ceil(SLICE) as u32,
    );
    kernel::launch(
        client,
        cubes,
        CubeDim::new_2d(SIDE as u32, SIDE as u32),
        x,
        deltas,
        gradient,
        batch,
        inputs,
        outputs,
    );
}

// Hint: The slice runs from `first = CUBE_POS_Z as usize * SLICE` to `batch.min(first + SLICE)`. Sum it in a
// variable. Several cubes share an element of `gradient`, so add with `fetch_add`.
