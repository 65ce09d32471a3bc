//! The driver for CUDA. CubeCL does not show its streams, so this has one of its own, and the host waits
//! whenever the work passes from one to the other.

mod graph;
mod nvrtc;

use std::sync::Arc;

use cubecl::bytes::Bytes;
use cubecl::cuda::CudaRuntime;
use cubecl::future::block_on;
use cubecl::ir::DeviceProperties;
use cubecl::prelude::*;
use cubecl::server::{Binding, ComputeServer, Handle};
use cubecl_environment::stream::StreamId;
use cudarc::driver::{CudaContext, CudaStream};

use super::compile::Kernels;
use super::launch::Launch;
use super::server::ServerOf;
use super::{Driver, Prepared};
use crate::error::{KernelError, Result};
use graph::{Node, Nodes};
use nvrtc::{Generator, Nvrtc};

pub struct Cuda {
    client: ComputeClient<CudaRuntime>,
    server: ServerOf<CudaRuntime>,
    stream: Arc<CudaStream>,
    kernels: Kernels<Nvrtc>,
}

impl Cuda {
    pub fn open(index: usize, server: ServerOf<CudaRuntime>, properties: &DeviceProperties) -> Result<Self> {
        let context = CudaContext::new(index).map_err(KernelError::device)?;
        // SAFETY: cudarc tracks only the memory that it allocates, and it allocates none here.
        unsafe { context.disable_event_tracking() };
        Ok(Self {
            client: CudaRuntime::client(&cubecl::cuda::CudaDevice::new(index)),
            server,
            stream: context.new_stream().map_err(KernelError::device)?,
            kernels: Kernels::new(Nvrtc { generator: Generator::new(properties), context }),
        })
    }

    /// A launch's scalars and lengths go by value. Before Volta they need a buffer, as tensors' shapes always do.
    fn split_info(&self, launch: &Launch) -> (Vec<u64>, Option<Handle>) {
        let info = &launch.arguments.info;
        let by_value = if self.kernels.target.generator.takes_scalars_by_value() {
            info.dynamic_metadata_offset.min(info.data.len())
        } else {
            0
        };
        let (scalars, rest) = info.data.split_at(by_value);
        (scalars.to_vec(), (!rest.is_empty()).then(|| self.client.create(Bytes::from_elems(rest.to_vec()))))
    }
}

pub fn address(server: &mut <CudaRuntime as Runtime>::Server, binding: Binding) -> Result<u64> {
    Ok(server.get_resource(binding, StreamId::current()).map_err(KernelError::device)?.resource().ptr)
}

impl Driver for Cuda {
    fn prepare(&mut self, launches: &[Launch]) -> Result<Arc<dyn Prepared>> {
        let (mut nodes, mut info_buffers) = (Vec::new(), Vec::new());
        for (launch, kernel) in launches.iter().zip(self.kernels.of(launches)?) {
            let (scalars, info) = self.split_info(launch);
            let buffers = launch.arguments.buffers.iter().cloned().chain(info.clone().map(Handle::binding));
            let addresses = self
                .server
                .submit_blocking(|server| {
                    buffers.map(|buffer| address(server, buffer)).collect::<Result<_>>()
                })
                .map_err(|panic| KernelError::device(format!("{panic:?}")))??;
            nodes.push(Node { kernel, grid: launch.grid, addresses, scalars });
            info_buffers.extend(info);
        }
        if !info_buffers.is_empty() {
            self.follow_cubecl()?;
        }
        Ok(Arc::new(Nodes::new(self.stream.clone(), nodes, info_buffers)))
    }

    fn source(&self, launch: &Launch) -> Result<String> {
        self.kernels.target.generator.readable_source(launch)
    }

    fn follow_cubecl(&self) -> Result<()> {
        block_on(self.client.sync()).map_err(KernelError::device)
    }

    fn yield_to_cubecl(&self) -> Result<()> {
        self.stream.synchronize().map_err(KernelError::device)
    }
}

/// Generates the source for a card that is not there.
pub struct Offline(Generator);

impl Offline {
    pub fn new(properties: &DeviceProperties) -> Self {
        Self(Generator::new(properties))
    }
}

struct Nothing;

impl Prepared for Nothing {
    fn run(&self, _: usize) -> Result<()> {
        Ok(())
    }
}

impl Driver for Offline {
    fn prepare(&mut self, _: &[Launch]) -> Result<Arc<dyn Prepared>> {
        Ok(Arc::new(Nothing))
    }

    fn source(&self, launch: &Launch) -> Result<String> {
        self.0.readable_source(launch)
    }

    fn follow_cubecl(&self) -> Result<()> {
        Ok(())
    }

    fn yield_to_cubecl(&self) -> Result<()> {
        Ok(())
    }
}
