//! The solution to exercise 13.

use cubecl::prelude::*;

const SIDE: usize = 16;

#[cube(launch)]
fn kernel(a: &[f32], b: &[f32], c: &mut [f32], m: usize, n: usize, k: usize) {
    let mut a_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let mut b_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let (y, x) = (UNIT_POS_Y as usize, UNIT_POS_X as usize);
    let (row, col) = (ABSOLUTE_POS_Y as usize, ABSOLUTE_POS_X as usize);
    let mut sum = 0.0f32;
    for first in range_stepped(0, k, SIDE) {
        a_tile[y * SIDE + x] = 0.0;
        if row < m && first + x < k {
            a_tile[y * SIDE + x] = a[row * k + first + x];
        }
        b_tile[y * SIDE + x] = 0.0;
        if first + y < k && col < n {
            b_tile[y * SIDE + x] = b[(first + y) * n + col];
        }
        sync_cube();
        #[unroll]
        for i in 0..SIDE {
            sum += a_tile[y * SIDE + i] * b_tile[i * SIDE + x];
        }
        sync_cube();
    }
    if row < m && col < n {
        c[row * n + col] = sum;
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [a, b, c]: [BufferArg<R>; 3], [m, n, k]: [usize; 3]) {
    let cubes = CubeCount::Static(n.div_ceil(SIDE) as u32, m.div_ceil(SIDE) as u32, 1);
    kernel::launch(client, cubes, CubeDim::new_2d(SIDE as u32, SIDE as u32), a, b, c, m, n, k);
}
