//! What Vulkan tells of a card, and wgpu does not pass on.

use ash::vk;
use wgpu::hal::api::Vulkan;

/// Runs `ask` if the card's driver has the extension.
fn query<T>(
    adapter: &wgpu::Adapter,
    extension: &std::ffi::CStr,
    ask: impl FnOnce(&ash::Instance, vk::PhysicalDevice) -> T,
) -> Option<T> {
    // SAFETY: the handles are only read.
    let adapter = unsafe { adapter.as_hal::<Vulkan>() }?;
    let (instance, card) = (adapter.shared_instance(), adapter.physical_device_capabilities());
    let version = instance.instance_api_version().min(card.properties().api_version);
    (version >= vk::API_VERSION_1_1 && card.supports_extension(extension))
        .then(|| ask(instance.raw_instance(), adapter.raw_physical_device()))
}

fn properties<T: vk::ExtendsPhysicalDeviceProperties2 + Default>(
    adapter: &wgpu::Adapter,
    extension: &std::ffi::CStr,
) -> Option<T> {
    query(adapter, extension, |instance, card| {
        let mut wanted = T::default();
        // SAFETY: the driver has the extension that fills it.
        unsafe {
            instance.get_physical_device_properties2(
                card,
                &mut vk::PhysicalDeviceProperties2::default().push_next(&mut wanted),
            );
        }
        wanted
    })
}

/// The card's multiprocessors, which AMD calls compute units and ARM shader cores.
pub fn processors(adapter: &wgpu::Adapter) -> Option<usize> {
    use ash::{amd, arm, nv};
    let nvidia =
        properties::<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>(adapter, nv::shader_sm_builtins::NAME);
    let amd =
        properties::<vk::PhysicalDeviceShaderCoreProperties2AMD>(adapter, amd::shader_core_properties2::NAME);
    let arm = properties::<vk::PhysicalDeviceShaderCoreBuiltinsPropertiesARM>(
        adapter,
        arm::shader_core_builtins::NAME,
    );
    let counts = [
        nvidia.map(|card| card.shader_sm_count),
        amd.map(|card| card.active_compute_unit_count),
        arm.map(|card| card.shader_core_count),
    ];
    counts.into_iter().flatten().find(|&count| count > 0).map(|count| count as usize)
}

/// What is left of this process's budget on the card.
pub fn free_memory(adapter: &wgpu::Adapter) -> Option<u64> {
    query(adapter, ash::ext::memory_budget::NAME, |instance, card| {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: the driver has the extension that fills `budget`.
        unsafe { instance.get_physical_device_memory_properties2(card, &mut properties) };
        let memory = properties.memory_properties;
        let heaps = memory.memory_heaps_as_slice().iter().zip(budget.heap_budget).zip(budget.heap_usage);
        heaps
            .filter(|((heap, _), _)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
            .map(|((_, budget), used)| budget.saturating_sub(used))
            .max()
    })?
}
