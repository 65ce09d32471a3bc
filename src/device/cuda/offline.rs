//! A CubeCL runtime with no driver behind it. It keeps the kernels that are launched, to generate
//! their CUDA C++ for a chosen card, and runs nothing: every buffer reads as zeros.

use std::collections::HashSet;
use std::fmt;
use std::future::ready;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

use cubecl::bytes::Bytes;
use cubecl::cuda::{CudaCompiler, CudaDevice, CudaRuntime};
use cubecl::device::{DeviceId, DeviceService, ServerUtilitiesHandle};
use cubecl::dry_run::LaunchMode;
use cubecl::features::{Plane, Tma};
use cubecl::future::DynFut;
use cubecl::ir::{
    BarrierLevel, DeviceIdentity, DeviceProperties, ElemType, FloatKind, HardwareProperties,
    MemoryDeviceProperties, OpaqueType, StorageType, TargetProperties,
};
use cubecl::prelude::{ComputeClient, CubeCount, ExecutionMode, KernelId, Runtime};
use cubecl::profile::{ProfileDuration, TimingMethod};
use cubecl::server::{
    Binding, ComputeServer, CopyDescriptor, KernelArguments, ProfileError, ProfilingToken,
    ServerCommunication, ServerError, ServerUtilities,
};
use cubecl::zspace::{Shape, Strides};
use cubecl::{CubeTask, MemoryAllocationMode, MemoryUsage};
use cubecl_cpp::cuda::arch::CudaArchitecture;
use cubecl_cpp::cuda::mma::CudaWmmaCompiler;
use cubecl_cpp::shared::{
    CompilationOptions, CppSupportedFeatures, register_mma_features, register_wmma_features,
};
use cubecl_cpp::{DialectWmmaCompiler, formatter, register_supported_types};
use cubecl_environment::stream::StreamId;
use cubecl_runtime::allocator::ContiguousMemoryLayoutPolicy;
use cubecl_runtime::kernel::CompiledKernel;
use cubecl_runtime::logging::ServerLogger;
use cubecl_runtime::memory_management::ManagedMemoryHandle;
use cubecl_runtime::storage::{BytesResource, BytesStorage, ManagedResource};
use mnist_gpu_kernels::Gpu;

