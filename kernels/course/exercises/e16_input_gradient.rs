//! Exercise 16: the rest of a layer's backward pass. Send its deltas back through its weights, and through the ReLU
//! that gave its input `x`.
//!
//! `x` and `out` are batch×inputs, `weights` is inputs×outputs, and `deltas` is batch×outputs. A unit's y is the
//! sample, and its x is the input i.
//!
//! ```text
//!     forward     sums ──ReLU──► x ──weights──► outputs
//!     backward     out ◄─x > 0?───── ◄─weights── deltas
//! ```
//!
//! Where `x[sample, i]` is positive, `out[sample, i]` is the sum over j of `deltas[sample, j] * weights[i, j]`.
//! Elsewhere the ReLU let nothing through, and it is 0.

use cubecl::prelude::*;

const SIDE: usize = 16;

#[cube(launch)]
fn kernel(
    x: &[f32],
    weights: &[f32],
    deltas: &[f32],
    out: &mut [f32],
    batch: usize,
    inputs: usize,
    outputs: usize,
) {
    // Your code goes here.
}

pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    [x, weights, deltas, out]: [BufferArg<R>; 4],
    [batch, inputs, outputs]: [usize; 3],
) {
    let cubes = CubeCount::Static(inputs.div_ceil(SIDE) as u32, batch.div_ceil(SIDE) as u32, 1);
    kernel::launch(
        client,
        cubes,
        CubeDim::new_2d(SIDE as u32, SIDE as u32),
        x,
        weights,
        deltas,
        out,
        batch,
        inputs,
        outputs,
    );
}

// Hint: This is exercise 12 with `b` transposed, so both factors run along a row. Remember to write the
// zeros too.
