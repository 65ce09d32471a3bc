//! Exercise 14: softmax with cross-entropy. Each unit takes one row of `logits`, and writes its loss and its deltas.
//!
//! ```text
//!     logits        1.0    2.0    0.0      the label is 1
//!     p            0.24   0.67   0.09      exp(logit) / the sum of exp over the row
//!     loss                0.41             -ln(p[label])
//!     deltas       0.24  -0.33   0.09      p, but p - 1 at the label
//! ```
//!
//! The deltas are the gradient of the loss by the logits. In f32, `x.exp()` overflows from x = 89 on. Subtracting the
//! same number from a whole row changes no p, so subtract its largest logit. The logarithm is `x.ln()`.
//! CubeCL does not accept `f32::MIN` as the start of a variable, so start the search from the row's first logit.

use cubecl::prelude::*;

const UNITS: usize = 64;

#[cube(launch)]
fn kernel(
    logits: &[f32],
    labels: &[u32],
    losses: &mut [f32],
    deltas: &mut [f32],
    rows: usize,
    classes: usize,
) {
    // Your code goes here.
}

pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    [logits, labels, losses, deltas]: [BufferArg<R>; 4],
    [rows, classes]: [usize; 2],
) {
    let cubes = CubeCount::Static(rows.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(
        client,
        cubes,
        CubeDim::new_1d(UNITS as u32),
        logits,
        labels,
        losses,
        deltas,
        rows,
        classes,
    );
}

// Hint: Make three passes over the row: for the largest logit, for the sum, and for the deltas. Begin the
// first with `let mut largest = logits[first];`.
