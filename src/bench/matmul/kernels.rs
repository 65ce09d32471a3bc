//! The kernels that `bench matmul` times: the ladder's rungs, training's kernel, and a reader's own.

use cubecl::Runtime;
use mnist_gpu_kernels::ladder::Rung;
use mnist_gpu_kernels::matmul::{Form, Product, Tiling};
use mnist_gpu_kernels::{Capabilities, Element, Gpu, KernelError, Matrix, Recording};

use crate::Result;
use crate::bench::{Spread, time};
use crate::device::{Device, needs_gpu, with_accelerator};

/// Products in one graph, so that a small one is not timed as the cost of a launch.
const RECORDED: usize = 8;

/// A matmul from outside, as in `examples/my_kernel.rs`.
pub trait Matmul {
    /// Overwrites `c` with `a` · `b`. All are f32, row by row.
    fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix);
}

/// The same, for whichever runtime a device has.
pub type Guest = fn(&Device, &[Matrix; 3]) -> Result<()>;

pub fn guest<M: Matmul>() -> Guest {
    |device, [a, b, c]| {
        with_accelerator!(device, on => M::launch(&on.gpu, a, b, c), cpu => return needs_gpu());
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kernel {
    Rung(Rung),
    /// What training would choose for the shape, in f32 or on tensor cores.
    Training {
        mixed: bool,
    },
}

impl Kernel {
    pub fn all() -> impl Iterator<Item = Self> {
        Rung::ALL.map(Self::Rung).into_iter().chain([false, true].map(|mixed| Self::Training { mixed }))
    }

    /// What the course calls it.
    pub fn label(self) -> String {
        let name = match self {
            Self::Rung(Rung::RegisterTiles) => "register tiles",
            Self::Training { mixed: false } => "training's",
            Self::Training { mixed: true } => "training's mixed",
            _ => self.name(),
        };
        match Rung::ALL.iter().position(|&rung| self == Self::Rung(rung)) {
            Some(below) => format!("{}. {name}", below + 1),
            None => name.into(),
        }
    }

    /// What JSON calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rung(Rung::Naive) => "naive",
            Self::Rung(Rung::Coalesced) => "coalesced",
            Self::Rung(Rung::SharedTiles) => "shared tiles",
            Self::Rung(Rung::RegisterTiles) => "register blocks",
            Self::Rung(Rung::DoubleBuffering) => "double buffering",
            Self::Rung(Rung::Wmma) => "WMMA",
            Self::Rung(Rung::Padding) => "padding",
            Self::Rung(Rung::Wgmma) => "TMA and wgmma",
            Self::Training { mixed: false } => "training's f32",
            Self::Training { mixed: true } => "tensor cores",
        }
    }

    /// The types of its operands and of its result; `None` if the device cannot run it.
    pub fn elements(self, can: &Capabilities) -> Option<[Element; 2]> {
        match self {
            Self::Rung(rung) => rung.elements(can),
            Self::Training { mixed: false } => Some([Element::F32; 2]),
            Self::Training { mixed: true } => can.mixed_element().map(|element| [element; 2]),
        }
    }
}

/// Uploads both operands, and an output full of NaN.
pub fn matrices<R: Runtime>(
    gpu: &Gpu<R>,
    [operands, result]: [Element; 2],
    [m, n, k]: [usize; 3],
    a: &[f32],
    b: &[f32],
) -> Result<[Matrix; 3]> {
    let matrix = |element, values: &[f32], rows, cols| gpu.upload(element, values)?.matrix(0, rows, cols);
    Ok([
        matrix(operands, a, m, k)?,
        matrix(operands, b, k, n)?,
        matrix(result, &vec![f32::NAN; m * n], m, n)?,
    ])
}

/// A kernel with its matrices.
#[derive(Clone)]
pub struct Job {
    kernel: Kernel,
    pub matrices: [Matrix; 3],
}

impl Job {
    pub fn new<R: Runtime>(
        gpu: &Gpu<R>,
        kernel: Kernel,
        shape: [usize; 3],
        a: &[f32],
        b: &[f32],
    ) -> Result<Self> {
        let elements =
            kernel.elements(&gpu.can).ok_or(KernelError::Unsupported("tensor cores for that kernel"))?;
        Ok(Self { kernel, matrices: matrices(gpu, elements, shape, a, b)? })
    }

    pub fn launch<R: Runtime>(&self, gpu: &Gpu<R>) -> mnist_gpu_kernels::Result<()> {
        let [lhs, rhs, output] = &self.matrices;
        match self.kernel {
            Kernel::Rung(rung) => rung.multiply(gpu, lhs, rhs, output),
            Kernel::Training { .. } => {
                let tiling = Tiling::choose(&gpu.can, lhs.element(), [1, output.rows(), output.cols()]);
                Product { lhs, rhs, form: Form::Plain, tiling }.store(gpu, None, output)
            }
        }
    }

    pub fn time<R: Runtime>(&self, gpu: &Gpu<R>) -> Result<Spread> {
        let direct = time(gpu, || Ok(self.launch(gpu)?))?;
        if !gpu.can.graphs || direct.median > 1e-4 {
            return Ok(direct);
        }
        let recording =
            Recording::new(gpu, self.clone(), |gpu, job| (0..RECORDED).try_for_each(|_| job.launch(gpu)))?;
        let replay = || {
            recording.replay();
            Ok(())
        };
        time(gpu, replay).map(|all| Spread {
            median: all.median / RECORDED as f64,
            half_range: all.half_range / RECORDED as f64,
        })
    }
}
