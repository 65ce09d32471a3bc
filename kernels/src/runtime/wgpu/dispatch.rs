//! Prepared launches on wgpu. A command buffer can be submitted only once, so each replay encodes them again.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use cubecl::server::Handle;
use cubecl::wgpu::WgpuResource;
use wgpu::{BindGroup, BufferTransition, BufferUses, ComputePass, ComputePipeline};

use super::pipeline::Pipelines;
use crate::error::{KernelError, Result};
use crate::runtime::{Language, Prepared};

/// A submission should take the device no longer than this. Windows resets a GPU that is busy with one for 2 s.
const LONGEST_SUBMISSION: Duration = Duration::from_millis(100);
/// The device idles while the first submission is encoded, so none holds more dispatches than this.
const MOST_DISPATCHES: usize = 96;
/// The first replay submits so many dispatches one by one, and times them.
const TIMED_DISPATCHES: usize = 16;

pub struct Dispatch {
    pipeline: ComputePipeline,
    arguments: Arguments,
    grid: [u32; 3],
}

enum Arguments {
    Bound(BindGroup),
    /// wgpu cannot see which buffers the addresses lie in, so it must be told, or it would leave out the barriers.
    Addresses(Vec<u64>, Vec<wgpu::Buffer>),
}

impl Dispatch {
    pub fn new(
        target: &Pipelines,
        pipeline: ComputePipeline,
        resources: &[WgpuResource],
        grid: [u32; 3],
    ) -> Self {
        let arguments = if target.language == Language::Spirv {
            let address = |resource: &WgpuResource| resource.address.map_or(0, u64::from) + resource.offset;
            let mut buffers: Vec<_> = resources.iter().map(|resource| resource.buffer.clone()).collect();
            buffers.sort();
            buffers.dedup();
            Arguments::Addresses(resources.iter().map(address).collect(), buffers)
        } else {
            let entries: Vec<_> = (0..)
                .zip(resources)
                .map(|(binding, resource)| wgpu::BindGroupEntry {
                    binding,
                    resource: resource.as_wgpu_bind_resource(),
                })
                .collect();
            let layout = &pipeline.get_bind_group_layout(0);
            Arguments::Bound(target.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries: &entries,
            }))
        };
        Self { pipeline, arguments, grid }
    }

    fn encode(&self, pass: &mut ComputePass) {
        pass.set_pipeline(&self.pipeline);
        match &self.arguments {
            Arguments::Bound(group) => pass.set_bind_group(0, group, &[]),
            Arguments::Addresses(addresses, buffers) => {
                pass.set_immediates(0, bytemuck::cast_slice(addresses));
                let state = BufferUses::STORAGE_READ_WRITE;
                pass.transition_resources(
                    buffers.iter().map(|buffer| BufferTransition { buffer, state }),
                    std::iter::empty(),
                );
            }
        }
        let [x, y, z] = self.grid;
        pass.dispatch_workgroups(x, y, z);
    }
}

pub struct Dispatches {
    device: wgpu::Device,
    queue: wgpu::Queue,
    all: Vec<Dispatch>,
    /// How many go into one submission, once that has been measured.
    per_submission: OnceLock<usize>,
    _scalars: Option<Handle>,
}

impl Dispatches {
    pub fn new(
        device: wgpu::Device,
        queue: wgpu::Queue,
        all: Vec<Dispatch>,
        scalars: Option<Handle>,
    ) -> Self {
        Self { device, queue, all, per_submission: OnceLock::new(), _scalars: scalars }
    }

    fn submit(&self, dispatches: &[Dispatch], per_submission: usize) {
        for batch in dispatches.chunks(per_submission) {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            batch.iter().for_each(|dispatch| dispatch.encode(&mut pass));
            drop(pass);
            self.queue.submit([encoder.finish()]);
        }
    }
}

/// How many dispatches of this duration go into one submission.
fn per_submission(each: Duration) -> usize {
    (LONGEST_SUBMISSION.div_duration_f64(each) as usize).clamp(1, MOST_DISPATCHES)
}

impl Prepared for Dispatches {
    fn run(&self, count: usize) -> Result<()> {
        let mut rest = &self.all[..count];
        if self.per_submission.get().is_none() && count > 1 {
            let (timed, start);
            ((timed, rest), start) = (rest.split_at(count.min(TIMED_DISPATCHES)), Instant::now());
            self.submit(timed, 1);
            self.device.poll(wgpu::PollType::wait_indefinitely()).map_err(KernelError::device)?;
            self.per_submission.get_or_init(|| per_submission(start.elapsed() / timed.len() as u32));
        }
        self.submit(rest, self.per_submission.get().copied().unwrap_or(1));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_device_gets_short_submissions() {
        assert_eq!(
            [3, 20_000, 700_000].map(|micros| per_submission(Duration::from_micros(micros))),
            [96, 5, 1]
        );
    }
}
