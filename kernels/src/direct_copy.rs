//! Large transfers on CUDA, by the driver alone.
//!
//! CubeCL would copy the bytes twice more, into pinned pages that are slow to get and to give back.

use std::any::Any;
use std::ptr::null_mut;

use cubecl::prelude::*;
use cudarc::driver::{DriverError, result as driver};

use crate::error::{KernelError, Result};
use crate::{Buffer, Gpu};

/// The device as a CUDA device, if it is one and the transfer is large enough to be worth a wait.
pub fn suits<R: Runtime>(gpu: &Gpu<R>, bytes: usize) -> Option<&Gpu> {
    (gpu as &dyn Any)
        .downcast_ref::<Gpu>()
        .filter(|gpu| gpu.is_on_cuda() && bytes > gpu.capabilities.transfer_bytes && bytes.is_multiple_of(4))
}

/// `bytes` are no more than the buffer holds.
pub fn write(gpu: &Gpu, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
    // SAFETY: the bytes fit. The copy may still be under way when it returns, and CubeCL's streams do not wait for it.
    at_address(gpu, buffer, |address| unsafe {
        driver::memcpy_htod_sync(address, bytes).and_then(|()| driver::stream::synchronize(null_mut()))
    })
}

pub fn read(gpu: &Gpu, buffer: &Buffer) -> Result<Vec<u8>> {
    let mut bytes = vec![0; buffer.handle().size_in_used() as usize];
    // SAFETY: the buffer has that many bytes.
    at_address(gpu, buffer, |address| unsafe { driver::memcpy_dtoh_sync(&mut bytes, address) })?;
    Ok(bytes)
}

/// After all that was launched, and on CubeCL's thread, where the card's context is current.
fn at_address(
    gpu: &Gpu,
    buffer: &Buffer,
    copy: impl FnOnce(u64) -> std::result::Result<(), DriverError> + Send,
) -> Result<()> {
    gpu.on_device_thread(|| {
        gpu.sync()?;
        gpu.at_address(buffer.handle(), |address| copy(address).map_err(KernelError::device))
    })?
}
