//! The simulator's counts for the f32 rungs of the matmul ladder, which is the course's sequel.

use mnist_gpu_kernels::ladder::{GRANULE, Rung};
use mnist_gpu_kernels::random::host::symmetric;
use mnist_gpu_kernels::reference::product;
use mnist_gpu_kernels::{Element, relative_error};

use crate::check::Failure;
use crate::simulator::{Counts, Simulator};

pub const RUNGS: [Rung; 5] =
    [Rung::Naive, Rung::Coalesced, Rung::SharedTiles, Rung::RegisterTiles, Rung::DoubleBuffering];
/// The smallest m, n and k that every rung takes.
pub const SHAPE: [usize; 3] = [GRANULE, GRANULE, 64];

/// It also checks the rung's result, which shows that the simulator ran it properly.
pub fn counts(rung: Rung) -> Result<Counts, Failure> {
    let (gpu, [m, n, k]) = (Simulator::open(), SHAPE);
    let random = |key: u32, count: usize| -> Vec<f32> {
        (0..count as u32).map(|at| symmetric(key, at) as f32).collect()
    };
    let (a, b) = (random(1, m * k), random(2, k * n));
    let c = gpu.empty_matrix(Element::F32, m, n)?;
    rung.multiply(
        &gpu,
        &gpu.upload(Element::F32, &a)?.matrix(0, m, k)?,
        &gpu.upload(Element::F32, &b)?.matrix(0, k, n)?,
        &c,
    )?;
    let wanted = product(m, n, k, |row, i| a[row * k + i].into(), |i, col| b[i * n + col].into());
    let error = relative_error(&gpu.download(c.buffer())?, &wanted);
    let trace = Simulator::take_trace(&gpu);
    match trace.fault {
        Some(fault) => Err(Failure(fault.describe(&["a", "b", "c"]))),
        None if error < 1e-5 => Ok(trace.counts),
        None => Err(Failure(format!("Its result is wrong, with a relative error of {error:.1e}."))),
    }
}
