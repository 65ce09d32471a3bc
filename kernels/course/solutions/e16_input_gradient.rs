//! The solution to exercise 16.

use cubecl::prelude::*;

const SIDE: usize = 16;

#[cube(launch)]
fn kernel(
    x: &[f32],
    weights: &[f32],
    deltas: &[f32],
    out: &mut [f32],
    batch: usize,
    inputs: usize,
    outputs: usize,
) {
    let (sample, i) = (ABSOLUTE_POS_Y as usize, ABSOLUTE_POS_X as usize);
    if sample < batch && i < inputs {
        let mut sum = 0.0f32;
        if x[sample * inputs + i] > 0.0 {
            for j in 0..outputs {
                sum += deltas[sample * outputs + j] * weights[i * outputs + j];
            }
        }
        out[sample * inputs + i] = sum;
    }
}

pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    [x, weights, deltas, out]: [BufferArg<R>; 4],
    [batch, inputs, outputs]: [usize; 3],
) {
    let cubes = CubeCount::Static(inputs.div_ceil(SIDE) as u32, batch.div_ceil(SIDE) as u32, 1);
    kernel::launch(
        client,
        cubes,
        CubeDim::new_2d(SIDE as u32, SIDE as u32),
        x,
        weights,
        deltas,
        out,
        batch,
        inputs,
        outputs,
    );
}
