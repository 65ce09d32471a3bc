//! Timing on a device that works behind the host's back.

use std::time::Instant;

use mnist_gpu_kernels::{Element, Gpu, copy};

use crate::Result;
use crate::device::Device;

/// A timed round should last this long, so that the wait at its end is lost in it.
const ROUND_SECONDS: f64 = 0.02;
const ROUNDS: usize = 5;
/// An H200 under Vulkan idles at a sixth of its clock, and needs 0.3 s of work to leave it.
const WAKING_SECONDS: f64 = 0.5;

/// The median of several measurements, and half their range.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub median: f64,
    pub half_range: f64,
}

impl Spread {
    /// There must be at least one value.
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let (count, last) = (values.len(), values.len() - 1);
        Self {
            median: (values[last / 2] + values[count / 2]) / 2.0,
            half_range: (values[last] - values[0]) / 2.0,
        }
    }
}

/// Keeps a dozing device busy until its clock is up.
pub fn wake(device: &Device) -> Result<()> {
    device.gpu().map_or(Ok(()), wake_gpu)
}

fn wake_gpu(gpu: &Gpu) -> Result<()> {
    const VALUES: usize = 16 << 20;
    if gpu.capabilities.clock_drops_when_idle {
        let (from, to) = (gpu.empty(Element::F32, VALUES)?, gpu.empty(Element::F32, VALUES)?);
        let copies = gpu.record(|| (0..100).try_for_each(|_| copy::copy(gpu, &from, 0, &to)))?;
        let start = Instant::now();
        while start.elapsed().as_secs_f64() < WAKING_SECONDS {
            gpu.replay(&copies, copies.launches())?;
            gpu.sync()?;
        }
    }
    Ok(())
}

/// Seconds for one `launch`, which must have run before.
pub fn time(gpu: &Gpu, mut launch: impl FnMut() -> Result<()>) -> Result<Spread> {
    wake_gpu(gpu)?;
    let mut round = |repeats: usize| -> Result<f64> {
        gpu.sync()?;
        let start = Instant::now();
        (0..repeats).try_for_each(|_| launch())?;
        gpu.sync()?;
        Ok(start.elapsed().as_secs_f64() / repeats as f64)
    };
    let first = round(1)?;
    let (repeats, rounds) =
        ((ROUND_SECONDS / first).clamp(1.0, 2000.0) as usize, if first > 0.5 { 1 } else { ROUNDS });
    Ok(Spread::of((0..rounds).map(|_| round(repeats)).collect::<Result<_>>()?))
}
