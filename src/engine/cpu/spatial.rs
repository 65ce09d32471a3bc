//! Index arithmetic for convolutions and pools, on one sample whose channels follow each other.

use std::ops::Range;

use crate::network::{Layer, Shape};

/// A convolution is a product with the im2col matrix, which has a row for each weight of a filter and a column
/// for each output pixel. This calls `visit` for each run of pixels that the matrix copies, with the run's range
/// in the image and its range in the matrix. The rest of the matrix is padding.
pub fn for_each_im2col_run(
    layer: Layer,
    kernel: usize,
    padding: usize,
    mut visit: impl FnMut(Range<usize>, Range<usize>),
) {
    let (Shape { channels, size: [height, width] }, [rows, columns]) = (layer.input, layer.output().size);
    let unpadded = |tap: usize, side: usize, outputs: usize| {
        padding.saturating_sub(tap)..outputs.min((side + padding).saturating_sub(tap))
    };
    for row in 0..channels * kernel * kernel {
        let (channel, down, right) = (row / (kernel * kernel), row / kernel % kernel, row % kernel);
        let xs = unpadded(right, width, columns);
        for y in unpadded(down, height, rows).filter(|_| !xs.is_empty()) {
            let source = (channel * height + y + down - padding) * width + xs.start + right - padding;
            let target = (row * rows + y) * columns + xs.start;
            visit(source..source + xs.len(), target..target + xs.len());
        }
    }
}

/// Calls `visit` with the index of each output of a 2×2 pool and the indices of its four inputs.
pub fn for_each_window(inputs: usize, [height, width]: [usize; 2], mut visit: impl FnMut(usize, [usize; 4])) {
    let mut output = 0;
    for channel in (0..inputs).step_by(height * width) {
        for y in 0..height / 2 {
            for corner in (0..width / 2).map(|x| channel + 2 * (y * width + x)) {
                visit(output, [corner, corner + 1, corner + width, corner + width + 1]);
                output += 1;
            }
        }
    }
}

/// Calls `visit` with the index of each output of a 2×2 pool and the index of its argmax. A tie goes to the first.
pub fn for_each_argmax(inputs: &[f32], size: [usize; 2], mut visit: impl FnMut(usize, usize)) {
    let larger = |best: usize, other: usize| if inputs[other] > inputs[best] { other } else { best };
    for_each_window(inputs.len(), size, |at, [a, b, c, d]| visit(at, larger(larger(a, b), larger(c, d))));
}
