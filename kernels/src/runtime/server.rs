//! The recorder's server. It passes everything on to CubeCL's server, except the launches that our driver takes.

use std::fmt;
use std::future::ready;
use std::sync::Arc;

use cubecl::bytes::Bytes;
use cubecl::cuda::{CudaCompiler, CudaRuntime};
use cubecl::device::{DeviceId, DeviceService, ServerUtilitiesHandle};
use cubecl::device_handle::{CallResultExt, DeviceHandle};
use cubecl::dry_run::LaunchMode;
use cubecl::future::DynFut;
use cubecl::ir::DeviceProperties;
use cubecl::prelude::*;
use cubecl::profile::ProfileDuration;
use cubecl::server::{
    Binding, ComputeServer, CopyDescriptor, KernelArguments, ProfileError, ProfilingToken,
    ServerCommunication, ServerError, ServerUtilities,
};
use cubecl::wgpu::WgpuRuntime;
use cubecl::{MemoryAllocationMode, MemoryUsage};
use cubecl_environment::stream::StreamId;
use cubecl_runtime::allocator::ContiguousMemoryLayoutPolicy;
use cubecl_runtime::kernel::KernelTask;
use cubecl_runtime::logging::ServerLogger;
use cubecl_runtime::memory_management::ManagedMemoryHandle;
use cubecl_runtime::storage::{BytesResource, BytesStorage, ManagedResource};

use super::launch::{Launch, Retargeted, Task};
use super::{Driver, Language, Recording};
use crate::error::{KernelError, Result};

pub type ServerOf<R> = DeviceHandle<<R as Runtime>::Server>;

/// CubeCL's server for the device.
#[derive(Clone)]
pub enum Backend {
    Cuda(ServerOf<CudaRuntime>),
    Wgpu(ServerOf<WgpuRuntime>),
    /// There is no device. Nothing runs, and every buffer reads as zeros.
    Offline,
}

/// What clients know of their server.
pub struct Info {
    pub language: Language,
    pub thread: DeviceId,
    /// Whether CubeCL's server runs on that thread too, so that the two take their work in one order.
    pub shares_thread: bool,
    pub backend: Backend,
}

/// What becomes of a launch.
#[derive(Default)]
pub enum Mode {
    #[default]
    Forward,
    Run,
    Record(Vec<Launch>),
}

pub struct Server {
    pub mode: Mode,
    /// A device that Burn opened has none, and forwards every launch.
    pub(super) driver: Option<Box<dyn Driver>>,
    /// Whether CubeCL may have work that the driver's next launch must wait for.
    cubecl_is_busy: bool,
    /// The driver's launches. CubeCL must not hand their memory out again before they have ended.
    in_flight: Vec<Recording>,
    /// A launch cannot return its error, so the next wait does.
    error: Option<KernelError>,
    utilities: Arc<ServerUtilities<Self>>,
}

/// Calls CubeCL's server, or gives `$offline` if there is none.
macro_rules! forward {
    ($self:ident, $server:ident => $call:expr, $offline:expr) => {{
        $self.cubecl_is_busy = true;
        match &$self.utilities.info.backend {
            Backend::Cuda(cuda) => cuda.submit_blocking(|$server| $call).unwrap_or_resume(),
            Backend::Wgpu(wgpu) => wgpu.submit_blocking(|$server| $call).unwrap_or_resume(),
            Backend::Offline => $offline,
        }
    }};
}

impl Server {
    pub(super) fn new(info: Info, properties: DeviceProperties, driver: Option<Box<dyn Driver>>) -> Self {
        let layout = ContiguousMemoryLayoutPolicy::new(properties.memory.alignment as usize);
        Self {
            mode: Mode::Forward,
            driver,
            cubecl_is_busy: true,
            in_flight: Vec::new(),
            error: None,
            utilities: Arc::new(ServerUtilities::new(properties, Arc::default(), info, layout)),
        }
    }

    pub(super) fn driver(&mut self) -> Result<&mut Box<dyn Driver>> {
        self.driver.as_mut().ok_or(KernelError::Unsupported("recording of launches"))
    }

    pub(super) fn prepare(&mut self, launches: Vec<Launch>) -> Result<Recording> {
        Ok(Recording { prepared: self.driver()?.prepare(&launches)?, launches: launches.into() })
    }

    /// Runs the first `count` launches of a recording on the driver.
    pub(super) fn run(&mut self, recording: &Recording, count: usize) -> Result<()> {
        if std::mem::take(&mut self.cubecl_is_busy) {
            self.driver()?.follow_cubecl()?;
        }
        self.in_flight.push(recording.clone());
        recording.prepared.run(count)
    }

    /// Hands the device back to CubeCL, and reports the first launch that failed.
    pub fn finish(&mut self) -> Result<()> {
        let finished = if self.in_flight.is_empty() { Ok(()) } else { self.driver()?.yield_to_cubecl() };
        self.in_flight.clear();
        // Burn reaches CubeCL's server without passing through this one.
        self.cubecl_is_busy = true;
        self.error.take().map_or(finished, Err)
    }

    fn finished(&mut self) -> std::result::Result<(), ServerError> {
        self.finish().map_err(failure)
    }

