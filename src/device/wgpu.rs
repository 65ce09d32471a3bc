//! wgpu: Vulkan, Metal and DirectX 12 adapters.

use std::sync::{Arc, LazyLock, OnceLock};

use cubecl::Runtime as _;
use cubecl::wgpu::{
    AutoGraphicsApi, Dx12, GraphicsApi, RuntimeOptions, WgpuDevice, WgpuRuntime, WgpuSetup, init_device,
    init_setup,
};
use mnist_gpu_kernels::{Gpu, Health, disabled};
use wgpu::{AdapterInfo, DeviceType};

use super::{Accelerator, Device, Runtime};
use crate::config::Backend;
use crate::{Error, Result};

/// Dispatches in one submission. Fewer pay for more submissions; more leave the GPU waiting for the
/// host. On an H200 the default model's step takes 91, 83 and 132 µs with 8, 32 and 128.
const BATCHED_DISPATCHES: usize = 32;

struct Adapter {
    info: AdapterInfo,
    /// CubeCL names an adapter by its type, and its index within the type.
    name: WgpuDevice,
    health: Health,
    opened: OnceLock<(Device, wgpu::Adapter)>,
}

/// The adapters of the platform's first API that has any, the most capable kind first.
static ADAPTERS: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
    let mut found = [AutoGraphicsApi::backend(), Dx12::backend()].into_iter().map(enumerate);
    let found = found.find(|adapters| !adapters.is_empty()).unwrap_or_default();
    let kinds: [(_, fn(_) -> _); 4] = [
        (DeviceType::DiscreteGpu, WgpuDevice::DiscreteGpu),
        (DeviceType::IntegratedGpu, WgpuDevice::IntegratedGpu),
        (DeviceType::VirtualGpu, WgpuDevice::VirtualGpu),
        (DeviceType::Cpu, |_| WgpuDevice::Cpu),
    ];
    let mut adapters = Vec::new();
    for (kind, name) in kinds {
        let of_kind = found.iter().filter(|info| info.device_type == kind).enumerate();
        let reachable = of_kind.take(if kind == DeviceType::Cpu { 1 } else { usize::MAX });
        adapters.extend(reachable.map(|(index, info)| Adapter {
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

pub fn count() -> Result<usize> {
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
pub fn open(index: usize) -> Device {
    let Adapter { info, name, health, opened } = &ADAPTERS[index];
    let open = || {
        let options = || RuntimeOptions { tasks_max: BATCHED_DISPATCHES, ..Default::default() };
        let setup = if info.backend == Dx12::backend() {
            init_setup::<Dx12>(name, options())
        } else {
            init_setup::<AutoGraphicsApi>(name, options())
        };
        watch(&setup.device, health);
        let adapter = setup.adapter.clone();
        // CubeCL compiles to WGSL for any API but Vulkan, and reads this field for nothing else.
        let device = if disabled::contains("spirv") {
            init_device(WgpuSetup { backend: wgpu::Backend::BrowserWebGpu, ..setup }, options())
        } else {
            name.clone()
        };
        let mut gpu = Gpu { health: health.clone(), ..Gpu::new(WgpuRuntime::client(&device)) };
        let language = if WgpuRuntime::name(&gpu.client).contains("spirv") { "SPIR-V" } else { "WGSL" };
        let software = info.device_type == DeviceType::Cpu;
        // Unlike a CUDA context, a graphics API does not hold the clock up.
        gpu.capabilities.clock_drops_when_idle = !software;
        let device = Device {
            backend: Backend::Wgpu,
            index,
            name: if software { format!("{}, a software adapter", info.name) } else { info.name.clone() },
            api: format!("{:?}, {language}", info.backend),
            software,
            shares_host_memory: software || info.device_type == DeviceType::IntegratedGpu,
            runtime: Runtime::Wgpu(Accelerator { gpu, device }),
        };
        (device, adapter)
    };
    opened.get_or_init(open).0.clone()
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

/// What is left of this process's budget on the card. Only Vulkan is asked.
#[cfg(any(target_os = "linux", windows))]
pub fn free_memory(index: usize) -> Option<u64> {
    use ash::vk;

    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
    // SAFETY: the handles are only read, and the driver has the extension that fills `budget`.
    unsafe {
        let adapter = ADAPTERS[index].opened.get()?.1.as_hal::<wgpu::hal::api::Vulkan>()?;
        let (instance, card) = (adapter.shared_instance(), adapter.physical_device_capabilities());
        let version = instance.instance_api_version().min(card.properties().api_version);
        (version >= vk::API_VERSION_1_1 && card.supports_extension(ash::ext::memory_budget::NAME))
            .then_some(())?;
        instance
            .raw_instance()
            .get_physical_device_memory_properties2(adapter.raw_physical_device(), &mut properties);
    }
    let memory = properties.memory_properties;
    let heaps = memory.memory_heaps_as_slice().iter().zip(budget.heap_budget).zip(budget.heap_usage);
    heaps
        .filter(|((heap, _), _)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
        .map(|((_, budget), used)| budget.saturating_sub(used))
        .max()
}

#[cfg(not(any(target_os = "linux", windows)))]
pub fn free_memory(_index: usize) -> Option<u64> {
    None
}
