//! CUDA. CubeCL panics on its own thread when a part is missing, so every part is probed first.

pub mod card;
pub mod toolkit;

use cubecl::cuda::{CudaDevice, CudaRuntime};
use cudarc::driver::sys::{CUdevice_attribute, CUresult};
use cudarc::driver::{self, DriverError};
use mnist_gpu_kernels::{Gpu, cuda_architecture};

use super::{Accelerator, Device, Runtime};
use crate::config::Backend;
use crate::{Error, Result};
use toolkit::{Toolkit, Version};

pub fn has_driver() -> bool {
    // SAFETY: this only tries to load the library.
    unsafe { driver::sys::is_culib_present() }
}

fn visible_cards() -> std::result::Result<i32, DriverError> {
    match driver::result::init().and_then(|()| driver::result::device::get_count()) {
        // The second comes of naming a card twice in CUDA_VISIBLE_DEVICES.
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_INVALID_DEVICE)) => Ok(0),
        answer => answer,
    }
}

pub fn count() -> Result<usize> {
    if !has_driver() {
        return Err(Error::new("no NVIDIA driver")
            .fix("With an NVIDIA GPU, install its driver (libcuda). For other GPUs use --backend wgpu."));
    }
    match visible_cards() {
        Ok(0) => Err(Error::new("NVIDIA's driver finds no GPU")
            .fix("Check `nvidia-smi` and the variable CUDA_VISIBLE_DEVICES.")),
        Ok(count) => Ok(count as usize),
        Err(DriverError(code)) => Err(Error::new(format!("NVIDIA's driver does not start ({code:?})"))
            .fix("Check `nvidia-smi`. The driver also needs more address space than `ulimit -v` may allow.")),
    }
}

pub fn every_card_is_hidden() -> bool {
    std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() && has_driver() && visible_cards() == Ok(0)
}

/// The newest CUDA version that the driver runs.
fn driver_version() -> Version {
    let mut version = 0;
    // SAFETY: it writes one integer. On failure that stays 0, which reads as too old.
    unsafe { driver::sys::cuDriverGetVersion(&mut version) };
    Version(version / 1000, version % 1000 / 10)
}

/// Checks that card `index`, which is below [`count`], can be opened and compiled for.
pub fn check(index: usize) -> Result<()> {
    use CUdevice_attribute::{
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
    };
    let unopened = |DriverError(code)| {
        Error::new(format!("card {index} cannot be opened ({code:?})"))
            .fix("Check in `nvidia-smi` whether it is full, or reserved by another process.")
    };
    let card = driver::result::device::get(index as i32).map_err(unopened)?;
    // SAFETY: the card was just handed out by the driver.
    let attribute = |name| unsafe { driver::result::device::get_attribute(card, name) }.map_err(unopened);
    let architecture = attribute(MAJOR)? * 10 + attribute(MINOR)?;
    Toolkit::find()?.check(architecture as u32, driver_version())?;
    // SAFETY: as above. This is the context that CubeCL will take, and keep until the process ends.
    unsafe { driver::result::primary_ctx::retain(card) }.map(drop).map_err(unopened)
}

pub fn open(index: usize) -> Result<Device> {
    let device = CudaDevice::new(index);
    let on = Accelerator::<CudaRuntime>::of(&device)?;
    Ok(Device {
        backend: Backend::Cuda,
        index,
        name: on.gpu.client.properties().identity.name.clone(),
        api: format!("CUDA {}", Toolkit::find()?.version),
        software: false,
        shares_host_memory: false,
        runtime: Runtime::Cuda(on),
        notices: Vec::new(),
    })
}

/// Whether Burn's matmul rounds f32 to TF32, which it does wherever it can.
pub fn has_tf32(gpu: &Gpu) -> bool {
    cuda_architecture(gpu.client.properties()) >= Some(80)
}

/// Bytes that no process has taken, if the driver tells.
pub fn free_memory(index: usize) -> Option<u64> {
    type Query = unsafe extern "C" fn(free: *mut usize, total: *mut usize) -> CUresult;
    // The card's context is current on CubeCL's thread for it.
    let query = || {
        let (mut free, mut total) = (0, 0);
        // SAFETY: that is the function's signature, and it writes two integers.
        let status =
            unsafe { driver::sys::culib().get::<Query>(b"cuMemGetInfo_v2").ok()?(&mut free, &mut total) };
        status.result().ok().map(|()| free as u64)
    };
    <CudaRuntime as cubecl::Runtime>::client(&CudaDevice::new(index)).exclusive(query).ok()?
}
