//! Opens the GPU that `MNIST_GPU_TEST_BACKEND` names: `wgpu`, the default, or `cuda`.

use cubecl::wgpu::{AutoGraphicsApi, GraphicsApi, WgpuDevice, init_setup};
use mnist_gpu_kernels::{Gpu, disabled};

pub fn cuda() -> Result<Gpu, &'static str> {
    // SAFETY: these only try to load the libraries.
    let installed =
        unsafe { cudarc::driver::sys::is_culib_present() && cudarc::nvrtc::sys::is_culib_present() };
    if !installed || cudarc::driver::CudaContext::device_count().unwrap_or(0) == 0 {
        return Err("the cuda backend is not available");
    }
    Ok(Gpu::cuda(&Default::default()).unwrap())
}

pub fn wgpu() -> Result<Gpu, &'static str> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    if cubecl::future::block_on(instance.enumerate_adapters(AutoGraphicsApi::backend().into())).is_empty() {
        return Err("the wgpu backend is not available");
    }
    let setup = init_setup::<AutoGraphicsApi>(&WgpuDevice::DefaultDevice, Default::default());
    Ok(Gpu::wgpu(&setup, disabled::asks_for_wgsl()).0)
}
