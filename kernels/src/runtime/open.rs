//! Puts a recorder in front of a device.

use std::collections::HashSet;
use std::sync::{LazyLock, Mutex, PoisonError};

use cubecl::cuda::{CudaDevice, CudaRuntime};
use cubecl::device::{Device, DeviceId};
use cubecl::device_handle::DeviceHandle;
use cubecl::features::Plane;
use cubecl::ir::DeviceProperties;
use cubecl::prelude::*;
use cubecl::server::Handle;
use cubecl::wgpu::{WgpuDevice, WgpuRuntime, WgpuSetup, init_device};

use super::server::{Backend, Info, Server};
use super::{Driver, Language, Recorder, Thread, cuda, wgpu};
use crate::Gpu;
use crate::error::{KernelError, Result};

/// The type in the id of a thread that no device has.
const SPARE_THREAD: u16 = 100;

impl Gpu {
    pub fn cuda(device: &CudaDevice) -> Result<Self> {
        let properties = CudaRuntime::client(device).properties().clone();
        let server = DeviceHandle::new(device.to_id());
        let driver = cuda::Cuda::open(device.index, server.clone(), &properties)?;
        Ok(open(
            Some(device.to_id()),
            Backend::Cuda(server),
            Language::Cuda,
            properties,
            Some(Box::new(driver)),
        ))
    }

    /// A card that need not be here. Its launches can be recorded, for their source, but nothing runs.
    pub fn offline(properties: DeviceProperties) -> Self {
        let driver = cuda::Offline::new(&properties);
        open(None, Backend::Offline, Language::Cuda, properties, Some(Box::new(driver)))
    }

    /// Makes a device of `setup`, and also gives the name by which Burn reaches it.
    pub fn wgpu(setup: &WgpuSetup, in_wgsl: bool) -> (Self, WgpuDevice) {
        // CubeCL compiles to WGSL for any API but Vulkan and Metal, and reads this field for nothing else.
        let backend = if in_wgsl { ::wgpu::Backend::BrowserWebGpu } else { setup.backend };
        let setup = WgpuSetup { backend, ..setup.clone() };
        let device = init_device(setup.clone(), Default::default());
        let mut properties = <WgpuRuntime>::client(&device).properties().clone();
        // CubeCL lists none for a software adapter, although they work there.
        if setup.device.features().contains(::wgpu::Features::SUBGROUP) {
            properties.features.plane.insert(Plane::Ops);
        }
        let driver = wgpu::Wgpu::open(&device, setup, &properties);
        let backend = Backend::Wgpu(DeviceHandle::new(device.to_id()));
        (open(Some(device.to_id()), backend, driver.language(), properties, Some(Box::new(driver))), device)
    }

    /// A wgpu device that someone else has set up. It cannot record, and forwards every launch to CubeCL.
    pub fn foreign_wgpu(device: &WgpuDevice) -> Self {
        let client = <WgpuRuntime>::client(device);
        let language = match <WgpuRuntime>::name(&client) {
            "wgpu<spirv>" => Language::Spirv,
            "wgpu<msl>" => Language::Msl,
            _ => Language::Wgsl,
        };
        let backend = Backend::Wgpu(DeviceHandle::new(device.to_id()));
        open(Some(device.to_id()), backend, language, client.properties().clone(), None)
    }

    pub fn language(&self) -> Language {
        self.client.info().language
    }

    /// Makes the operations that Burn is given from now on come after the launches so far.
    pub fn yield_to_burn(&self) {
        if !self.client.info().shares_thread {
            // An error is met again by the next wait.
            let _ = self.client.exclusive(|| ());
        }
    }

    /// Whether it is an NVIDIA card that is really there.
    pub(crate) fn is_on_cuda(&self) -> bool {
        matches!(self.client.info().backend, Backend::Cuda(_))
    }

    /// Calls `work` with the address of some memory on CUDA, on the thread where the card's context is current.
    pub(crate) fn at_address<T: Send>(
        &self,
        handle: &Handle,
        work: impl FnOnce(u64) -> Result<T> + Send,
    ) -> Result<T> {
        let Backend::Cuda(server) = &self.client.info().backend else {
            return Err(KernelError::Unsupported("CUDA addresses"));
        };
        // The buffer's allocation may still be waiting in the recorder's queue.
        self.yield_to_burn();
        let binding = handle.clone().binding();
        let outcome = server.submit_blocking(|server| work(cuda::address(server, binding)?));
        outcome.map_err(|panic| KernelError::device(format!("{panic:?}")))?
    }
}

/// CubeCL runs all servers with one device id on one thread, where they call each other without a queue. So
/// the recorder takes its device's id. CUDA's ids can equal wgpu's, and the second to come gets a spare one.
fn open(
    device: Option<DeviceId>,
    backend: Backend,
    language: Language,
    properties: DeviceProperties,
    driver: Option<Box<dyn Driver>>,
) -> Gpu {
    static TAKEN: LazyLock<Mutex<HashSet<DeviceId>>> = LazyLock::new(Mutex::default);
    let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
    let own = device.filter(|id| !taken.contains(id));
    let thread = own.unwrap_or(DeviceId::new(SPARE_THREAD, taken.len() as u16));
    taken.insert(thread);
    let info = Info { language, thread, shares_thread: own.is_some(), backend };
    Gpu::new(ComputeClient::<Recorder>::init(&Thread(thread), Server::new(info, properties, driver)))
}
