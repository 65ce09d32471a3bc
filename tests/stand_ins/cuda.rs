//! Stands in for NVIDIA's driver: one card of the test's choosing, whose memory is the host's.
//! It takes every kernel and runs none.
//!
//! | variable | meaning |
//! | --- | --- |
//! | `STAND_IN_CARD` | architecture, multiprocessors, KiB of shared memory, free MiB; such as `75,40,64,8000` |
//! | `CUDA_VISIBLE_DEVICES` | hides the card if it is empty |
//! | `STAND_IN_KERNELS` | a folder that gets each kernel's PTX |
//! | `STAND_IN_FAULT` | `start` fails the start of the driver, `lost` every wait, and `full` every allocation |

#![allow(non_snake_case, clippy::missing_safety_doc)]

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

type Status = i32;
const SUCCESS: Status = 0;
const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const LAUNCH_FAILED: Status = 719;

unsafe extern "C" {
    fn calloc(count: usize, size: usize) -> *mut c_void;
}

fn card() -> [i32; 4] {
    let numbers: Vec<i32> =
        std::env::var("STAND_IN_CARD").unwrap().split(',').map(|number| number.parse().unwrap()).collect();
    numbers.try_into().unwrap()
}

fn fails(fault: &str, status: Status) -> Status {
    if std::env::var("STAND_IN_FAULT").is_ok_and(|wanted| wanted == fault) { status } else { SUCCESS }
}

/// The card's name is `STAND_IN_NAME`, if that is set.
fn name() -> [u8; 32] {
    let name = std::env::var("STAND_IN_NAME").unwrap_or("Stand-in".into());
    std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0))
}

/// Defines functions that store a value through their first argument, and succeed.
macro_rules! answer {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $value:expr;)+) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(result: *mut $result $(, $argument: $type)*) -> Status {
            let value = $value;
            unsafe { result.write(value) };
            SUCCESS
        }
    )+};
}

/// Defines functions that ignore their arguments.
macro_rules! accept {
    ($($name:ident),+ = $status:expr) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> Status {
            $status
        }
    )+};
}

accept!(
    cuCtxSetCurrent,
    cuMemFreeAsync,
    cuMemFree_v2,
    cuMemFreeHost,
    cuEventRecord,
    cuEventDestroy_v2,
    cuStreamWaitEvent,
    cuLaunchKernel,
    cuTensorMapEncodeTiled,
    cuMemcpy2DAsync_v2,
    cuMemcpyHtoDAsync_v2,
    cuMemcpyHtoD_v2,
    cuGraphAddDependencies_v2,
    cuGraphUpload,
    cuGraphLaunch,
    cuGraphDestroy,
    cuGraphExecDestroy = SUCCESS
);
accept!(cuInit = fails("start", OUT_OF_MEMORY));
accept!(cuEventSynchronize, cuStreamSynchronize = fails("lost", LAUNCH_FAILED));
// NVRTC asks for these, and does without.
accept!(cuGetExportTable, cuGetProcAddress, cuGetProcAddress_v2 = INVALID_VALUE);

answer! {
    cuDriverGetVersion() -> i32 = 13_000;
    cuDeviceGetCount() -> i32 = std::env::var("CUDA_VISIBLE_DEVICES").map_or(1, |cards| i32::from(!cards.is_empty()));
    cuDeviceGet() -> i32 = 0;
    cuDeviceGetName() -> [u8; 32] = name();
    cuDeviceTotalMem_v2() -> usize = 8 << 30;
    cuMemGetInfo_v2() -> usize = (card()[3] as usize) << 20;
    cuDeviceGetAttribute(attribute: i32) -> i32 = describe(attribute);
    cuDevicePrimaryCtxRetain() -> usize = 1;
    cuCtxGetCurrent() -> usize = 1;
    cuGraphCreate() -> usize = 1;
    cuGraphAddKernelNode_v2() -> usize = 1;
    cuStreamCreate() -> usize = 1;
    cuEventCreate() -> usize = 1;
    cuGraphInstantiateWithFlags() -> usize = 1;
    cuModuleGetFunction() -> usize = 1;
    cuModuleLoadData(ptx: *const c_char) -> usize = keep(unsafe { CStr::from_ptr(ptx) });
    cuMemAllocHost_v2(bytes: usize) -> *mut c_void = unsafe { calloc(bytes, 1) };
}

/// By the numbers of `CUdevice_attribute`.
fn describe(attribute: i32) -> i32 {
    let [architecture, processors, shared_kib, _] = card();
    match attribute {
        1..=3 => 1024,
        4 => 64,
        5 => i32::MAX,
        6 | 7 => 65_535,
        10 => 32,
        16 => processors,
        75 => architecture / 10,
        76 => architecture % 10,
        97 => shared_kib << 10,
        _ => 0,
    }
}

fn keep(ptx: &CStr) -> usize {
    static LOADED: AtomicUsize = AtomicUsize::new(1);
    let number = LOADED.fetch_add(1, Ordering::Relaxed);
    if let Ok(folder) = std::env::var("STAND_IN_KERNELS") {
        std::fs::write(format!("{folder}/{}-{number}.ptx", std::process::id()), ptx.to_bytes()).unwrap();
    }
    number
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemAlloc_v2(address: *mut usize, bytes: usize) -> Status {
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 40);
    unsafe { address.write(NEXT.fetch_add(bytes.next_multiple_of(512), Ordering::Relaxed)) };
    fails("full", OUT_OF_MEMORY)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemAllocAsync(address: *mut usize, bytes: usize) -> Status {
    unsafe { cuMemAlloc_v2(address, bytes) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyDtoHAsync_v2(host: *mut u8, _device: usize, bytes: usize) -> Status {
    unsafe { host.write_bytes(0, bytes) };
    SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyDtoH_v2(host: *mut u8, device: usize, bytes: usize) -> Status {
    unsafe { cuMemcpyDtoHAsync_v2(host, device, bytes) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuFuncSetAttribute(_kernel: usize, _attribute: i32, shared_bytes: i32) -> Status {
    if shared_bytes > card()[2] << 10 { INVALID_VALUE } else { SUCCESS }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetErrorString(_status: Status, text: *mut *const c_char) -> Status {
    unsafe { text.write(c"stand-in's fault".as_ptr()) };
    SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetErrorName(status: Status, text: *mut *const c_char) -> Status {
    unsafe { cuGetErrorString(status, text) }
}
