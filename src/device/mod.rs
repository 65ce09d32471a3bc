//! Finds and opens devices. This is the only module that tells CUDA from wgpu.

mod burn_kernels;
mod cache;
mod cuda;
mod memory;
mod tensors;
mod wgpu;

use burn::tensor::Tensor;
use cubecl::cuda::CudaRuntime;
use cubecl::wgpu::WgpuRuntime;
use mnist_gpu_kernels::{Capabilities, Element, Gpu, Health, disabled};

pub use burn_kernels::save as save_burn_kernels;
pub use cache::on_compiling;
pub use cuda::card::Card;
pub use cuda::toolkit::{corrected_path as corrected_cuda_path, install_advice};
pub use memory::{AvailableMemory, host_memory};
pub use tensors::{Accelerator, BurnRuntime, buffer_of, tensor_over};
pub use wgpu::{is_checking, reported_fault};

use crate::config::{Arithmetic, Backend, Config, Engine, Precision};
use crate::{Error, Result};
use cuda::toolkit::Toolkit;

/// An open device.
#[derive(Clone)]
pub struct Device {
    pub backend: Backend,
    /// Within the backend.
    pub index: usize,
    pub name: String,
    /// The API and the language that kernels are compiled to.
    pub api: String,
    /// Whether it is a GPU that the CPU imitates.
    pub software: bool,
    pub shares_host_memory: bool,
    pub runtime: Runtime,
    /// Which of its features are not used, because they gave wrong results.
    pub notices: Vec<String>,
}

#[derive(Clone)]
pub enum Runtime {
    Cuda(Accelerator<CudaRuntime>),
    Wgpu(Accelerator<WgpuRuntime>),
    Cpu,
}

/// Evaluates `$on_gpu` with the device's [`Accelerator`], whatever its runtime, or else `$on_cpu`.
macro_rules! with_accelerator {
    ($device:expr, $accelerator:ident => $on_gpu:expr, cpu => $on_cpu:expr) => {
        match &$device.runtime {
            $crate::device::Runtime::Cuda($accelerator) => $on_gpu,
            $crate::device::Runtime::Wgpu($accelerator) => $on_gpu,
            $crate::device::Runtime::Cpu => $on_cpu,
        }
    };
}
pub(crate) use with_accelerator;

/// The CPU's arm of `with_accelerator`, for work that only a GPU can do.
pub fn needs_gpu<T>() -> Result<T> {
    Err(Error::new("this runs GPU kernels, and the backend is the CPU")
        .fix("Choose --backend cuda or wgpu; wgpu takes a software adapter too. `devices` lists them."))
}

/// What users should hear of how a device was opened.
#[derive(Clone, Debug, Default)]
pub struct Remarks {
    /// For `Auto`: why the backends before the chosen one were not.
    pub passed_over: Vec<String>,
}

/// An engine and an operand type that a device can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub engine: Engine,
    pub element: Element,
    pub precision: Arithmetic,
}

impl Device {
    pub const BACKENDS: [Backend; 3] = [Backend::Cuda, Backend::Wgpu, Backend::Cpu];

    /// How many devices a backend has, or why it has none.
    pub fn count(backend: Backend) -> Result<usize> {
        match backend {
            Backend::Cuda => cuda::count(),
            Backend::Wgpu => wgpu::count(),
            Backend::Cpu | Backend::Auto => Ok(1),
        }
    }

    pub fn open(backend: Backend, index: Option<usize>) -> Result<(Self, Remarks)> {
        if let Some(name) = disabled::unknown() {
            return Err(Error::usage(format!("{} names an unknown feature, `{name}`", disabled::VARIABLE))
                .fix(format!("Choose from {}.", disabled::FEATURES.join(", "))));
        }
        let (index, mut passed_over) = (index.unwrap_or(0), Vec::new());
        let open_cache = || {
            let compiler =
                || cuda::has_driver().then(Toolkit::find)?.ok().map(|toolkit| toolkit.version.to_string());
            cache::open().into_iter().for_each(|cache| burn_kernels::restore(cache, compiler));
        };
        // CUDA's driver is slow to start, so its compiler is loaded and the cache opened meanwhile.
        let backend = std::thread::scope(|scope| {
            if matches!(backend, Backend::Auto | Backend::Cuda) {
                scope.spawn(|| cuda::has_driver().then(open_cache));
            }
            Self::available(backend, index, &mut passed_over)
        })?;
        if backend != Backend::Cpu {
            open_cache();
        }
        let device = match backend {
            Backend::Cuda => cuda::open(index)?,
            Backend::Wgpu => wgpu::open(index)?,
            Backend::Cpu | Backend::Auto => Self::cpu(),
        };
        Ok((device, Remarks { passed_over }))
    }

    /// Settles `Auto`, and refuses a device that is not there or cannot be used.
    fn available(backend: Backend, index: usize, passed_over: &mut Vec<String>) -> Result<Backend> {
        let backend = if backend == Backend::Auto { Self::choose(index, passed_over) } else { backend };
        let unavailable = |why: Error| Error {
            cause: format!("the {backend} backend is not available: {}", why.cause),
            ..why
        };
        let count = Self::count(backend).map_err(unavailable)?;
        if index >= count {
            return Err(Error::new(format!(
                "there is no {backend} device {index}: the last is number {}",
                count - 1
            ))
            .fix("`mnist-gpu devices` lists them; choose with --backend and --device."));
        }
        Self::check(backend, index).map_err(unavailable).map(|()| backend)
    }

    /// Why a device that is there cannot be used. `index` is below [`Self::count`].
    pub fn check(backend: Backend, index: usize) -> Result<()> {
        if backend == Backend::Cuda { cuda::check(index) } else { Ok(()) }
    }

