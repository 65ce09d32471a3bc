//! The solution to exercise 2.

use cubecl::prelude::*;

const UNITS: usize = 4;

#[cube(launch)]
fn kernel(a: &[f32], b: &[f32], out: &mut [f32]) {
    let i = ABSOLUTE_POS_X as usize;
    out[i] = a[i] + b[i];
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [a, b, out]: [BufferArg<R>; 3], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), a, b, out);
}
