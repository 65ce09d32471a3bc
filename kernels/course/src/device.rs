//! Opens the GPU that the exercises run on.

use clap::ValueEnum;
use cubecl::Runtime;
use cubecl::cuda::{CudaRuntime, install};
use cubecl::wgpu::{AutoGraphicsApi, GraphicsApi, WgpuDevice, WgpuRuntime, init_setup};
use mnist_gpu_kernels::{Capabilities, Gpu};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Backend {
    /// CUDA, else wgpu, else the simulator alone
    Auto,
    Cuda,
    /// Vulkan or Metal, on a GPU or a software driver
    Wgpu,
    /// No device, which is enough for all but the last exercise
    Simulator,
}

pub struct Device {
    pub name: String,
    /// A software driver's times say nothing about a GPU's.
    pub is_software: bool,
    pub open: Open,
}

pub enum Open {
    Wgpu(Gpu<WgpuRuntime>),
    Cuda(Gpu<CudaRuntime>),
}

impl Device {
    pub fn open(backend: Backend) -> Result<Option<Self>, &'static str> {
        match backend {
            Backend::Auto => Ok(cuda().or_else(|_| wgpu()).ok()),
            Backend::Cuda => cuda().map(Some),
            Backend::Wgpu => wgpu().map(Some),
            Backend::Simulator => Ok(None),
        }
    }

    pub fn capabilities(&self) -> &Capabilities {
        match &self.open {
            Open::Wgpu(gpu) => &gpu.capabilities,
            Open::Cuda(gpu) => &gpu.capabilities,
        }
    }
}

fn cuda() -> Result<Device, &'static str> {
    // SAFETY: these only try to load the libraries.
    let has_libraries =
        unsafe { cudarc::driver::sys::is_culib_present() && cudarc::nvrtc::sys::is_culib_present() };
    let has_headers =
        install::cuda_path().is_some_and(|toolkit| toolkit.join("include/cuda_runtime.h").exists());
    if !has_libraries || !has_headers || cudarc::driver::CudaContext::device_count().unwrap_or(0) == 0 {
        return Err("CUDA needs an NVIDIA GPU, its driver, and the CUDA toolkit. Try --backend wgpu.");
    }
    let gpu = Gpu::new(CudaRuntime::client(&Default::default()));
    Ok(Device {
        name: format!("{} (CUDA)", gpu.client.properties().identity.name),
        is_software: false,
        open: Open::Cuda(gpu),
    })
}

fn wgpu() -> Result<Device, &'static str> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    if cubecl::future::block_on(instance.enumerate_adapters(AutoGraphicsApi::backend().into())).is_empty() {
        return Err(
            "wgpu finds no driver. On Debian and Ubuntu, mesa-vulkan-drivers has one that needs no GPU.",
        );
    }
    let device = WgpuDevice::DefaultDevice;
    let adapter = init_setup::<AutoGraphicsApi>(&device, Default::default()).adapter.get_info();
    Ok(Device {
        name: format!("{} (wgpu)", adapter.name),
        is_software: adapter.device_type == wgpu::DeviceType::Cpu,
        open: Open::Wgpu(Gpu::new(WgpuRuntime::client(&device))),
    })
}
