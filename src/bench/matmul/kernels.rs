//! The kernels that `bench matmul` times: the ladder's rungs, training's kernel, and a reader's own.

use std::time::Instant;

use cubecl::Runtime;
use mnist_gpu_kernels::ladder::{GRANULE, Rung};
use mnist_gpu_kernels::matmul::{Form, Product, Tiling};
use mnist_gpu_kernels::{Capabilities, Element, Gpu, KernelError, Matrix};

use crate::Result;
use crate::bench::{Spread, time};

/// Products in one graph, so that a small one is not timed as the cost of a launch.
const RECORDED: usize = 8;
/// Windows resets a GPU that spends 2 s on one submission.
const LONGEST_LAUNCH_SECONDS: f64 = 0.5;

/// A matmul from outside, as in `examples/my_kernel.rs`.
pub trait Matmul {
    /// Overwrites `c` with `a` · `b`. All are f32, row by row.
    fn launch<R: Runtime>(gpu: &Gpu<R>, a: &Matrix, b: &Matrix, c: &Matrix);
}

/// The launcher of a [`Matmul`].
pub type Guest = fn(&Gpu, &Matrix, &Matrix, &Matrix);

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

    /// The name, after the rung's number if it is a rung.
    pub fn label(self) -> String {
        match Rung::ALL.iter().position(|&rung| self == Self::Rung(rung)) {
            Some(below) => format!("{}. {}", below + 1, self.name()),
            None => self.name().into(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rung(Rung::Naive) => "naive",
            Self::Rung(Rung::Coalesced) => "coalesced",
            Self::Rung(Rung::SharedTiles) => "shared tiles",
            Self::Rung(Rung::RegisterTiles) => "register tiles",
            Self::Rung(Rung::DoubleBuffering) => "double buffering",
            Self::Rung(Rung::Wmma) => "WMMA",
            Self::Rung(Rung::Padding) => "padding",
            Self::Rung(Rung::Wgmma) => "wgmma",
            Self::Rung(Rung::Tma) => "TMA and wgmma",
            Self::Rung(Rung::Producer) => "producer warp",
            Self::Training { mixed: false } => "training's f32",
            Self::Training { mixed: true } => "training's mixed",
        }
    }

    /// The types of its operands and of its result; `None` if the device cannot run it.
    pub fn elements(self, capabilities: &Capabilities) -> Option<[Element; 2]> {
        match self {
            Self::Rung(rung) => rung.elements(capabilities),
            Self::Training { mixed: false } => Some([Element::F32; 2]),
            Self::Training { mixed: true } => capabilities.mixed_element().map(|element| [element; 2]),
        }
    }
}

/// Uploads both operands, and an output full of NaN.
pub fn matrices(
    gpu: &Gpu,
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

/// How many of a product's rows one launch may compute, if [`GRANULE`] of them take so many seconds.
pub fn band_rows(seconds: f64, rows: usize) -> usize {
    ((LONGEST_LAUNCH_SECONDS / seconds) as usize).clamp(1, rows / GRANULE) * GRANULE
}

/// A kernel with its matrices.
#[derive(Clone)]
pub struct Job {
    kernel: Kernel,
    pub matrices: [Matrix; 3],
    /// The rows of the output that one launch computes.
    band_rows: usize,
}

impl Job {
    pub fn new(gpu: &Gpu, kernel: Kernel, shape: [usize; 3], a: &[f32], b: &[f32]) -> Result<Self> {
        let elements = kernel
            .elements(&gpu.capabilities)
            .ok_or(KernelError::Unsupported("tensor cores for that kernel"))?;
        Ok(Self { kernel, matrices: matrices(gpu, elements, shape, a, b)?, band_rows: shape[0] })
    }

    /// Times one band of rows. If the whole product would take too long, it is cut into several launches.
    pub fn in_short_launches(self, gpu: &Gpu) -> Result<Self> {
        let launch = || self.launch_rows(gpu, 0, GRANULE).and_then(|()| gpu.sync());
        // The first launch compiles the kernel.
        launch()?;
        let start = Instant::now();
        launch()?;
        Ok(Self { band_rows: band_rows(start.elapsed().as_secs_f64(), self.band_rows), ..self })
    }

    pub fn launch(&self, gpu: &Gpu) -> mnist_gpu_kernels::Result<()> {
        let rows = self.matrices[2].rows();
        for first in (0..rows).step_by(self.band_rows) {
            if first > 0 {
                gpu.sync()?;
            }
            self.launch_rows(gpu, first, self.band_rows.min(rows - first))?;
        }
        Ok(())
    }

    fn launch_rows(&self, gpu: &Gpu, first: usize, rows: usize) -> mnist_gpu_kernels::Result<()> {
        let [lhs, rhs, output] = &self.matrices;
        let band = |matrix: &Matrix| matrix.buffer().matrix(first * matrix.cols(), rows, matrix.cols());
        let (lhs, output) = (&band(lhs)?, &band(output)?);
        gpu.run(|| match self.kernel {
            Kernel::Rung(rung) => rung.multiply(gpu, lhs, rhs, output),
            Kernel::Training { .. } => {
                let tiling =
                    Tiling::choose(&gpu.capabilities, lhs.element(), [1, output.rows(), output.cols()]);
                Product { lhs, rhs, form: Form::Plain, tiling }.store(gpu, None, output)
            }
        })
    }

    pub fn time(&self, gpu: &Gpu) -> Result<Spread> {
        let direct = gpu.run(|| time(gpu, || Ok(self.launch(gpu)?)))?;
        if !gpu.capabilities.graphs || direct.median > 1e-4 {
            return Ok(direct);
        }
        let recording = gpu.record(|| (0..RECORDED).try_for_each(|_| self.launch(gpu)))?;
        gpu.build_graph(&recording, recording.launches())?;
        let replay = || Ok(gpu.replay(&recording, recording.launches())?);
        gpu.run(|| time(gpu, replay)).map(|all| Spread {
            median: all.median / RECORDED as f64,
            half_range: all.half_range / RECORDED as f64,
        })
    }
}
