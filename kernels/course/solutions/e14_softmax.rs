//! The solution to exercise 14.

use cubecl::prelude::*;

const UNITS: usize = 64;

#[cube(launch)]
fn kernel(
    logits: &[f32],
    labels: &[u32],
    losses: &mut [f32],
    deltas: &mut [f32],
    rows: usize,
    classes: usize,
) {
    let row = ABSOLUTE_POS_X as usize;
    if row < rows {
        let (first, label) = (row * classes, labels[row] as usize);
        let mut largest = logits[first];
        for class in 1..classes {
            largest = largest.max(logits[first + class]);
        }
        let mut sum = 0.0f32;
        for class in 0..classes {
            sum += (logits[first + class] - largest).exp();
        }
        for class in 0..classes {
            deltas[first + class] = (logits[first + class] - largest).exp() / sum;
        }
        deltas[first + label] -= 1.0;
        losses[row] = sum.ln() - (logits[first + label] - largest);
    }
}

pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    [logits, labels, losses, deltas]: [BufferArg<R>; 4],
    [rows, classes]: [usize; 2],
) {
    let cubes = CubeCount::Static(rows.div_ceil(UNITS) as u32, 1, 1);
    kernel::launch(
        client,
        cubes,
        CubeDim::new_1d(UNITS as u32),
        logits,
        labels,
        losses,
        deltas,
        rows,
        classes,
    );
}
