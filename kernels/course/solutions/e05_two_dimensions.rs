//! The solution to exercise 5.

use cubecl::prelude::*;

const SIDE: usize = 16;

#[cube(launch)]
fn kernel(x: &[f32], bias: &[f32], out: &mut [f32], rows: usize, cols: usize) {
    let (row, col) = (ABSOLUTE_POS_Y as usize, ABSOLUTE_POS_X as usize);
    if row < rows && col < cols {
        out[row * cols + col] = (x[row * cols + col] + bias[col]).max(0.0f32);
    }
}

pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    [x, bias, out]: [BufferArg<R>; 3],
    [rows, cols]: [usize; 2],
) {
    let cubes = CubeCount::Static(cols.div_ceil(SIDE) as u32, rows.div_ceil(SIDE) as u32, 1);
    kernel::launch(client, cubes, CubeDim::new_2d(SIDE as u32, SIDE as u32), x, bias, out, rows, cols);
}
