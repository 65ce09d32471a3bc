//! `source`: the CUDA C++, SPIR-V or WGSL that CubeCL generates for a kernel.

use clap::ValueEnum;
use cubecl::Runtime;
use mnist_gpu_kernels::reduce::{self, Rung};
use mnist_gpu_kernels::{Element, Gpu, KernelError};

use super::matmul::{Job, ladder};
use super::needs_gpu;
use crate::config::{Config, Precision};
use crate::data::Dataset;
use crate::device::{Card, Device, Generated, Offline, SourceLog, with_accelerator};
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

fn step<R: Runtime>(gpu: &Gpu<R>, config: &Config) -> Result<()> {
    let samples = 2 * config.batch_size;
    let train = Dataset {
        pixels: vec![0; samples * 28 * 28].into(),
        labels: vec![0; samples].into(),
        size: [28, 28],
        classes: (0..10).map(|digit| digit.to_string()).collect(),
    };
    let element = match (config.precision, gpu.can.mixed_element()) {
        (Precision::Mixed, None) => return Err(KernelError::Unsupported("tensor cores").into()),
        (Precision::F32, _) | (_, None) => Element::F32,
        (_, Some(element)) => element,
    };
    engine::launch_fused_step(gpu, element, &Plan::new(config, &train)?, &Sets::new(train, None))
}

impl Kernel {
    /// The source for an open device, whose `log` was started before it.
    pub fn on_device(self, device: &Device, config: &Config, log: &SourceLog) -> Result<String> {
        with_accelerator!(device, on => self.launch(&on.gpu, config), cpu => needs_gpu())?;
        self.pick(log.generated()?)
    }

    /// The CUDA C++ for a card that need not be here.
    pub fn for_card(self, card: Card, config: &Config) -> Result<String> {
        let gpu = card.open();
        self.launch(&gpu, config)?;
        self.pick(Offline::generated(&gpu)?)
    }

    /// CubeCL generates a kernel when it is first launched.
    fn launch<R: Runtime>(self, gpu: &Gpu<R>, config: &Config) -> Result<()> {
        match self.used_in() {
            Use::Product(rung) => multiply(gpu, rung),
            Use::Sum(rung) => sum(gpu, rung),
            Use::Step(accumulate) => step(gpu, &Config { accumulate, ..config.clone() }),
        }
    }

    fn pick(self, generated: Vec<Generated>) -> Result<String> {
        let (in_training, name) = (matches!(self.used_in(), Use::Step(_)), format!("::{self:?}Kernel"));
        let found = generated.into_iter().find(|kernel| !in_training || kernel.name.contains(&name));
        found
            .map(|kernel| kernel.source.trim().into())
            .ok_or_else(|| Error::new("this device does not use that kernel"))
    }
}
