//! The solution to exercise 12.

use cubecl::prelude::*;

const SIDE: usize = 16;

#[cube(launch)]
fn kernel(a: &[f32], b: &[f32], c: &mut [f32], m: usize, n: usize, k: usize) {
    let (row, col) = (ABSOLUTE_POS_Y as usize, ABSOLUTE_POS_X as usize);
    if row < m && col < n {
        let mut sum = 0.0f32;
        for i in 0..k {
            sum += a[row * k + i] * b[i * n + col];
        }
        c[row * n + col] = sum;
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [a, b, c]: [BufferArg<R>; 3], [m, n, k]: [usize; 3]) {
    let cubes = CubeCount::Static(n.div_ceil(SIDE) as u32, m.div_ceil(SIDE) as u32, 1);
    kernel::launch(client, cubes, CubeDim::new_2d(SIDE as u32, SIDE as u32), a, b, c, m, n, k);
}
