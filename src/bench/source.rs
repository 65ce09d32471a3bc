//! `source`: the CUDA C++, SPIR-V, MSL or WGSL that CubeCL generates for a kernel.

use clap::ValueEnum;
use mnist_gpu_kernels::ladder::{GRANULE, Rung as Matmul};
use mnist_gpu_kernels::reduce::{self, Rung};
use mnist_gpu_kernels::{Element, Gpu, KernelError, PAD};

use super::matmul::kernels::{self, Job};
use crate::config::{Config, Precision};
use crate::data::Dataset;
use crate::engine::{self, Plan, Sets};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kernel {
    Naive,
    Coalesced,
    SharedTiles,
    RegisterTiles,
    Padding,
    DoubleBuffering,
    Wmma,
    Wgmma,
    Tma,
    Producer,
    TrainingMixed,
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
    Product(kernels::Kernel),
    Sum(Rung),
    /// A training step of so many micro-batches.
    Step(usize),
}

impl Kernel {
    fn used_in(self) -> Use {
        let rung = |rung| Use::Product(kernels::Kernel::Rung(rung));
        match self {
            Self::Naive => rung(Matmul::Naive),
            Self::Coalesced => rung(Matmul::Coalesced),
            Self::SharedTiles => rung(Matmul::SharedTiles),
            Self::RegisterTiles => rung(Matmul::RegisterTiles),
            Self::DoubleBuffering => rung(Matmul::DoubleBuffering),
            Self::Wmma => rung(Matmul::Wmma),
            Self::Padding => rung(Matmul::Padding),
            Self::Wgmma => rung(Matmul::Wgmma),
            Self::Tma => rung(Matmul::Tma),
            Self::Producer => rung(Matmul::Producer),
            Self::TrainingMixed => Use::Product(kernels::Kernel::Training { mixed: true }),
            Self::AtomicSum => Use::Sum(Rung::Atomic),
            Self::TreeSum => Use::Sum(Rung::Tree),
            Self::PlaneSum => Use::Sum(Rung::Planes),
            Self::Gather | Self::Forward | Self::Head | Self::Backward | Self::Step => Use::Step(1),
            Self::AtomicGradients | Self::Optimizer => Use::Step(2),
        }
    }
}

/// Large enough for training's kernel to take its largest tiles.
const SIDE: usize = 8 * GRANULE;

fn multiply(gpu: &Gpu, mut kernel: kernels::Kernel) -> Result<()> {
    // Without tensor cores, padding is to be seen in training's kernel.
    if kernel == kernels::Kernel::Rung(Matmul::Padding) && gpu.capabilities.mixed_element().is_none() {
        kernel = kernels::Kernel::Training { mixed: false };
    }
    let side = if matches!(kernel, kernels::Kernel::Training { mixed: true }) { SIDE } else { GRANULE };
    let values = vec![0.0; side * PAD];
    Job::new(gpu, kernel, [side, side, PAD], &values, &values)?.launch(gpu)?;
    Ok(())
}

fn sum(gpu: &Gpu, rung: Rung) -> Result<()> {
    let zeros = |len| gpu.upload(Element::F32, &vec![0.0; len]);
    Ok(reduce::sum(gpu, rung, &zeros(SIDE)?, &zeros(4)?)?)
}

fn step(gpu: &Gpu, config: &Config) -> Result<()> {
    let samples = 2 * config.batch_size;
    let train = Dataset {
        pixels: vec![0; samples * 28 * 28].into(),
        labels: vec![0; samples].into(),
        size: [28, 28],
        classes: (0..10).map(|digit| digit.to_string()).collect(),
    };
    let element = match (config.precision, gpu.capabilities.mixed_element()) {
        (Precision::Mixed, None) => return Err(KernelError::Unsupported("tensor cores").into()),
        (Precision::F32, _) | (_, None) => Element::F32,
        (_, Some(element)) => element,
    };
    engine::launch_fused_step(gpu, element, &Plan::new(config, &train)?, &Sets::new(train, None))
}

impl Kernel {
    pub fn source(self, gpu: &Gpu, config: &Config) -> Result<String> {
        let recording = gpu.record(|| match self.used_in() {
            Use::Product(kernel) => multiply(gpu, kernel),
            Use::Sum(rung) => sum(gpu, rung),
            Use::Step(accumulate) => step(gpu, &Config { accumulate, ..config.clone() }),
        })?;
        let (in_training, name) = (matches!(self.used_in(), Use::Step(_)), format!("::{self:?}Kernel"));
        let found =
            gpu.sources(&recording)?.into_iter().find(|source| !in_training || source.name.contains(&name));
        found
            .map(|source| source.text.trim().into())
            .ok_or_else(|| Error::new("this device does not use that kernel"))
    }
}
