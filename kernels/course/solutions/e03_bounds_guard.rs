//! The solution to exercise 3.

use cubecl::prelude::*;

const UNITS: usize = 4;

#[cube(launch)]
fn kernel(x: &[f32], out: &mut [f32], n: usize) {
    let i = ABSOLUTE_POS_X as usize;
    if i < n {
        out[i] = 2.0 * x[i];
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, out]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), x, out, n);
}
