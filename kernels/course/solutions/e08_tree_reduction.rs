//! The solution to exercise 8.

use cubecl::prelude::*;

const UNITS: usize = 64;

#[cube(launch)]
fn kernel(x: &[f32], sums: &mut [f32], n: usize) {
    let mut shared = Shared::<[f32]>::new_slice(UNITS);
    let (unit, i) = (UNIT_POS_X as usize, ABSOLUTE_POS_X as usize);
    shared[unit] = 0.0;
    if i < n {
        shared[unit] = x[i];
    }
    sync_cube();
    let mut active = CUBE_DIM_X as usize / 2;
    while active > 0 {
        if unit < active {
            let theirs = shared[unit + active];
            shared[unit] += theirs;
        }
        sync_cube();
        active /= 2;
    }
    if unit == 0 {
        sums[CUBE_POS_X as usize] = shared[0];
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, sums]: [BufferArg<R>; 2], [n]: [usize; 1]) {
    let cubes = CubeCount::Static(n.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(client, cubes, CubeDim::new_1d(UNITS as u32), x, sums, n);
}
