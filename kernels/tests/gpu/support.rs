//! What the tests share: random matrices, poisoned outputs, and the comparison.

use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::reference::random;
use mnist_gpu_kernels::relative_error;
use mnist_gpu_kernels::{Buffer, Element, Gpu, Matrix, padded};

/// Uniform in [-1, 1).
pub fn noise(key: u32, count: usize) -> Vec<f32> {
    (0..count as u32).map(|counter| random::symmetric(key, counter) as f32).collect()
}

#[track_caller]
pub fn assert_close<G: Copy + Into<f64>, R: Copy + Into<f64>>(
    got: &[G],
    wanted: &[R],
    tolerance: f64,
    what: &str,
) {
    let error = relative_error(got, wanted);
    assert!(error <= tolerance, "{what}: the error is {error:.2e}, over {tolerance:.0e}");
}

/// The tilings that the device can run.
pub fn usable(gpu: &Gpu, element: Element, mut tilings: Vec<Tiling>) -> Vec<Tiling> {
    tilings.retain(|tiling| tiling.check(&gpu.capabilities, element).is_ok());
    assert!(tilings.len() > 1);
    tilings
}

/// A persistent grid is then so small that each cube takes several tiles.
pub fn with_processors(gpu: &Gpu, processors: usize) -> Gpu {
    let mut gpu = gpu.clone();
    gpu.capabilities.processors = processors;
    gpu
}

/// Random numbers that an element type holds exactly, padded with zeros.
pub struct Host {
    pub values: Vec<f32>,
    pub rows: usize,
    pub cols: usize,
}

impl Host {
    pub fn random(key: u32, element: Element, rows: usize, cols: usize) -> Self {
        let mut values = noise(key, padded(rows) * padded(cols));
        for (at, value) in values.iter_mut().enumerate() {
            *value = if at / padded(cols) < rows && at % padded(cols) < cols {
                element.round(*value)
            } else {
                0.0
            };
        }
        Self { values, rows: padded(rows), cols: padded(cols) }
    }

    pub fn at(&self, row: usize, col: usize) -> f64 {
        self.values[row * self.cols + col].into()
    }

    pub fn upload(&self, gpu: &Gpu, element: Element) -> Matrix {
        gpu.upload(element, &self.values).unwrap().matrix(0, self.rows, self.cols).unwrap()
    }
}

pub fn poisoned(gpu: &Gpu, element: Element, len: usize) -> Buffer {
    gpu.upload(element, &vec![f32::NAN; len]).unwrap()
}

pub fn poisoned_matrix(gpu: &Gpu, element: Element, rows: usize, cols: usize) -> Matrix {
    poisoned(gpu, element, padded(rows) * padded(cols)).matrix(0, padded(rows), padded(cols)).unwrap()
}

pub fn read(gpu: &Gpu, matrix: &Matrix) -> Vec<f32> {
    gpu.download(matrix.buffer()).unwrap()
}

/// Operands are exact, so only the rounding of the result is left.
pub fn tolerance(stored_as: Element) -> f64 {
    if stored_as == Element::F32 { 1e-5 } else { 4e-3 }
}
