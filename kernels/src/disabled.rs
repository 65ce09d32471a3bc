//! `MNIST_GPU_DISABLE`: hides features of a device, to take the paths that lesser devices take.

use std::sync::LazyLock;

use crate::{Capabilities, TensorCores};

pub const VARIABLE: &str = "MNIST_GPU_DISABLE";
pub const FEATURES: [&str; 13] = [
    "atomics",
    "planes",
    "tensor-cores",
    "bf16",
    "mma",
    "async-copies",
    "bulk-copies",
    "wgmma",
    "clusters",
    "graphs",
    "dependent-launches",
    "spirv",
    "msl",
];

static DISABLED: LazyLock<Vec<String>> = LazyLock::new(|| {
    let list = std::env::var(VARIABLE).unwrap_or_default();
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
});

/// The first name in the variable that is not a feature.
pub fn unknown() -> Option<&'static str> {
    DISABLED.iter().map(String::as_str).find(|name| !FEATURES.contains(name))
}

pub fn contains(feature: &str) -> bool {
    DISABLED.iter().any(|name| name == feature)
}

/// Whether wgpu's kernels are to be WGSL, whatever else the device takes.
pub fn asks_for_wgsl() -> bool {
    contains("spirv") || contains("msl")
}

/// The variable calls TMA `bulk-copies`. It needs the tensor cores' `mma`, and is asynchronous.
pub fn hides_tma() -> bool {
    ["bulk-copies", "async-copies", "mma"].into_iter().any(contains)
}

pub(crate) fn hide(capabilities: &mut Capabilities) {
    capabilities.float_atomics &= !contains("atomics");
    capabilities.cp_async &= !contains("async-copies");
    capabilities.tma &= !hides_tma();
    // Hiding TMA is the way to use an old toolkit, and those do not know this instruction either.
    capabilities.vector_atomics &= !hides_tma();
    capabilities.wgmma &= capabilities.tma && !contains("wgmma");
    capabilities.clusters &= capabilities.tma && !contains("clusters");
    capabilities.mma &= !contains("mma");
    capabilities.graphs &= !contains("graphs");
    capabilities.dependent_launches &= capabilities.graphs && !contains("dependent-launches");
    capabilities.tensor_cores.bf16 &= !contains("bf16");
    capabilities.plane = capabilities.plane.filter(|_| !contains("planes"));
    // Tensor cores work by planes.
    if contains("tensor-cores") || contains("planes") {
        capabilities.tensor_cores = TensorCores::default();
    }
}
