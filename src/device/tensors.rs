//! The bridge between our buffers and Burn's tensors. Crossing it copies nothing.

use std::any::TypeId;
use std::sync::{Mutex, PoisonError};

use burn::backend::{DType, DispatchDevice};
use burn::tensor::{Int, Tensor};
use burn_cubecl::CubeRuntime;
use burn_cubecl::tensor::CubeTensor;
use cubecl::cuda::CudaRuntime;
use cubecl::device::{Device, DeviceId};
use cubecl::prelude::ComputeClient;
use cubecl::wgpu::WgpuRuntime;
use cubecl::zspace::metadata::Metadata;
use mnist_gpu_kernels::{Buffer, Element, Gpu, Health};

use crate::{Error, Result};

/// One GPU, for our kernels and for Burn's.
#[derive(Clone)]
pub struct Accelerator<R: CubeRuntime> {
    pub gpu: Gpu,
    pub device: R::Device,
    pub client: ComputeClient<R>,
}

/// Each open GPU, by Burn's runtime and its name for the device.
static OPEN: Mutex<Vec<((TypeId, DeviceId), Gpu)>> = Mutex::new(Vec::new());

/// A runtime that Burn has a backend for.
pub trait BurnRuntime: CubeRuntime<CubeDevice: Into<DispatchDevice>> {
    fn open(device: &Self::Device) -> mnist_gpu_kernels::Result<Gpu>;
    fn floats<const D: usize>(tensor: CubeTensor<Self>) -> Tensor<D>;
    fn ints(tensor: CubeTensor<Self>) -> Tensor<1, Int>;
    /// `None` if it lies elsewhere, or is part of an autodiff graph.
    fn primitive(tensor: Tensor<2>) -> Option<CubeTensor<Self>>;
}

macro_rules! burn_runtime {
    ($runtime:ty, $backend:ty, $open:expr) => {
        impl BurnRuntime for $runtime {
            fn open(device: &Self::Device) -> mnist_gpu_kernels::Result<Gpu> {
                $open(device)
            }

            fn floats<const D: usize>(tensor: CubeTensor<Self>) -> Tensor<D> {
                Tensor::from_primitive::<$backend>(tensor)
            }

            fn ints(tensor: CubeTensor<Self>) -> Tensor<1, Int> {
                Tensor::from_primitive::<$backend>(tensor)
            }

            fn primitive(tensor: Tensor<2>) -> Option<CubeTensor<Self>> {
                tensor.try_into_primitive::<$backend>().ok()
            }
        }
    };
}
burn_runtime!(CudaRuntime, burn_cuda::Cuda, Gpu::cuda);
burn_runtime!(WgpuRuntime, burn_wgpu::Wgpu, |device| Ok(Gpu::foreign_wgpu(device)));

/// A tensor that shows part of `buffer`, such as a matrix without its padding. Words read as i32.
pub fn tensor_over<R: CubeRuntime>(
    on: &Accelerator<R>,
    buffer: &Buffer,
    shape: &[usize],
    strides: &[usize],
) -> CubeTensor<R> {
    let dtype = if buffer.element() == Element::U32 { DType::I32 } else { DType::F32 };
    on.gpu.yield_to_burn();
    CubeTensor::new(
        on.client.clone(),
        buffer.handle().clone(),
        Metadata::new(shape, strides),
        on.device.clone(),
        dtype,
    )
}

/// The memory of an f32 or i32 tensor, to be read by its strides.
pub fn buffer_of<R: CubeRuntime>(tensor: &CubeTensor<R>) -> Buffer {
    Buffer::wrap(tensor.handle.clone(), if tensor.dtype.is_float() { Element::F32 } else { Element::U32 })
}

impl<R: BurnRuntime> Accelerator<R> {
    /// The GPU that Burn knows as `device`. It is opened for our kernels if it is not open yet.
    pub fn of(device: &R::Device) -> Result<Self> {
        let (name, mut open) =
            ((TypeId::of::<R>(), device.to_id()), OPEN.lock().unwrap_or_else(PoisonError::into_inner));
        let gpu = match open.iter().find(|(known, _)| *known == name) {
            Some((_, gpu)) => gpu.clone(),
            None => R::open(device).inspect(|gpu| open.push((name, gpu.clone())))?,
        };
        Ok(Self { gpu, device: device.clone(), client: R::client(device) })
    }

    /// Makes `gpu` the one that [`Self::of`] finds for `device`.
    pub(super) fn register(gpu: Gpu, device: R::Device) -> Self {
        OPEN.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(((TypeId::of::<R>(), device.to_id()), gpu.clone()));
        Self { gpu, client: R::client(&device), device }
    }

    /// Reads a matrix as it lies in memory, and orders it on the host. Burn would first compile and
    /// launch a kernel that makes it contiguous.
    pub fn read_in_place(&self, matrix: Tensor<2>) -> Result<Vec<f32>> {
        let [rows, cols] = matrix.dims();
        let matrix = R::primitive(matrix).ok_or_else(|| Error::new("a tensor is on another device"))?;
        let (memory, strides) = (self.gpu.download(&buffer_of(&matrix))?, matrix.meta.strides());
        let mut values = Vec::with_capacity(rows * cols);
        for row in 0..rows {
            values.extend(memory[row * strides[0]..].iter().step_by(strides[1].max(1)).take(cols));
        }
        Ok(values)
    }

    /// Waits for the device and reads tensors, row by row. It fails if any work before it did.
    pub fn read<const D: usize>(
        &self,
        tensors: impl IntoIterator<Item = Tensor<D>>,
    ) -> Result<Vec<Vec<f32>>> {
        let values = read_watching(&self.gpu.health, tensors)?;
        self.gpu.sync()?;
        Ok(values)
    }
}

pub(super) fn read_watching<const D: usize>(
    health: &Health,
    tensors: impl IntoIterator<Item = Tensor<D>>,
) -> Result<Vec<Vec<f32>>> {
    let read = |tensor: Tensor<D>| {
        health.wait(|| tensor.into_data_async())?.into_vec().map_err(|cause| Error::new(format!("{cause:?}")))
    };
    tensors.into_iter().map(read).collect()
}
