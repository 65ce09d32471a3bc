//! wgpu: Vulkan, Metal and DirectX 12 adapters.

mod first_use;
#[cfg(any(target_os = "linux", windows))]
mod vulkan;

/// The other systems' APIs tell neither.
#[cfg(not(any(target_os = "linux", windows)))]
mod vulkan {
    pub fn processors(_: &wgpu::Adapter) -> Option<usize> {
        None
    }

    pub fn free_memory(_: &wgpu::Adapter) -> Option<u64> {
        None
    }
}

pub use first_use::is_checking;

use std::sync::{Arc, LazyLock, OnceLock};

use cubecl::wgpu::{AutoGraphicsApi, Dx12, GraphicsApi, WgpuDevice, WgpuSetup, init_setup};
use mnist_gpu_kernels::{Feature, Gpu, Health, Language, PlaneSize, disabled};
use wgpu::{AdapterInfo, DeviceType};

use super::{Accelerator, Device, Runtime, cuda};
use crate::config::Backend;
use crate::{Error, Result};

/// NVIDIA's PCI vendor number.
const NVIDIA: u32 = 0x10de;

struct Adapter {
    info: AdapterInfo,
    /// CubeCL names an adapter by its type, and its index within the type.
    name: WgpuDevice,
    health: Health,
    opened: OnceLock<(Result<Device>, wgpu::Adapter)>,
}

/// The adapters of the platform's first API that has any.
static LISTED: LazyLock<Vec<AdapterInfo>> = LazyLock::new(|| {
    let mut listed = [AutoGraphicsApi::backend(), Dx12::backend()].into_iter().map(enumerate);
    listed.find(|adapters| !adapters.is_empty()).unwrap_or_default()
});

/// The adapters that can be opened, the most capable kind first.
static ADAPTERS: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
    let kinds: [(_, fn(_) -> _); 4] = [
        (DeviceType::DiscreteGpu, WgpuDevice::DiscreteGpu),
        (DeviceType::IntegratedGpu, WgpuDevice::IntegratedGpu),
        (DeviceType::VirtualGpu, WgpuDevice::VirtualGpu),
        (DeviceType::Cpu, |_| WgpuDevice::Cpu),
    ];
    let mut adapters = Vec::new();
    for (kind, name) in kinds {
        let of_kind = LISTED.iter().filter(|info| info.device_type == kind).enumerate();
        let reachable = of_kind.take(if kind == DeviceType::Cpu { 1 } else { usize::MAX });
        adapters.extend(reachable.filter(|(_, info)| !is_hidden(info)).map(|(index, info)| Adapter {
            info: info.clone(),
            name: name(index),
            health: Health::default(),
            opened: OnceLock::new(),
        }));
    }
    adapters
});

fn enumerate(api: wgpu::Backend) -> Vec<AdapterInfo> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends: api.into(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    cubecl::future::block_on(instance.enumerate_adapters(api.into()))
        .iter()
        .map(wgpu::Adapter::get_info)
        .collect()
}

/// NVIDIA's Vulkan driver still lists cards that are hidden from CUDA, but can crash when one is opened.
fn is_hidden(adapter: &AdapterInfo) -> bool {
    adapter.vendor == NVIDIA && cuda::every_card_is_hidden()
}

pub fn count() -> Result<usize> {
    if ADAPTERS.is_empty() && LISTED.iter().any(is_hidden) {
        return Err(Error::new("CUDA_VISIBLE_DEVICES hides every GPU").fix("Unset that variable."));
    }
    if ADAPTERS.is_empty() {
        return Err(Error::new("no Vulkan, Metal or DirectX 12 driver")
            .fix("Install your GPU's driver. On Debian and Ubuntu, mesa-vulkan-drivers covers AMD, Intel and a software adapter."));
    }
    Ok(ADAPTERS.len())
}

/// A software adapter is slower than the CPU backend.
pub fn count_hardware() -> Result<usize> {
    let count = count()?;
    if ADAPTERS[0].info.device_type == DeviceType::Cpu {
        return Err(Error::new("only a software adapter"));
    }
    Ok(count)
}

/// CubeCL sets an adapter up once for the life of the process.
pub fn open(index: usize) -> Result<Device> {
    let Adapter { info, name, health, opened } = &ADAPTERS[index];
    let open = || {
        let setup = if info.backend == Dx12::backend() {
            init_setup::<Dx12>(name, Default::default())
        } else {
            init_setup::<AutoGraphicsApi>(name, Default::default())
        };
        watch(&setup.device, health);
        (checked_device(index, &setup, disabled::asks_for_wgsl()), setup.adapter)
    };
    opened.get_or_init(open).0.clone()
}

/// The device, without the features that give wrong results on it.
fn checked_device(index: usize, setup: &WgpuSetup, in_wgsl: bool) -> Result<Device> {
    let Adapter { info, health, .. } = &ADAPTERS[index];
    let (gpu, device) = Gpu::wgpu(setup, in_wgsl);
    let mut gpu = Gpu { health: health.clone(), ..gpu };
    let software = info.device_type == DeviceType::Cpu;
    // Unlike a CUDA context, a graphics API does not hold the clock up.
    gpu.capabilities.clock_drops_when_idle = !software;
    gpu.capabilities.processors = vulkan::processors(&setup.adapter).unwrap_or(gpu.capabilities.processors);

    // Mesa's software driver lists tensor cores at every plane size, but crashes unless a plane is a fragment's side.
    if software && gpu.capabilities.plane != Some(PlaneSize::fixed(gpu.capabilities.tensor_cores.fragment)) {
        Feature::TensorCores.hide(&mut gpu.capabilities);
    }
    // A software adapter takes most of a minute to compile for its tensor cores, and our tests run on those.
    let mut checked = gpu.clone();
    if software {
        Feature::TensorCores.hide(&mut checked.capabilities);
    }
    let faulty = first_use::faulty_features(&checked, info)?;
    if faulty.contains(&Feature::Language) {
        if gpu.language() == Language::Wgsl {
            return Err(Error::new(format!("{} failed a check of a matrix product against f64", info.name))
                .fix("Update its driver, or choose another --backend."));
        }
        let mut device = checked_device(index, setup, true)?;
        device.notices.push(first_use::notice(Feature::Language));
        return Ok(device);
    }
    faulty.iter().for_each(|feature| feature.hide(&mut gpu.capabilities));
    Ok(Device {
        backend: Backend::Wgpu,
        index,
        name: if software { format!("{}, a software adapter", info.name) } else { info.name.clone() },
        api: format!("{:?}, {}", info.backend, gpu.language().name()),
        software,
        shares_host_memory: software || info.device_type == DeviceType::IntegratedGpu,
        runtime: Runtime::Wgpu(Accelerator::register(gpu, device)),
        notices: faulty.into_iter().map(first_use::notice).collect(),
    })
}

/// Left alone, wgpu panics over an error on whatever thread meets it, and CubeCL swallows the panic.
fn watch(device: &wgpu::Device, health: &Health) {
    let (on_loss, on_error) = (health.clone(), health.clone());
    device.set_device_lost_callback(move |_, cause| on_loss.report(format!("the device is lost: {cause}")));
    device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| on_error.report(error)));
}

/// The first fault that any adapter's driver has reported.
pub fn reported_fault() -> Option<&'static str> {
    LazyLock::get(&ADAPTERS)?.iter().find_map(|adapter| adapter.health.fault())
}

pub fn free_memory(index: usize) -> Option<u64> {
    vulkan::free_memory(&ADAPTERS[index].opened.get()?.1)
}
