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

/// The first seven are the matmul ladder, in its order.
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

fn launch_alone<R: Runtime>(gpu: &Gpu<R>, kernel: Kernel) -> Result<()> {
    const SIDE: usize = 128;
    let values = vec![0.0; SIDE * SIDE];
    match ladder(gpu, 4096, 4096).get(kernel as usize) {
        Some((_, rung)) => {
            Job::new(gpu, rung.ok_or(KernelError::Unsupported("tensor cores"))?, [SIDE; 3], &values, &values)?
                .launch(gpu)?
        }
        None => {
            let rung = [Rung::Atomic, Rung::Tree, Rung::Planes][kernel as usize - Kernel::AtomicSum as usize];
            reduce::sum(
                gpu,
                rung,
                &gpu.upload(Element::F32, &values)?,
                &gpu.upload(Element::F32, &[0.0; 4])?,
            )?;
        }
    }
    Ok(gpu.sync()?)
}

/// Compiles a kernel by using it, and picks it out of `log`, where CubeCL writes what it compiles.
pub fn generate(device: &Device, config: &Config, kernel: Kernel, log: &Path) -> Result<String> {
    let in_training = kernel as usize >= Kernel::Gather as usize;
    if in_training {
        let config = Config {
            accumulate: if kernel as usize > Kernel::Step as usize { 2 } else { 1 },
            ..config.clone()
        };
        let samples = 2 * config.batch_size;
        let classes = (0..10).map(|digit| digit.to_string()).collect();
        let train = Dataset {
            pixels: vec![0; samples * 28 * 28].into(),
            labels: vec![0; samples].into(),
            size: [28, 28],
            classes,
        };
        let (plan, mode) = (Plan::new(&config, &train)?, device.mode(Some(Engine::Fused), config.precision)?);
        engine::start(device, mode, &plan, &Sets { train, validation: None }, &plan.initial_state())?;
    } else {
        with_accelerator!(device, on => launch_alone(&on.gpu, kernel), cpu => needs_gpu())?;
    }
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
