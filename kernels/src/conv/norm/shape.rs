//! The shape of a batch norm, and its buffers.

use cubecl::prelude::*;

use crate::activation::Activation;
use crate::conv::batch::Batch;
use crate::conv::features::Features;
use crate::conv::map::Map;
use crate::error::{Result, expect_eq};
use crate::{Buffer, Element, Gpu, Quad};

pub(super) const UNITS: usize = 256;
/// So many cubes keep enough loads in flight.
const CUBES_A_PROCESSOR: usize = 4;

/// A batch norm, its activation, and perhaps a 2×2 maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchNorm {
    pub input: Map,
    /// After pooling.
    pub output: Map,
    pub pools: bool,
    pub activation: Activation,
}

#[derive(Clone)]
pub struct NormBuffers {
    pub input: Features,
    pub output: Features,
    /// γ for each channel, and from [`Map::stride`] on β.
    pub parameters: Buffer,
    /// The running means and variances, laid out in the same way.
    pub running: Buffer,
    /// What the kernels pass to each other: [`BatchNorm::scratch_len`] numbers.
    pub scratch: Buffer,
}

/// The rows of a model's scratch, each with a number for each channel. Two rows for each slice follow them.
pub(super) const MEAN: usize = 0;
pub(super) const INVERSE_DEVIATION: usize = 1;
pub(super) const MEAN_DELTA: usize = 2;
pub(super) const MEAN_PRODUCT: usize = 3;
pub(super) const SLICE_SUMS: usize = 4;

#[derive(CubeLaunch, CubeType)]
pub(super) struct Scratch {
    quads: Box<[Quad<f32>]>,
    pub slices: usize,
    #[cube(comptime)]
    row_quads: usize,
}

#[cube]
impl Scratch {
    fn index(&self, model: usize, row: usize, quad: usize) -> usize {
        (model * (SLICE_SUMS + 2 * self.slices) + row) * comptime![self.row_quads] + quad
    }

    pub fn get(&self, model: usize, row: usize, quad: usize) -> Quad<f32> {
        self.quads[self.index(model, row, quad)]
    }

    pub fn set(&mut self, model: usize, row: usize, quad: usize, value: Quad<f32>) {
        let at = self.index(model, row, quad);
        self.quads[at] = value;
    }
}

impl BatchNorm {
    pub const EPSILON: f32 = 1e-5;
    /// The share of each batch in the running statistics.
    pub const MOMENTUM: f32 = 0.1;

    /// The length of its parameters, and of its running statistics, rounded up as a convolution's is.
    pub fn parameters(&self) -> usize {
        (2 * self.input.stride).next_multiple_of(128)
    }

    /// It is enough for smaller batches too.
    pub fn scratch_len(&self, gpu: &Gpu, batch: Batch) -> usize {
        batch.group.models * (SLICE_SUMS + 2 * self.slices(gpu, batch)) * self.input.stride
    }

    pub(super) fn windows(&self) -> usize {
        self.input.windows(false).iter().product()
    }

    /// Enough slices to fill the device, as long as each unit has a window.
    pub(super) fn slices(&self, gpu: &Gpu, batch: Batch) -> usize {
        let most = batch.samples * self.windows() * self.input.strip_quads() / UNITS;
        let cubes = CUBES_A_PROCESSOR * gpu.capabilities.processors;
        (cubes / (batch.tuned_models * self.input.strips())).min(most).max(1)
    }

    pub(super) fn scratch(
        &self,
        gpu: &Gpu,
        batch: Batch,
        buffers: &NormBuffers,
    ) -> ScratchLaunch<crate::Recorder> {
        ScratchLaunch::new(buffers.scratch.arg(), self.slices(gpu, batch), self.input.quads())
    }

    pub(super) fn check(
        &self,
        gpu: &Gpu,
        batch: Batch,
        buffers: &NormBuffers,
        labels: Option<&Buffer>,
    ) -> Result<()> {
        let NormBuffers { input, output, parameters, running, scratch } = buffers;
        batch.arg()?;
        expect_eq("stride of a norm's output", self.input.stride, self.output.stride)?;
        expect_eq("type of a norm's output", input.values.element(), output.values.element())?;
        self.output.check_made_from(self.input, self.pools)?;
        input.check(self.input, batch.all_samples(), false)?;
        output.check(self.output, batch.all_samples(), self.pools)?;
        batch.expect_parameters(parameters, Element::F32, 2 * self.input.stride)?;
        batch.expect_parameters(running, Element::F32, 2 * self.input.stride)?;
        scratch.expect("scratch of a norm", Element::F32, self.scratch_len(gpu, batch))?;
        labels
            .iter()
            .try_for_each(|labels| labels.expect("labels", Element::U32, batch.group.batches * batch.samples))
    }
}
