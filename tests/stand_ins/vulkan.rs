//! Stands between wgpu and the Vulkan loader that `STAND_IN_LOADER` names.
//!
//! With `STAND_IN_BASELINE` set, devices have only WebGPU's baseline limits. With `STAND_IN_NVIDIA` set, they
//! are NVIDIA's. Once the file that `STAND_IN_LOST_WITH` names exists, they are lost.

#![allow(non_snake_case, clippy::missing_safety_doc)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::mem::transmute;
use std::sync::{LazyLock, Mutex};

type Lookup = unsafe extern "C" fn(owner: usize, name: *const c_char) -> usize;

const DEVICE_LOST: i32 = -4;
/// Where `VkPhysicalDeviceProperties` has the limits on storage buffers, shared memory and units.
const BASELINE: [(usize, u32); 3] = [(372, 8), (512, 16 << 10), (528, 256)];
/// Where it has the vendor, and NVIDIA's number.
const NVIDIA: [(usize, u32); 1] = [(8, 0x10de)];

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: i32) -> usize;
    fn dlsym(library: usize, name: *const c_char) -> Lookup;
}

/// The driver's own functions, by the names of those that replace them.
static REPLACED: Mutex<BTreeMap<&str, usize>> = Mutex::new(BTreeMap::new());

fn original(name: &str) -> usize {
    REPLACED.lock().unwrap()[name]
}

unsafe fn intercept(name: *const c_char, function: usize) -> usize {
    let replacements = [
        ("vkGetDeviceProcAddr", device_function as *const ()),
        ("vkGetPhysicalDeviceProperties", properties as _),
        ("vkGetPhysicalDeviceProperties2", chained_properties as _),
        ("vkQueueSubmit", submit as _),
        ("vkWaitSemaphores", wait as _),
    ];
    let name = unsafe { CStr::from_ptr(name) }.to_str().unwrap().trim_end_matches("KHR");
    match replacements.into_iter().find(|&(known, _)| known == name && function != 0) {
        Some((name, replacement)) => {
            REPLACED.lock().unwrap().insert(name, function);
            replacement as usize
        }
        None => function,
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn vkGetInstanceProcAddr(instance: usize, name: *const c_char) -> usize {
    // Bound now and to its own symbols, or the loader would find this function in place of its own.
    const NOW_AND_DEEP: i32 = 0x2 | 0x8;
    static LOADER: LazyLock<Lookup> = LazyLock::new(|| {
        let path = CString::new(std::env::var("STAND_IN_LOADER").unwrap()).unwrap();
        unsafe { dlsym(dlopen(path.as_ptr(), NOW_AND_DEEP), c"vkGetInstanceProcAddr".as_ptr()) }
    });
    unsafe { intercept(name, LOADER(instance, name)) }
}

unsafe extern "C" fn device_function(device: usize, name: *const c_char) -> usize {
    unsafe { intercept(name, transmute::<usize, Lookup>(original("vkGetDeviceProcAddr"))(device, name)) }
}

unsafe fn describe(function: &str, device: usize, output: *mut u8, header: usize) {
    unsafe { transmute::<usize, extern "C" fn(usize, *mut u8)>(original(function))(device, output) };
    for (variable, fields) in [("STAND_IN_BASELINE", &BASELINE[..]), ("STAND_IN_NVIDIA", &NVIDIA)] {
        if std::env::var_os(variable).is_some() {
            for &(offset, value) in fields {
                unsafe { output.add(header + offset).cast::<u32>().write(value) };
            }
        }
    }
}

unsafe extern "C" fn properties(device: usize, output: *mut u8) {
    unsafe { describe("vkGetPhysicalDeviceProperties", device, output, 0) }
}

unsafe extern "C" fn chained_properties(device: usize, output: *mut u8) {
    unsafe { describe("vkGetPhysicalDeviceProperties2", device, output, 16) }
}

unsafe fn unless_lost(function: &str, [a, b, c, d]: [usize; 4]) -> i32 {
    if std::env::var("STAND_IN_LOST_WITH").is_ok_and(|file| std::path::Path::new(&file).exists()) {
        return DEVICE_LOST;
    }
    unsafe {
        transmute::<usize, extern "C" fn(usize, usize, usize, usize) -> i32>(original(function))(a, b, c, d)
    }
}

unsafe extern "C" fn submit(queue: usize, count: usize, batches: usize, fence: usize) -> i32 {
    unsafe { unless_lost("vkQueueSubmit", [queue, count, batches, fence]) }
}

unsafe extern "C" fn wait(device: usize, semaphores: usize, timeout: usize) -> i32 {
    unsafe { unless_lost("vkWaitSemaphores", [device, semaphores, timeout, 0]) }
}
