//! `MNIST_GPU_DISABLE`: hides features of a device, to take the paths that lesser devices take.

use std::sync::LazyLock;

use cubecl::prelude::{ComputeClient, Runtime};
use mnist_gpu_kernels::{Gpu, TensorCores};

use crate::{Error, Result};

const VARIABLE: &str = "MNIST_GPU_DISABLE";
const FEATURES: [&str; 8] =
    ["atomics", "planes", "tensor-cores", "bf16", "async-copies", "bulk-copies", "graphs", "spirv"];

static DISABLED: LazyLock<Vec<String>> = LazyLock::new(|| {
    let list = std::env::var(VARIABLE).unwrap_or_default();
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
});

pub fn check() -> Result<()> {
    match DISABLED.iter().find(|name| !FEATURES.contains(&name.as_str())) {
        Some(name) => Err(Error::usage(format!("{VARIABLE} names an unknown feature, `{name}`"))
            .fix(format!("Choose from {}.", FEATURES.join(", ")))),
        None => Ok(()),
    }
}

pub fn contains(feature: &str) -> bool {
    DISABLED.iter().any(|name| name == feature)
}

/// The client's device, without the features that are disabled.
pub fn gpu_of<R: Runtime>(client: ComputeClient<R>) -> Gpu<R> {
    let is_wgsl = contains("spirv") && R::name(&client).contains("wgpu");
    let mut gpu = Gpu::new(client);
    let can = &mut gpu.can;
    can.float_atomics &= !contains("atomics");
    can.async_copies &= !contains("async-copies");
    can.bulk_copies &= can.async_copies && !contains("bulk-copies");
    can.tensor_cores.bf16 &= !contains("bf16");
    can.plane = can.plane.filter(|_| !contains("planes"));
    // Tensor cores work by planes, and WGSL has no words for them.
    if contains("tensor-cores") || contains("planes") || is_wgsl {
        can.tensor_cores = TensorCores::default();
    }
    gpu
}