    /// CUDA, else a hardware wgpu adapter, else the CPU.
    fn choose(index: usize, passed_over: &mut Vec<String>) -> Backend {
        match cuda::count().map(|count| if index < count { cuda::check(index) } else { Ok(()) }) {
            Ok(Ok(())) => return Backend::Cuda,
            Ok(Err(why)) => passed_over.push(format!("no cuda: {}; `devices` has the fix", why.cause)),
            Err(why) => passed_over.push(format!("no cuda: {}", why.cause)),
        }
        match wgpu::count_hardware() {
            Ok(_) => return Backend::Wgpu,
            Err(why) => passed_over.push(format!("no wgpu: {}", why.cause)),
        }
        Backend::Cpu
    }

    pub fn cpu() -> Self {
        let name = format!("CPU, {} threads", rayon::current_num_threads());
        Self {
            backend: Backend::Cpu,
            index: 0,
            name,
            api: std::env::consts::ARCH.into(),
            software: false,
            shares_host_memory: true,
            runtime: Runtime::Cpu,
            notices: Vec::new(),
        }
    }

    /// Where our GPU kernels run. The CPU does not run them.
    pub fn gpu(&self) -> Option<&Gpu> {
        with_accelerator!(self, on => Some(&on.gpu), cpu => None)
    }

    /// The GPU, for work that the CPU cannot do.
    pub fn required_gpu(&self) -> Result<&Gpu> {
        self.gpu().map_or_else(needs_gpu, Ok)
    }

    pub fn capabilities(&self) -> Option<&Capabilities> {
        self.gpu().map(|gpu| &gpu.capabilities)
    }

    /// This device as Burn names it.
    pub fn burn(&self) -> burn::tensor::Device {
        with_accelerator!(self, accelerator => accelerator.device.clone().into(), cpu => burn::tensor::Device::flex())
    }

    /// Bytes of device memory that hold live buffers.
    pub fn bytes_in_use(&self) -> Option<u64> {
        Some(self.gpu()?.client.memory_usage().ok()?.bytes_in_use)
    }

    /// Hands back the memory that no buffer uses. CubeCL would keep it for buffers of the same sizes.
    pub fn release_spare_memory(&self) {
        self.gpu().inspect(|gpu| gpu.client.memory_cleanup());
    }

    /// What could still be allocated here, where that is known.
    pub fn free_memory(&self) -> Option<AvailableMemory> {
        let untaken = match &self.runtime {
            Runtime::Cuda(_) => cuda::free_memory(self.index)?,
            Runtime::Wgpu(_) if !self.shares_host_memory => wgpu::free_memory(self.index)?,
            _ => return host_memory(),
        };
        let usage = self.gpu()?.client.memory_usage().ok();
        let pooled = usage.map_or(0, |usage| usage.bytes_reserved.saturating_sub(usage.bytes_in_use));
        Some(AvailableMemory::free(untaken + pooled))
    }

    /// Waits for the device and reads tensors, row by row. It fails if any work before it did.
    pub fn read<const D: usize>(
        &self,
        tensors: impl IntoIterator<Item = Tensor<D>>,
    ) -> Result<Vec<Vec<f32>>> {
        with_accelerator!(self, on => on.read(tensors), cpu => tensors::read_watching(&Health::default(), tensors))
    }

    /// Reads a matrix of any strides, without launching a kernel.
    pub fn read_in_place(&self, matrix: Tensor<2>) -> Result<Vec<f32>> {
        with_accelerator!(self, on => on.read_in_place(matrix), cpu => Ok(self.read([matrix])?.remove(0)))
    }

    /// Settles the defaults, and refuses what this device cannot do.
    pub fn mode(&self, engine: Option<Engine>, precision: Precision) -> Result<Mode> {
        let capabilities = self.capabilities();
        let engine = engine.unwrap_or_default();
        if capabilities.is_none() && engine == Engine::Autodiff {
            return Err(Error::new(format!("the {engine} engine runs GPU kernels, and this is the CPU"))
                .fix("Leave out --engine, or choose a GPU with --backend."));
        }
        let mixed = capabilities.and_then(Capabilities::mixed_element).filter(|_| engine != Engine::Stock);
        // A software adapter's tensor cores are slower than its f32.
        let mixed = mixed.filter(|_| precision == Precision::Mixed || !self.software);
        match (precision, mixed) {
            (Precision::Auto | Precision::Mixed, Some(element)) => {
                Ok(Mode { engine, element, precision: Arithmetic::Mixed })
            }
            (Precision::Mixed, None) => {
                let lacking = if engine == Engine::Stock {
                    "the stock engine does not use".into()
                } else {
                    format!("{} lacks", self.name)
                };
                Err(Error::new(format!("mixed precision needs 16-bit tensor cores, which {lacking}"))
                    .fix("Use --precision f32 or auto."))
            }
            _ => {
                // Burn offers no way to turn that rounding off.
                let rounds = engine == Engine::Stock
                    && matches!(&self.runtime, Runtime::Cuda(on) if cuda::has_tf32(&on.gpu));
                Ok(Mode {
                    engine,
                    element: Element::F32,
                    precision: if rounds { Arithmetic::Tf32 } else { Arithmetic::F32 },
                })
            }
        }
    }

    pub fn mode_of(&self, config: &Config) -> Result<Mode> {
        self.mode(config.engine, config.precision)
    }

    /// The mode in which results are scored: the same engine, but true f32 where it can be.
    pub fn scoring_mode(&self, engine: Option<Engine>) -> Result<Mode> {
        self.mode(engine, Precision::F32)
    }
}
