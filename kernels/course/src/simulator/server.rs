//! What CubeCL asks of a runtime. Buffers lie in the host's memory, and a launch goes to the interpreter.

use std::collections::HashMap;
use std::future::ready;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use cubecl::bytes::Bytes;
use cubecl::cuda::{CudaCompiler, CudaRuntime};
use cubecl::device::{Device, DeviceId, DeviceService, ServerUtilitiesHandle};
use cubecl::dry_run::LaunchMode;
use cubecl::future::DynFut;
use cubecl::ir::{
    DeviceIdentity, DeviceProperties, HardwareProperties, MemoryDeviceProperties, TargetProperties,
};
use cubecl::prelude::{ComputeClient, CubeCount, ExecutionMode, Runtime};
use cubecl::profile::{ProfileDuration, TimingMethod};
use cubecl::server::{
    Binding, ComputeServer, CopyDescriptor, KernelArguments, ProfileError, ProfilingToken,
    ServerCommunication, ServerError, ServerUtilities,
};
use cubecl::zspace::{Shape, Strides};
use cubecl::{CubeTask, MemoryAllocationMode, MemoryUsage};
use cubecl_environment::stream::StreamId;
use cubecl_runtime::allocator::ContiguousMemoryLayoutPolicy;
use cubecl_runtime::logging::ServerLogger;
use cubecl_runtime::memory_management::{
    ManagedMemoryHandle, MemoryConfiguration, MemoryManagement, MemoryManagementOptions,
};
use cubecl_runtime::storage::{BytesResource, BytesStorage, ManagedResource};

use super::{Fault, PLANE, Simulator, Trace, interpreter};

const MEMORY: MemoryDeviceProperties = MemoryDeviceProperties { max_page_size: 64 << 20, alignment: 32 };

type Traces = Mutex<HashMap<StreamId, Trace>>;

#[derive(Debug)]
pub struct Server {
    memory: MemoryManagement<BytesStorage>,
    utilities: Arc<ServerUtilities<Self>>,
}

impl Server {
    fn bytes(&mut self, binding: &Binding) -> &mut [u8] {
        let resource =
            self.memory.get_resource(binding.memory.clone(), binding.offset_start, binding.offset_end);
        &mut resource.expect("the buffer was allocated here").write()[..binding.size_in_used() as usize]
    }
}

impl Device for Simulator {
    fn from_id(_: DeviceId) -> Self {
        Self
    }

    /// No real device has this type, so the simulator gets a thread of its own.
    fn to_id(&self) -> DeviceId {
        DeviceId { type_id: u16::MAX, index_id: 0 }
    }
}

impl Runtime for Simulator {
    /// Nothing is compiled, but a runtime must name a compiler.
    type Compiler = CudaCompiler;
    type Server = Server;
    type Device = Self;

    fn client(device: &Self) -> ComputeClient<Self> {
        ComputeClient::load(device)
    }

    fn name(_: &ComputeClient<Self>) -> &'static str {
        "simulator"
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

    fn enumerate_devices(_: u16, _: &Traces) -> Vec<DeviceId> {
        vec![Self.to_id()]
    }
}

impl DeviceService for Server {
    fn init(_: DeviceId) -> Self {
        let hardware = HardwareProperties {
            load_width: 128,
            plane_size_min: PLANE as u32,
            plane_size_max: PLANE as u32,
            max_bindings: 32,
            max_shared_memory_size: 48 << 10,
            max_cube_count: Simulator::max_cube_count(),
            max_units_per_cube: 1024,
            max_cube_dim: (1024, 1024, 64),
            num_streaming_multiprocessors: None,
            num_tensor_cores: None,
            min_tensor_cores_dim: None,
            num_cpu_cores: None,
            max_vector_size: 4,
            cube_mma_reserved_shared_memory: 0,
        };
        let identity = DeviceIdentity { name: "simulator".into(), fingerprint: "simulator".into() };
        let properties =
            DeviceProperties::new(Default::default(), MEMORY, hardware, TimingMethod::System, identity);
        let layout = ContiguousMemoryLayoutPolicy::new(MEMORY.alignment as usize);
        let (configuration, options) =
            (MemoryConfiguration::ExclusivePages, MemoryManagementOptions::new("simulator"));
        Self {
            memory: MemoryManagement::from_configuration(
                BytesStorage::default(),
                &MEMORY,
                configuration,
                Arc::default(),
                options,
            ),
            utilities: Arc::new(ServerUtilities::new(properties, Arc::default(), Traces::default(), layout)),
        }
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.utilities.clone()
    }
}

impl ServerCommunication for Server {
    const SERVER_COMM_ENABLED: bool = false;
}

fn unsupported<T>() -> Result<T, ServerError> {
    Err(ServerError::Generic { reason: "the simulator cannot do that".into(), backtrace: Default::default() })
}

impl ComputeServer for Server {
    type Kernel = Box<dyn CubeTask<CudaCompiler>>;
    type Info = Traces;
    type MemoryLayoutPolicy = ContiguousMemoryLayoutPolicy;
    type Storage = BytesStorage;

    unsafe fn launch(
        &mut self,
        kernel: Self::Kernel,
        grid: CubeCount,
        arguments: KernelArguments,
        _: ExecutionMode,
        stream: StreamId,
        _: LaunchMode,
    ) {
        let CubeCount::Static(x, y, z) = grid else { return };
        let buffers = arguments
            .buffers
            .iter()
            .map(|binding| bytemuck::pod_collect_to_vec(self.bytes(binding)))
            .collect();
        let scalars = bytemuck::cast_slice(&arguments.info.data);
        let (buffers, trace) = match catch_unwind(AssertUnwindSafe(|| kernel.define())) {
            Ok(definition) => interpreter::run(&definition, [x, y, z], scalars, buffers),
            Err(_) => (buffers, Trace { fault: Some(Fault::Rejected), ..Trace::default() }),
        };
        for (binding, words) in arguments.buffers.iter().zip(buffers) {
            self.bytes(binding).copy_from_slice(bytemuck::cast_slice(&words));
        }
        let mut traces = self.utilities.info.lock().unwrap_or_else(PoisonError::into_inner);
        let all = traces.entry(stream).or_default();
        all.fault = all.fault.take().or(trace.fault);
        all.counts.merge(&trace.counts);
    }

    fn initialize_memory(&mut self, handle: ManagedMemoryHandle, size: u64, _: StreamId) {
        let reserved = self.memory.reserve(size).and_then(|reserved| self.memory.bind(reserved, handle, 0));
        reserved.expect("the exercises' buffers are small");
    }

    fn write(&mut self, parts: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {
        for (part, bytes) in parts {
            self.bytes(&part.handle)[..bytes.len()].copy_from_slice(&bytes);
        }
    }

    fn read(&mut self, parts: Vec<CopyDescriptor>, _: StreamId) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        let copies = parts.iter().map(|part| Bytes::from_bytes_vec(self.bytes(&part.handle).to_vec()));
        Box::pin(ready(Ok(copies.collect())))
    }

    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn sync(&mut self, _: StreamId) -> DynFut<Result<(), ServerError>> {
        Box::pin(ready(Ok(())))
    }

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
