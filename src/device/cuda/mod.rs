//! CUDA. CubeCL panics on its own thread when a part is missing, so every part is probed first.

use cubecl::Runtime as _;
use cubecl::cuda::{CudaDevice, CudaRuntime, install};
use cudarc::{driver, nvrtc};

use super::{Accelerator, Device, Runtime, cache, disabled};
use crate::config::Backend;
use crate::{Error, Result};

const GET_TOOLKIT: &str =
    "Install the CUDA toolkit, 12 or 13, or use --backend wgpu, which needs only the driver.";

/// NVRTC's version as (major, minor), if it is installed.
pub fn compiler_version() -> Option<(i32, i32)> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is called only once it is known to load, with pointers to two integers.
    let found = unsafe {
        nvrtc::sys::is_culib_present() && nvrtc::sys::nvrtcVersion(&mut major, &mut minor).result().is_ok()
    };
    found.then_some((major, minor))
}

/// The newest CUDA version that the driver runs, as (major, minor). The driver must be present.
fn driver_version() -> (i32, i32) {
    let mut version = 0;
    // SAFETY: it writes one integer. On failure that stays 0, which reads as too old.
    unsafe { driver::sys::cuDriverGetVersion(&mut version) };
    (version / 1000, version % 1000 / 10)
}

pub fn count() -> Result<usize> {
    // SAFETY: this only tries to load the library.
    if !unsafe { driver::sys::is_culib_present() } {
        return Err(Error::new("NVIDIA's driver (libcuda) was not found")
            .fix("With an NVIDIA GPU, install its driver. For other GPUs use --backend wgpu."));
    }
    let count = driver::result::init().and_then(|()| driver::result::device::get_count());
    let count = count.ok().filter(|&count| count > 0).ok_or_else(|| {
        Error::new("NVIDIA's driver finds no GPU")
            .fix("Check `nvidia-smi` and the variable CUDA_VISIBLE_DEVICES.")
    })?;
    let compiler = compiler_version()
        .ok_or_else(|| Error::new("CUDA's run-time compiler (libnvrtc) was not found").fix(GET_TOOLKIT))?;
    if !install::cuda_path().is_some_and(|path| path.join("include/cuda_runtime.h").exists()) {
        return Err(Error::new("CUDA's headers were not found")
            .fix(format!("Point CUDA_PATH at the toolkit. {GET_TOOLKIT}")));
    }
    let (driver, show) = (driver_version(), |(major, minor): (i32, i32)| format!("{major}.{minor}"));
    if compiler > driver {
        return Err(Error::new(format!(
            "the CUDA toolkit ({}) is newer than the driver can run ({})",
            show(compiler),
            show(driver)
        ))
        .fix("Update NVIDIA's driver, install an older toolkit, or use --backend wgpu."));
    }
    Ok(count as usize)
}

pub fn open(index: usize) -> Result<Device> {
    cache::configure();
    // SAFETY: the device was just handed out by the driver.
    let memory = driver::result::device::get(index as i32)
        .and_then(|device| unsafe { driver::result::device::total_mem(device) });
    let memory = memory.map_err(|cause| {
        Error::new(format!("CUDA device {index} cannot be opened: {cause}")).fix("Check `nvidia-smi`.")
    })?;
    let device = CudaDevice::new(index);
    let mut gpu = disabled::gpu_of(CudaRuntime::client(&device));
    gpu.can.graphs = !disabled::contains("graphs");
    // CubeCL stages a transfer in pinned pages of up to 32 times its size, which are slow to get.
    gpu.can.transfer_bytes = 512 << 10;
    let (major, minor) = compiler_version().unwrap_or_default();
    Ok(Device {
        backend: Backend::Cuda,
        name: gpu.client.properties().identity.name.clone(),
        api: format!("CUDA {major}.{minor}"),
        software: false,
        memory: Some(memory as u64),
        runtime: Runtime::Cuda(Accelerator { gpu, device }),
    })
}
