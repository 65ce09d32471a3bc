//! Exercise 17: a step of gradient descent. Subtract `rate[0]` times the gradient from each weight.
//!
//! Exercise 15 *adds* to the gradient, so it must be zero before the next step. This kernel has the element at hand
//! anyway, so let it clear the gradient too. That saves a launch, and is the simplest case of *fusing* two kernels.
//!
//! ```text
//!                 before    after, with a rate of 0.25
//!     weights      1.0       0.5
//!     gradient     2.0       0.0
//! ```

use cubecl::prelude::*;

const UNITS: usize = 64;

#[cube(launch)]
fn kernel(rate: &[f32], weights: &mut [f32], gradient: &mut [f32], n: usize) {
    // Your code goes here.
}

pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    [rate, weights, gradient]: [BufferArg<R>; 3],
    [n]: [usize; 1],
) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), rate, weights, gradient, n);
}

// Hint: It is exercise 3 with two writes.
