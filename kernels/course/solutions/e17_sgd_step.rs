//! The solution to exercise 17.

use cubecl::prelude::*;

const UNITS: usize = 64;

#[cube(launch)]
fn kernel(rate: &[f32], weights: &mut [f32], gradient: &mut [f32], n: usize) {
    let i = ABSOLUTE_POS_X as usize;
    if i < n {
        weights[i] -= rate[0] * gradient[i];
        gradient[i] = 0.0;
    }
}

pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    [rate, weights, gradient]: [BufferArg<R>; 3],
    [n]: [usize; 1],
) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), rate, weights, gradient, n);
}
