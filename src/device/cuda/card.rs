//! Typical NVIDIA cards, for which `source` generates CUDA C++ on a machine that has none.

use std::str::FromStr;

use cubecl::Runtime;
use cubecl::cuda::CudaRuntime;
use cubecl::features::{Plane, Tma};
use cubecl::ir::{
    BarrierLevel, DeviceIdentity, DeviceProperties, ElemType, FloatKind, HardwareProperties,
    MemoryDeviceProperties, OpaqueType, StorageType,
};
use cubecl::profile::TimingMethod;
use cubecl_cpp::cuda::arch::CudaArchitecture;
use cubecl_cpp::cuda::mma::CudaWmmaCompiler;
use cubecl_cpp::shared::{register_mma_features, register_wmma_features};
use cubecl_cpp::{DialectWmmaCompiler, register_supported_types};
use mnist_gpu_kernels::Gpu;

/// A typical card of one architecture. Its size decides which tiles are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Card {
    pub architecture: u32,
    pub name: &'static str,
    processors: u32,
    shared_kib: usize,
}

impl Card {
    pub const H100: Self = Self::new(90, "H100", 132, 227);
    const ALL: [Self; 9] = [
        Self::new(61, "GTX 1080", 20, 48),
        Self::new(70, "V100", 80, 96),
        Self::new(75, "T4", 40, 64),
        Self::new(80, "A100", 108, 163),
        Self::new(86, "RTX 3090", 82, 99),
        Self::new(89, "RTX 4090", 128, 99),
        Self::H100,
        Self::new(100, "B200", 148, 227),
        Self::new(120, "RTX 5090", 170, 99),
    ];

    const fn new(architecture: u32, name: &'static str, processors: u32, shared_kib: usize) -> Self {
        Self { architecture, name, processors, shared_kib }
    }

    pub fn open(self) -> Gpu {
        Gpu::offline(self.properties())
    }

    /// What CubeCL's CUDA runtime would list for the card, as far as our kernels ask.
    fn properties(self) -> DeviceProperties {
        let Self { architecture, .. } = self;
        let hardware = HardwareProperties {
            load_width: 128,
            plane_size_min: 32,
            plane_size_max: 32,
            max_bindings: cubecl::cuda::CUDA_MAX_BINDINGS,
            max_shared_memory_size: self.shared_kib << 10,
            max_cube_count: CudaRuntime::max_cube_count(),
            max_units_per_cube: 1024,
            max_cube_dim: (1024, 1024, 64),
            num_streaming_multiprocessors: Some(self.processors),
            num_tensor_cores: None,
            min_tensor_cores_dim: None,
            num_cpu_cores: None,
            max_vector_size: usize::MAX,
            cube_mma_reserved_shared_memory: 0,
        };
        let mut properties = DeviceProperties::new(
            Default::default(),
            MemoryDeviceProperties { max_page_size: 1 << 31, alignment: 512 },
            hardware,
            TimingMethod::System,
            DeviceIdentity { name: self.name.into(), fingerprint: format!("ptx_sm{architecture}") },
        );
        register_supported_types(&mut properties);
        let target = CudaArchitecture { version: architecture };
        register_wmma_features(CudaWmmaCompiler::supported_wmma_combinations(&target), &mut properties);
        register_mma_features(CudaWmmaCompiler::supported_mma_combinations(&target), &mut properties);
        let features = &mut properties.features;
        features.plane.insert(Plane::Ops);
        (features.memory_reinterpret, features.alignment, features.copy_async) =
            (true, true, architecture >= 80);
        if architecture >= 75 {
            features.matmul.ldmatrix.extend(
                [FloatKind::F16, FloatKind::BF16].map(|kind| StorageType::Scalar(ElemType::Float(kind))),
            );
        }
        if architecture >= 90 {
            features.tma.insert(Tma::Base);
            properties.register_opaque_type(OpaqueType::TensorMap);
        }
        if architecture >= 70 {
            properties.register_opaque_type(OpaqueType::Barrier(BarrierLevel::Cube));
        }
        properties
    }
}

impl FromStr for Card {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.strip_prefix("sm_").unwrap_or(text).parse();
        Self::ALL.into_iter().find(|card| number == Ok(card.architecture)).ok_or_else(|| {
            format!("choose from {}", Self::ALL.map(|card| format!("sm_{}", card.architecture)).join(", "))
        })
    }
}
