//! The memory to which the slices of a batch add their gradients.

use cubecl::prelude::*;

use super::batch::Batch;
use crate::error::{KernelError, Result, expect_at_least, expect_multiple};
use crate::matmul::epilogue::accumulate::{AtomicAddLaunch, EitherAdd, EitherAddLaunch, PlainAddLaunch};
use crate::matmul::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::{Buffer, Element, Gpu, Quad, Recorder};

/// So many cubes hide each other's waits.
const CUBES_A_PROCESSOR: usize = 3;
/// In pixels. A thinner slice would spend more time adding up than multiplying.
const THINNEST_SLICE: usize = 256;

/// Each copy of the gradients holds those of model 0, then those of model 1, and so on.
#[derive(Clone, Copy)]
pub struct Accumulated<'a> {
    pub gradients: &'a Buffer,
    /// Where the layer's gradients lie among a model's.
    pub start: usize,
    /// So many copies, one for each slice; or `None` for one that all add to atomically.
    pub copies: Option<usize>,
}

/// Where the slices' gradients go, as a kernel sees it.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Sliced {
    pub sink: EitherAdd,
    start: usize,
    pitch: usize,
    copy_stride: usize,
    pub slices: usize,
}

#[cube]
impl Sliced {
    pub fn start_of(&self, model: usize, slice: usize) -> usize {
        self.start + model * self.pitch + slice * self.copy_stride
    }

    /// Adds a quad at an element of a slice's gradients.
    pub fn add(&mut self, model: usize, slice: usize, at: usize, sum: Quad<f32>) {
        let mut sums = Array::new(1usize);
        sums[0] = sum;
        let place = Quads::single((self.start_of(model, slice) + at) / 4, model);
        self.sink.finish(&place, &sums, 1usize);
    }
}

impl Accumulated<'_> {
    /// The elements from one model's gradients to the next's, which must hold a layer of so many `parameters`.
    pub(super) fn pitch(&self, batch: Batch, parameters: usize) -> Result<usize> {
        let shares = self.copies.unwrap_or(1) * batch.group.models;
        expect_at_least("copies of the gradients", 1, shares)?;
        self.gradients.expect("gradients", Element::F32, shares * (self.start + parameters))?;
        let pitch = self.gradients.len() / shares;
        [self.start, pitch].iter().try_for_each(|&place| expect_multiple("place of gradients", 4, place))?;
        Ok(pitch)
    }

    /// How many slices of `pixels` a sample fill the device, if each takes so many cubes.
    pub(super) fn slices(&self, gpu: &Gpu, batch: Batch, pixels: usize, cubes: usize) -> usize {
        let most = (batch.samples * pixels / THINNEST_SLICE).min(self.copies.unwrap_or(usize::MAX));
        (CUBES_A_PROCESSOR * gpu.capabilities.processors / (cubes * batch.tuned_models)).min(most).max(1)
    }

    pub(super) fn arg(
        &self,
        gpu: &Gpu,
        batch: Batch,
        parameters: usize,
        slices: usize,
    ) -> Result<SlicedLaunch<Recorder>> {
        let (Self { gradients, start, copies }, pitch) = (*self, self.pitch(batch, parameters)?);
        if copies.is_none() && !gpu.capabilities.float_atomics {
            return Err(KernelError::Unsupported("float atomics"));
        }
        let atomic =
            copies.is_none().then(|| AtomicAddLaunch::new(gradients.arg(), gpu.capabilities.vector_atomics));
        let plain = copies.is_some().then(|| PlainAddLaunch::new(gradients.arg()));
        let sink = EitherAddLaunch::new(atomic.into_iter().collect(), plain.into_iter().collect());
        Ok(SlicedLaunch::new(sink, start, pitch, copies.map_or(0, |_| batch.group.models * pitch), slices))
    }
}
