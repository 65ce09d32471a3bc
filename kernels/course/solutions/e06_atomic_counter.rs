//! The solution to exercise 6.

use cubecl::prelude::*;

const UNITS: usize = 64;

#[cube(launch)]
fn kernel(x: &[f32], count: &mut [Atomic<u32>], n: usize) {
    let i = ABSOLUTE_POS_X as usize;
    if i < n {
        let is_positive = x[i] > 0.0;
        if is_positive {
            count[0].fetch_add(1u32);
        }
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, count]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), x, count, n);
}
