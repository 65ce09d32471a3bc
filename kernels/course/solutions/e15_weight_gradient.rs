//! The solution to exercise 15.

use cubecl::prelude::*;

const SIDE: usize = 16;
/// The number of samples in a slice.
const SLICE: usize = 20;

#[cube(launch)]
fn kernel(
    x: &[f32],
    deltas: &[f32],
    gradient: &mut [Atomic<f32>],
    batch: usize,
    inputs: usize,
    outputs: usize,
) {
    let (i, j) = (ABSOLUTE_POS_Y as usize, ABSOLUTE_POS_X as usize);
    if i < inputs && j < outputs {
        let first = CUBE_POS_Z as usize * SLICE;
        let mut sum = 0.0f32;
        for sample in first..batch.min(first + SLICE) {
            sum += x[sample * inputs + i] * deltas[sample * outputs + j];
        }
        gradient[i * outputs + j].fetch_add(sum);
    }
}

pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    [x, deltas, gradient]: [BufferArg<R>; 3],
    [batch, inputs, outputs]: [usize; 3],
) {
    let cubes = CubeCount::Static(
        outputs.div_ceil(SIDE) as u32,
        inputs.div_ceil(SIDE) as u32,
        batch.div_ceil(SLICE) as u32,
    );
    kernel::launch(
        client,
        cubes,
        CubeDim::new_2d(SIDE as u32, SIDE as u32),
        x,
        deltas,
        gradient,
        batch,
        inputs,
        outputs,
    );
}
