//! wgpu: Vulkan, Metal and DirectX 12 adapters.

use std::sync::{LazyLock, OnceLock};

use cubecl::Runtime as _;
use cubecl::wgpu::{
    AutoGraphicsApi, Dx12, GraphicsApi, RuntimeOptions, WgpuDevice, WgpuRuntime, WgpuSetup, init_device,
    init_setup,
};
use wgpu::{AdapterInfo, DeviceType};

use super::{Accelerator, Device, Runtime, cache, disabled, host_memory};
use crate::config::Backend;
use crate::{Error, Result};

/// Dispatches in one submission. Fewer pay for more submissions; more leave the GPU waiting for the
/// host. On an H200 the default model's step takes 91, 83 and 132 µs with 8, 32 and 128.
const BATCHED_DISPATCHES: usize = 32;

struct Adapter {
    info: AdapterInfo,
    /// CubeCL names an adapter by its type, and its index within the type.
    name: WgpuDevice,
    opened: OnceLock<Device>,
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
        return Err(Error::new("no Vulkan, Metal or DirectX 12 adapter was found")
            .fix("Install your GPU's driver. On Debian and Ubuntu, mesa-vulkan-drivers covers AMD, Intel and a software adapter."));
    }
    Ok(ADAPTERS.len())
}

pub fn count_hardware() -> Result<usize> {
    let count = count()?;
    if ADAPTERS[0].info.device_type == DeviceType::Cpu {
        return Err(Error::new("its only adapter is a software one, slower than the CPU backend"));
    }
    Ok(count)
}

/// CubeCL sets an adapter up once for the life of the process.
pub fn open(index: usize) -> Device {
    let Adapter { info, name, opened } = &ADAPTERS[index];
    let open = || {
        cache::configure();
        let options = || RuntimeOptions { tasks_max: BATCHED_DISPATCHES, ..Default::default() };
        let setup = if info.backend == Dx12::backend() {
            init_setup::<Dx12>(name, options())
        } else {
            init_setup::<AutoGraphicsApi>(name, options())
        };
        // CubeCL compiles to WGSL for any API but Vulkan, and reads this field for nothing else.
        let device = if disabled::contains("spirv") {
            init_device(WgpuSetup { backend: wgpu::Backend::BrowserWebGpu, ..setup }, options())
        } else {
            name.clone()
        };
        let mut gpu = disabled::gpu_of(WgpuRuntime::client(&device));
        let language = if WgpuRuntime::name(&gpu.client).contains("spirv") { "SPIR-V" } else { "WGSL" };
        let software = info.device_type == DeviceType::Cpu;
        // Unlike a CUDA context, a graphics API does not hold the clock up.
        gpu.can.dozes = !software;
        Device {
            backend: Backend::Wgpu,
            name: if software { format!("{}, a software adapter", info.name) } else { info.name.clone() },
            api: format!("{:?}, {language}", info.backend),
            software,
            memory: if software { host_memory() } else { None },
            runtime: Runtime::Wgpu(Accelerator { gpu, device }),
        }
    };
    opened.get_or_init(open).clone()
}
