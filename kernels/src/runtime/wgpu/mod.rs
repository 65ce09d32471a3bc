//! The driver for wgpu. It submits to the queue that CubeCL uses, so the two stay in order without waiting.
//!
//! CubeCL writes a buffer of scalars for each dispatch, and in WGSL makes a bind group too. That takes
//! four times as long as the dispatch. Here both are made once.

mod dispatch;
mod pipeline;

use std::sync::Arc;

use cubecl::device::Device;
use cubecl::device_handle::{CallResultExt, DeviceHandle};
use cubecl::ir::DeviceProperties;
use cubecl::prelude::*;
use cubecl::server::{Binding, ComputeServer, Handle};
use cubecl::wgpu::{WgpuDevice, WgpuResource, WgpuRuntime, WgpuSetup};
use cubecl_environment::stream::StreamId;
use wgpu::BufferUsages;

use super::compile::Kernels;
use super::launch::{Launch, print};
use super::server::ServerOf;
use super::{Driver, Language, Prepared};
use crate::error::{KernelError, Result};
use dispatch::{Dispatch, Dispatches};
use pipeline::Pipelines;

/// Each launch's scalars begin at a multiple of this many bytes, since they are bound on their own.
const SCALARS_ALIGNMENT: usize = 256;

pub struct Wgpu {
    client: ComputeClient<WgpuRuntime>,
    server: ServerOf<WgpuRuntime>,
    queue: wgpu::Queue,
    kernels: Kernels<Pipelines>,
}

impl Wgpu {
    pub fn open(device: &WgpuDevice, setup: WgpuSetup, properties: &DeviceProperties) -> Self {
        let server: ServerOf<WgpuRuntime> = DeviceHandle::new(device.to_id());
        let options = server.submit_blocking(|server| server.compilation_options).unwrap_or_resume();
        let pipelines = Pipelines::new(setup.device, setup.backend, options, properties.clone());
        Self {
            client: <WgpuRuntime>::client(device),
            server,
            queue: setup.queue,
            kernels: Kernels::new(pipelines),
        }
    }

    pub fn language(&self) -> Language {
        self.kernels.target.language
    }

    fn resources(&self, buffers: &[Binding]) -> Result<Vec<WgpuResource>> {
        let all = self.server.submit_blocking(|server| {
            let resource = |buffer: &Binding| {
                let found = server.get_resource(buffer.clone(), StreamId::current());
                found
                    .map(|found| part(found.resource(), 0, found.resource().size))
                    .map_err(KernelError::device)
            };
            buffers.iter().map(resource).collect()
        });
        all.map_err(|panic| KernelError::device(format!("{panic:?}")))?
    }

    /// Uploads the scalars of all launches. SPIR-V reaches them by an address, which only CubeCL's memory has.
    /// The other languages bind them read-only, so they cannot share a buffer with what the kernel writes.
    fn upload_scalars(&self, bytes: &[u8]) -> Result<(WgpuResource, Option<Handle>)> {
        let size = bytes.len() as u64;
        let (resource, handle) = if self.language() == Language::Spirv {
            let handle = self.client.empty(bytes.len());
            let resource = self.resources(&[handle.clone().binding()])?.remove(0);
            // Work that CubeCL has not yet submitted may still read what this memory held.
            self.follow_cubecl()?;
            (resource, Some(handle))
        } else {
            let usage = BufferUsages::STORAGE | BufferUsages::COPY_DST;
            let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
            (WgpuResource::new(self.kernels.target.device.create_buffer(&descriptor), None, 0, size), None)
        };
        self.queue.write_buffer(&resource.buffer, resource.offset, bytes);
        Ok((resource, handle))
    }
}

fn part(whole: &WgpuResource, start: u64, size: u64) -> WgpuResource {
    WgpuResource::new(whole.buffer.clone(), whole.address, whole.offset + start, size)
}

impl Driver for Wgpu {
    fn prepare(&mut self, launches: &[Launch]) -> Result<Arc<dyn Prepared>> {
        let pipelines = self.kernels.of(launches)?;
        let (mut bytes, mut starts) = (Vec::new(), Vec::new());
        for launch in launches {
            starts.push(bytes.len());
            bytes.extend_from_slice(bytemuck::cast_slice(&launch.arguments.info.data));
            bytes.resize(bytes.len().next_multiple_of(SCALARS_ALIGNMENT), 0);
        }
        bytes.resize(bytes.len().max(SCALARS_ALIGNMENT), 0);
        let (scalars, memory) = self.upload_scalars(&bytes)?;
        let mut dispatches = Vec::new();
        for ((launch, pipeline), start) in launches.iter().zip(pipelines).zip(starts) {
            let mut resources = self.resources(&launch.arguments.buffers)?;
            let size = size_of_val(&launch.arguments.info.data[..]) as u64;
            resources.extend((size > 0).then(|| part(&scalars, start as u64, size)));
            dispatches.push(Dispatch::new(&self.kernels.target, pipeline, &resources, launch.grid));
        }
        Ok(Arc::new(Dispatches::new(
            self.kernels.target.device.clone(),
            self.queue.clone(),
            dispatches,
            memory,
        )))
    }

    fn source(&self, launch: &Launch) -> Result<String> {
        Ok(print(&self.kernels.target.generate(launch)?))
    }

    fn follow_cubecl(&self) -> Result<()> {
        self.client.flush().map_err(KernelError::device)
    }

    fn yield_to_cubecl(&self) -> Result<()> {
        Ok(())
    }
}
