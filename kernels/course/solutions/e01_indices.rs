//! The solution to exercise 1.

use cubecl::prelude::*;

const UNITS: usize = 4;

#[cube(launch)]
fn kernel(out: &mut [u32]) {
    let i = CUBE_POS_X * CUBE_DIM_X + UNIT_POS_X;
    out[i as usize] = i;
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [out]: [BufferArg<R>; 1], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), out);
}
