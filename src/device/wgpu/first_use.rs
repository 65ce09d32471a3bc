//! Checks an adapter against f64 when it is first used with a driver, and notes in the cache that it passed.

use std::sync::atomic::{AtomicBool, Ordering};

use cubecl::hash::StableHasher;
use mnist_gpu_kernels::{Cache, Feature, Gpu};

use super::NVIDIA;
use crate::Result;
use crate::device::cache;

static IS_CHECKING: AtomicBool = AtomicBool::new(false);

/// Whether a check is under way. A compiler's panic then only counts against the feature that is being checked.
pub fn is_checking() -> bool {
    IS_CHECKING.load(Ordering::SeqCst)
}

pub fn faulty_features(gpu: &Gpu, adapter: &wgpu::AdapterInfo) -> Result<Vec<Feature>> {
    // Metal's driver has no version of its own. It changes with the system.
    let system = sysinfo::System::os_version();
    let key = StableHasher::hash_one(&format!(
        "{adapter:?} {system:?} {:?} {:?}",
        gpu.language(),
        gpu.capabilities
    ));
    // The whole test suite runs on NVIDIA's driver, so its users are spared the wait.
    if adapter.vendor == NVIDIA || cache::open().and_then(|cache| cache.load(key)).is_some() {
        return Ok(Vec::new());
    }
    IS_CHECKING.store(true, Ordering::SeqCst);
    let faulty = gpu.faulty_features();
    IS_CHECKING.store(false, Ordering::SeqCst);
    let faulty = faulty?;
    // A failure may have a passing cause, so it is not remembered.
    if let Some(cache) = cache::open().filter(|_| faulty.is_empty()) {
        cache.store(key, b"passed");
    }
    Ok(faulty)
}

/// Tells the user that a feature is not used.
pub fn notice(feature: Feature) -> String {
    let (kernels, instead) = match feature {
        Feature::Language => ("in its own shader language", "WGSL is used instead"),
        Feature::Planes => ("with plane operations", "those and its tensor cores are not used"),
        Feature::Atomics => ("with float atomics", "those are not used"),
        Feature::TensorCores => ("on its tensor cores", "training is in f32"),
    };
    format!("this device's kernels {kernels} failed a check against f64, so {instead}")
}