    fn take(&mut self, launch: Launch) -> Result<()> {
        if let Mode::Record(launches) = &mut self.mode {
            launches.push(launch);
            return Ok(());
        }
        let recording = self.prepare(vec![launch])?;
        self.run(&recording, 1)
    }
}

fn failure(reason: impl ToString) -> ServerError {
    ServerError::Generic { reason: reason.to_string(), backtrace: Default::default() }
}

fn unsupported<T>() -> std::result::Result<T, ServerError> {
    Err(failure("the recorder does not offer this"))
}

impl ComputeServer for Server {
    type Kernel = Task;
    type Info = Info;
    type MemoryLayoutPolicy = ContiguousMemoryLayoutPolicy;
    type Storage = BytesStorage;

    unsafe fn launch(
        &mut self,
        kernel: Task,
        count: CubeCount,
        arguments: KernelArguments,
        mode: ExecutionMode,
        stream: StreamId,
        launch_mode: LaunchMode,
    ) {
        if !matches!(self.mode, Mode::Forward) {
            let taken = match count {
                // Once a launch has failed, those after it would read what it did not write.
                _ if self.error.is_some() => return,
                CubeCount::Static(x, y, z) => self.take(Launch { kernel, mode, grid: [x, y, z], arguments }),
                CubeCount::Dynamic(_) => Err(KernelError::Unsupported("recording of a dynamic grid")),
            };
            self.error = taken.err();
            return;
        }
        // SAFETY: the caller answers for the launch, which is passed on unchanged.
        match &self.utilities.info.backend {
            Backend::Cuda(cuda) => cuda.submit(move |server| unsafe {
                let kernel = Box::new(KernelTask::<CudaCompiler, _>::new(Retargeted(kernel)));
                server.launch(kernel, count, arguments, mode, stream, launch_mode);
            }),
            Backend::Wgpu(wgpu) => wgpu.submit(move |server| unsafe {
                server.launch(kernel, count, arguments, mode, stream, launch_mode);
            }),
            Backend::Offline => {}
        }
    }

    fn flush(&mut self, stream: StreamId) -> std::result::Result<(), ServerError> {
        self.finished()?;
        forward!(self, server => server.flush(stream), Ok(()))
    }

    fn sync(&mut self, stream: StreamId) -> DynFut<std::result::Result<(), ServerError>> {
        match self.finished() {
            Ok(()) => forward!(self, server => server.sync(stream), Box::pin(ready(Ok(())))),
            Err(error) => Box::pin(ready(Err(error))),
        }
    }

    fn read(
        &mut self,
        parts: Vec<CopyDescriptor>,
        stream: StreamId,
    ) -> DynFut<std::result::Result<Vec<Bytes>, ServerError>> {
        let zeros = |part: &CopyDescriptor| {
            Bytes::from_bytes_vec(vec![0; part.shape.num_elements() * part.elem_size])
        };
        match self.finished() {
            Ok(()) => forward!(
                self,
                server => server.read(parts, stream),
                Box::pin(ready(Ok(parts.iter().map(zeros).collect())))
            ),
            Err(error) => Box::pin(ready(Err(error))),
        }
    }

    /// This does not wait for the driver's launches, so that the host can upload while they run.
    fn write(&mut self, parts: Vec<(CopyDescriptor, Bytes)>, stream: StreamId) {
        forward!(self, server => server.write(parts, stream), ());
    }

    fn initialize_memory(&mut self, memory: ManagedMemoryHandle, size: u64, stream: StreamId) {
        forward!(self, server => server.initialize_memory(memory, size, stream), ());
    }

    fn memory_cleanup(&mut self, stream: StreamId) {
        forward!(self, server => server.memory_cleanup(stream), ());
    }

    fn allocation_mode(&mut self, mode: MemoryAllocationMode, stream: StreamId) {
        forward!(self, server => server.allocation_mode(mode, stream), ());
    }

    fn memory_usage(&mut self, stream: StreamId) -> std::result::Result<MemoryUsage, ServerError> {
        forward!(self, server => server.memory_usage(stream), unsupported())
    }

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
    ) -> std::result::Result<ManagedResource<BytesResource>, ServerError> {
        unsupported()
    }

    fn start_profile(&mut self, stream: StreamId) -> std::result::Result<ProfilingToken, ServerError> {
        forward!(self, server => server.start_profile(stream), unsupported())
    }

    fn end_profile(
        &mut self,
        stream: StreamId,
        token: ProfilingToken,
    ) -> std::result::Result<ProfileDuration, ProfileError> {
        forward!(self, server => server.end_profile(stream, token), Err(ProfileError::NotRegistered {
            backtrace: Default::default()
        }))
    }
}

impl DeviceService for Server {
    fn init(_: DeviceId) -> Self {
        unreachable!("a recorder is only loaded after `open.rs` has inserted it")
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.utilities.clone()
    }
}

impl ServerCommunication for Server {
    const SERVER_COMM_ENABLED: bool = false;
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.utilities.info.fmt(f)
    }
}

impl fmt::Debug for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a recorder for {}", self.language.name())
    }
}
