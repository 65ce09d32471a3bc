//! The solution to exercise 4.

use cubecl::prelude::*;

#[cube(launch)]
fn kernel(x: &[f32], out: &mut [f32], n: usize) {
    let stride = (CUBE_COUNT_X * CUBE_DIM_X) as usize;
    let mut i = ABSOLUTE_POS_X as usize;
    while i < n {
        out[i] = x[i] * x[i];
        i += stride;
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, out]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    kernel::launch(client, CubeCount::Static(2, 1, 1), CubeDim::new_1d(4), x, out, n);
}
