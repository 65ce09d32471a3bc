//! `source`: the CUDA C++, SPIR-V or WGSL that CubeCL generates for a kernel.

use std::path::Path;

use clap::ValueEnum;
use cubecl::Runtime;
use mnist_gpu_kernels::reduce::{self, Rung};
use mnist_gpu_kernels::{Element, Gpu, KernelError};

use super::matmul::{Job, ladder};
use super::needs_gpu;
use crate::config::{Config, Engine};
use crate::data::Dataset;
use crate::device::{Device, with_accelerator};
use crate::engine::{self, Plan, Sets};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kernel {
    Naive,
    Coalesced,
    SharedTiles,
    RegisterBlocks,
    Padding,
    DoubleBuffering,
    TensorCores,
    AtomicSum,
    TreeSum,
    PlaneSum,
    Gather,
    Forward,
    Head,
    Backward,
    Step,
    AtomicGradients,
    Optimizer,
}

/// The smallest use of a kernel.
#[derive(Clone, Copy)]
enum Use {
    /// The rung of the matmul ladder with this number.
    Product(usize),
    Sum(Rung),
    /// A training step of so many micro-batches.
    Step(usize),
}

impl Kernel {
    fn used_in(self) -> Use {
        match self {
            Self::Naive => Use::Product(0),
            Self::Coalesced => Use::Product(1),
            Self::SharedTiles => Use::Product(2),
            Self::RegisterBlocks => Use::Product(3),
            Self::Padding => Use::Product(4),
            Self::DoubleBuffering => Use::Product(5),
            Self::TensorCores => Use::Product(6),
            Self::AtomicSum => Use::Sum(Rung::Atomic),
            Self::TreeSum => Use::Sum(Rung::Tree),
            Self::PlaneSum => Use::Sum(Rung::Planes),
            Self::Gather | Self::Forward | Self::Head | Self::Backward | Self::Step => Use::Step(1),
            Self::AtomicGradients | Self::Optimizer => Use::Step(2),
        }
    }
}

const SIDE: usize = 128;

fn multiply<R: Runtime>(gpu: &Gpu<R>, rung: usize) -> Result<()> {
    let kernel = ladder(gpu, 4096, 4096)[rung].1.ok_or(KernelError::Unsupported("tensor cores"))?;
    let values = vec![0.0; SIDE * SIDE];
    Job::new(gpu, kernel, [SIDE; 3], &values, &values)?.launch(gpu)?;
    Ok(gpu.sync()?)
}

fn sum<R: Runtime>(gpu: &Gpu<R>, rung: Rung) -> Result<()> {
    let zeros = |len| gpu.upload(Element::F32, &vec![0.0; len]);
    reduce::sum(gpu, rung, &zeros(SIDE * SIDE)?, &zeros(4)?)?;
    Ok(gpu.sync()?)
}

fn step(device: &Device, config: &Config) -> Result<()> {
    let samples = 2 * config.batch_size;
    let train = Dataset {
        pixels: vec![0; samples * 28 * 28].into(),
        labels: vec![0; samples].into(),
        size: [28, 28],
        classes: (0..10).map(|digit| digit.to_string()).collect(),
    };
    let (plan, mode) = (Plan::new(config, &train)?, device.mode(Some(Engine::Fused), config.precision)?);
    engine::start(device, mode, &plan, &Sets::new(train, None), &plan.initial_state()).map(drop)
}

/// Compiles a kernel by using it, and picks it out of `log`, where CubeCL writes what it compiles.
pub fn generate(device: &Device, config: &Config, kernel: Kernel, log: &Path) -> Result<String> {
    match kernel.used_in() {
        Use::Product(rung) => with_accelerator!(device, on => multiply(&on.gpu, rung), cpu => needs_gpu()),
        Use::Sum(rung) => with_accelerator!(device, on => sum(&on.gpu, rung), cpu => needs_gpu()),
        Use::Step(accumulate) => step(device, &Config { accumulate, ..config.clone() }),
    }?;
    let in_training = matches!(kernel.used_in(), Use::Step(_));
    let text = std::fs::read_to_string(log).map_err(|cause| Error::reading(log, cause))?;
    let name = format!("::{kernel:?}Kernel");
    let entry = text
        .split("[START_KERNEL_COMPILATION]")
        .skip(1)
        .find(|entry| !in_training || entry.lines().take(3).any(|line| line.contains(&name)));
    let source = entry.and_then(|entry| entry.split("```").nth(1)?.split_once('\n'));
    source
        .map(|(_language, source)| source.trim().into())
        .ok_or_else(|| Error::new("this device does not use that kernel"))
}
