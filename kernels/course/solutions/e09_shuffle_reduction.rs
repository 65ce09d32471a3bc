//! The solution to exercise 9.

use cubecl::prelude::*;

const UNITS: usize = 64;

#[cube(launch)]
fn kernel(x: &[u32], total: &mut [Atomic<u32>], n: usize) {
    let i = ABSOLUTE_POS_X as usize;
    let mut sum = 0u32;
    if i < n {
        sum = x[i];
    }
    let mut mask = PLANE_DIM / 2;
    while mask > 0 {
        sum += plane_shuffle_xor(sum, mask);
        mask /= 2;
    }
    if UNIT_POS_PLANE == 0 {
        total[0].fetch_add(sum);
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, total]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), x, total, n);
}
