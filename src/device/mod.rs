//! Finds and opens devices. This is the only module that tells CUDA from wgpu.

mod cache;
mod cuda;
mod disabled;
mod tensors;
mod wgpu;

use cubecl::cuda::CudaRuntime;
use cubecl::wgpu::WgpuRuntime;
use mnist_gpu_kernels::{Capabilities, Element};

pub use cache::log_generated_source;
pub use disabled::gpu_of;
pub use tensors::{Accelerator, BurnRuntime, buffer_of, read_tensor, tensor_over};

use crate::config::{Backend, Config, Engine, Precision};
use crate::{Error, Result};

/// An open device.
#[derive(Clone)]
pub struct Device {
    pub backend: Backend,
    pub name: String,
    /// The API and the language that kernels are compiled to.
    pub api: String,
    /// Whether it is a GPU that the CPU imitates.
    pub software: bool,
    /// Bytes that can be used, where that is known.
    pub memory: Option<u64>,
    pub runtime: Runtime,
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

/// An engine and an operand type that a device can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub engine: Engine,
    pub element: Element,
    /// `f32`, `mixed` or `tf32`: what the arithmetic really is.
    pub precision: &'static str,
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

    /// Opens a device. For `Auto`, also says why the backends before the chosen one were not.
    pub fn open(backend: Backend, index: Option<usize>) -> Result<(Self, Vec<String>)> {
        disabled::check()?;
        let mut passed_over = Vec::new();
        let mut works = |backend, found: Result<usize>| {
            found.map_err(|why| passed_over.push(format!("no {backend}: {}", why.cause))).is_ok()
        };
        let backend = match backend {
            Backend::Auto if works(Backend::Cuda, cuda::count()) => Backend::Cuda,
            Backend::Auto if works(Backend::Wgpu, wgpu::count_hardware()) => Backend::Wgpu,
            Backend::Auto => Backend::Cpu,
            named => named,
        };
        let count = Self::count(backend).map_err(|why| Error {
            cause: format!("the {backend} backend is not available: {}", why.cause),
            ..why
        })?;
        let index = index.unwrap_or(0);
        if index >= count {
            return Err(Error::new(format!(
                "there is no {backend} device {index}: the last is number {}",
                count - 1
            ))
            .fix("`mnist-gpu devices` lists them; choose with --backend and --device."));
        }
        let device = match backend {
            Backend::Cuda => cuda::open(index)?,
            Backend::Wgpu => wgpu::open(index),
            Backend::Cpu | Backend::Auto => Self::cpu(),
        };
        Ok((device, passed_over))
    }

    pub fn cpu() -> Self {
        let name = format!("CPU, {} threads", rayon::current_num_threads());
        Self {
            backend: Backend::Cpu,
            name,
            api: "Burn Flex".into(),
            software: false,
            memory: host_memory(),
            runtime: Runtime::Cpu,
        }
    }

    /// What our kernels may use here; nothing on the CPU, where they do not run.
    pub fn capabilities(&self) -> Option<&Capabilities> {
        with_accelerator!(self, accelerator => Some(&accelerator.gpu.can), cpu => None)
    }

    /// The same device, for Burn's tensors.
    pub fn burn(&self) -> burn::tensor::Device {
        with_accelerator!(self, accelerator => accelerator.device.clone().into(), cpu => burn::tensor::Device::flex())
    }

    /// Bytes of device memory that hold live buffers.
    pub fn bytes_in_use(&self) -> Option<u64> {
        with_accelerator!(self, accelerator => accelerator.gpu.client.memory_usage().ok().map(|usage| usage.bytes_in_use), cpu => None)
    }

    /// Settles the defaults, and refuses what this device cannot do.
    pub fn mode(&self, engine: Option<Engine>, precision: Precision) -> Result<Mode> {
        let can = self.capabilities();
        let engine = engine.unwrap_or(if can.is_some() { Engine::Fused } else { Engine::Stock });
        if can.is_none() && engine != Engine::Stock {
            return Err(Error::new(format!("the {engine} engine runs GPU kernels, and this is the CPU"))
                .fix("Leave out --engine, or choose a GPU with --backend."));
        }
        let mixed = can.and_then(Capabilities::mixed_element).filter(|_| engine != Engine::Stock);
        match (precision, mixed) {
            (Precision::Auto | Precision::Mixed, Some(element)) => {
                Ok(Mode { engine, element, precision: "mixed" })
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
                // Burn's matmul rounds f32 to TF32 on CUDA, and offers no way to turn that off.
                let rounds = engine == Engine::Stock && self.backend == Backend::Cuda;
                Ok(Mode { engine, element: Element::F32, precision: if rounds { "tf32" } else { "f32" } })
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

/// Memory that the host has free, within the limit of a container.
pub fn host_memory() -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    Some(system.available_memory().min(limit)).filter(|&bytes| bytes > 0)
}
