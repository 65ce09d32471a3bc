//! A plain matmul for you to improve. This checks it against f64, and times it beside the ladder:
//!
//!     cargo run --release --example my_kernel -- --shape 1024,2048,512
//!
//! It takes the flags of `bench matmul`, such as `--backend wgpu`. docs/kernels.md has the ideas to
//! try, and kernels/src/ladder an answer to each.

use cubecl::prelude::*;
use mnist_gpu::internal::{Matmul, bench_matmul};
use mnist_gpu_kernels::{Gpu, Matrix};

/// A cube (a block) is a square of units (threads) with this side.
const SIDE: usize = 16;

/// C = A · B, with A of m×k and B of k×n, all row by row. m and n are multiples of 256, and k of 64.
///
/// With `launch`, an index that is too large stays within its buffer. `launch_unchecked` drops that check.
/// To load four floats at once, declare a buffer as `&[Vector<f32, Const<4>>]`. Its indices then count
/// vectors, so divide them by 4; the launch stays as it is.
#[cube(launch)]
fn my_kernel(a: &[f32], b: &[f32], c: &mut [f32], n: usize, k: usize) {
    let (row, col) = (ABSOLUTE_POS_X as usize, ABSOLUTE_POS_Y as usize);
    let mut sum = 0.0f32;
    for i in 0..k {
        sum += a[row * k + i] * b[i * n + col];
    }
    c[row * n + col] = sum;
}

struct Mine;

impl Matmul for Mine {
    fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix) {
        let (m, n, k) = (c.rows(), c.cols(), a.cols());
        // Cubes along x and y. If you swap the kernel's x and y, swap these too.
        let grid = CubeCount::Static((m / SIDE) as u32, (n / SIDE) as u32, 1);
        let cube = CubeDim::new_2d(SIDE as u32, SIDE as u32);
        my_kernel::launch(&gpu.client, grid, cube, a.arg(), b.arg(), c.arg(), n, k);
    }
}

fn main() -> std::process::ExitCode {
    bench_matmul::<Mine>()
}
