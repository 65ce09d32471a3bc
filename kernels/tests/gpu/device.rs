//! Opens the GPU that `MNIST_GPU_TEST_BACKEND` names: `wgpu`, the default, or `cuda`.

use cubecl::Runtime;
use cubecl::cuda::CudaRuntime;
use cubecl::wgpu::{
    AutoGraphicsApi, GraphicsApi, WgpuDevice, WgpuRuntime, WgpuSetup, init_device, init_setup,
};
use mnist_gpu_kernels::{Gpu, disabled};

pub fn cuda() -> Result<Gpu<CudaRuntime>, &'static str> {
    // SAFETY: these only try to load the libraries.
    let installed =
        unsafe { cudarc::driver::sys::is_culib_present() && cudarc::nvrtc::sys::is_culib_present() };
    if !installed || cudarc::driver::CudaContext::device_count().unwrap_or(0) == 0 {
        return Err("the cuda backend is not available");
    }
    Ok(Gpu::new(CudaRuntime::client(&Default::default())))
}

pub fn wgpu() -> Result<Gpu<WgpuRuntime>, &'static str> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    if cubecl::future::block_on(instance.enumerate_adapters(AutoGraphicsApi::backend().into())).is_empty() {
        return Err("the wgpu backend is not available");
    }
    let mut device = WgpuDevice::DefaultDevice;
    let setup = init_setup::<AutoGraphicsApi>(&device, Default::default());
    if disabled::contains("spirv") {
        device =
            init_device(WgpuSetup { backend: wgpu::Backend::BrowserWebGpu, ..setup }, Default::default());
    }
    Ok(Gpu::new(WgpuRuntime::client(&device)))
}