use crate::Error;
use crate::device::Generated;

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

    /// A card of any architecture. One that is not listed is assumed to be as large as an RTX 4090.
    pub(super) fn of(architecture: u32) -> Self {
        let listed = Self::ALL.into_iter().find(|card| card.architecture == architecture);
        listed.unwrap_or(Self::new(architecture, "", 128, 99))
    }

    pub fn open(self) -> Gpu<Offline> {
        let mut gpu = Gpu::new(Offline::client(&CudaDevice::new(self.architecture as usize)));
        gpu.capabilities.graphs = false;
        gpu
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

    fn options(self) -> CompilationOptions {
        let supports_features = CppSupportedFeatures {
            fast_math: true,
            grid_constants: self.architecture >= 70,
            fast_tanh: self.architecture >= 75,
            clusters: self.architecture >= 90,
            elect_sync: self.architecture >= 90,
        };
        CompilationOptions { supports_features, ..Default::default() }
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

#[derive(Clone, Debug)]
pub struct Offline;

impl Offline {
    /// The kernels that were launched for the first time since the last call, in order.
    pub(super) fn take_launched(gpu: &Gpu<Self>) -> crate::Result<Vec<Launched>> {
        gpu.sync()?;
        Ok(std::mem::take(&mut gpu.client.info().lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// The source of the newly launched kernels, formatted for people to read.
    pub fn generated(gpu: &Gpu<Self>, card: Card) -> crate::Result<Vec<Generated>> {
        let generated = |launched: Launched| {
            let source = launched.generate(card)?.source;
            Ok(Generated {
                name: launched.kernel.name().into(),
                source: formatter::format_cpp(&source).unwrap_or(source),
            })
        };
        Self::take_launched(gpu)?.into_iter().map(generated).collect()
    }
}

pub struct Launched {
    pub(super) kernel: Box<dyn CubeTask<CudaCompiler>>,
    pub(super) mode: ExecutionMode,
}

impl Launched {
    pub(super) fn generate(&self, card: Card) -> crate::Result<CompiledKernel<CudaCompiler>> {
        let Self { kernel, mode } = self;
        kernel
            .compile(
                kernel.define(),
                &mut CudaCompiler::default(),
                &card.options(),
                *mode,
                kernel.address_type(),
            )
            .map_err(Error::new)
    }
}

impl fmt::Debug for Launched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kernel.name())
    }
}

impl Runtime for Offline {
    type Compiler = CudaCompiler;
    type Server = Generator;
    type Device = CudaDevice;

    fn client(device: &CudaDevice) -> ComputeClient<Self> {
        ComputeClient::load(device)
    }

    fn name(_: &ComputeClient<Self>) -> &'static str {
        "cuda"
    }

    fn require_array_lengths() -> bool {
        CudaRuntime::require_array_lengths()
    }

    fn max_cube_count() -> (u32, u32, u32) {
        CudaRuntime::max_cube_count()
    }

    fn can_read_tensor(shape: &Shape, strides: &Strides) -> bool {
        CudaRuntime::can_read_tensor(shape, strides)
    }

    fn target_properties() -> TargetProperties {
        CudaRuntime::target_properties()
    }

    fn enumerate_devices(_: u16, _: &Mutex<Vec<Launched>>) -> Vec<DeviceId> {
        Vec::new()
    }
}

#[derive(Debug)]
pub struct Generator {
    seen: HashSet<KernelId>,
    utilities: Arc<ServerUtilities<Self>>,
}

impl DeviceService for Generator {
    fn init(id: DeviceId) -> Self {
        let (card, layout) = (Card::of(id.index_id.into()), ContiguousMemoryLayoutPolicy::new(512));
        let utilities = ServerUtilities::new(card.properties(), Arc::default(), Mutex::default(), layout);
        Self { seen: HashSet::new(), utilities: Arc::new(utilities) }
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.utilities.clone()
    }
}

impl ServerCommunication for Generator {
    const SERVER_COMM_ENABLED: bool = false;
}

fn unsupported<T>() -> Result<T, ServerError> {
    Err(ServerError::Generic { reason: "there is no device".into(), backtrace: Default::default() })
}

impl ComputeServer for Generator {
    type Kernel = Box<dyn CubeTask<CudaCompiler>>;
    type Info = Mutex<Vec<Launched>>;
    type MemoryLayoutPolicy = ContiguousMemoryLayoutPolicy;
    type Storage = BytesStorage;

    unsafe fn launch(
        &mut self,
        kernel: Self::Kernel,
        _: CubeCount,
        _: KernelArguments,
        mode: ExecutionMode,
        _: StreamId,
        _: LaunchMode,
    ) {
        if self.seen.insert(kernel.id()) {
            self.utilities
                .info
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(Launched { kernel, mode });
        }
    }

    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn sync(&mut self, stream: StreamId) -> DynFut<Result<(), ServerError>> {
        Box::pin(ready(self.flush(stream)))
    }

    fn read(&mut self, parts: Vec<CopyDescriptor>, _: StreamId) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        let zeros = |part: &CopyDescriptor| {
            Bytes::from_bytes_vec(vec![0; part.shape.num_elements() * part.elem_size])
        };
        Box::pin(ready(Ok(parts.iter().map(zeros).collect())))
    }

    fn write(&mut self, _: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {}

    fn initialize_memory(&mut self, _: ManagedMemoryHandle, _: u64, _: StreamId) {}

    fn memory_cleanup(&mut self, _: StreamId) {}

    fn allocation_mode(&mut self, _: MemoryAllocationMode, _: StreamId) {}

    fn logger(&self) -> Arc<ServerLogger> {
        self.utilities.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities<Self>> {
        self.utilities.clone()
    }

    fn get_resource(
        &mut self,
        _: Binding,
        _: StreamId,
    ) -> Result<ManagedResource<BytesResource>, ServerError> {
        unsupported()
    }

    fn memory_usage(&mut self, _: StreamId) -> Result<MemoryUsage, ServerError> {
        unsupported()
    }

    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        unsupported()
    }

    fn end_profile(&mut self, _: StreamId, _: ProfilingToken) -> Result<ProfileDuration, ProfileError> {
        unsupported().map_err(|error| Box::new(error).into())
    }
}
