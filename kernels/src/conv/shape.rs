//! The shape of a convolution, and where its parameters lie.

use super::batch::Batch;
use super::map::Map;
use crate::activation::Activation;
use crate::error::{Result, expect_at_least, expect_at_most, expect_eq};
use crate::matmul::Tiling;
use crate::{Buffer, Capabilities, Element, padded};

/// The taps along a side that `patches.rs` has bits for.
pub const LARGEST_KERNEL: usize = 7;

/// A convolution, its activation, and perhaps a 2×2 maximum.
///
/// It is known when its kernels are compiled, which turns their many divisions into multiplications.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub input: Map,
    /// After pooling.
    pub output: Map,
    /// Taps along a side.
    pub kernel: usize,
    /// The zeros that are added on each side of the input.
    pub padding: usize,
    /// Without one, the bias has its place all the same, and stays zero.
    pub has_bias: bool,
    pub pools: bool,
    pub activation: Activation,
}

impl Convolution {
    /// The rows of its weights, which are \[tap, input channel, filter\]. Rows of zeros follow, and then the bias.
    pub fn depth(&self) -> usize {
        self.kernel * self.kernel * self.input.stride
    }

    pub fn bias_start(&self) -> usize {
        padded(self.depth()) * self.output.stride
    }

    /// Rounded up, so that the next layer's 16-bit copy is aligned for binding.
    pub fn parameters(&self) -> usize {
        (self.bias_start() + self.output.stride).next_multiple_of(128)
    }

    /// The output before it is pooled.
    pub fn sums(&self) -> Map {
        if self.pools { Map::new(self.size_of_sums(), self.output.channels) } else { self.output }
    }

    /// Whether it reads the images, whose one channel is not padded.
    pub fn is_first(&self) -> bool {
        self.input.stride == 1
    }

    /// For the forward pass, the backward pass and the gradients of so many samples.
    pub fn tilings(&self, capabilities: &Capabilities, element: Element, samples: usize) -> [Tiling; 3] {
        let tiling = |shape, at_once| Tiling::for_patches(capabilities, element, shape, at_once);
        [
            tiling([samples * self.sums().pixels(), self.output.stride], capabilities.processors),
            tiling([samples * self.input.pixels(), self.input.stride], capabilities.processors),
            // Slices of the batch fill the device, however few the tiles are.
            tiling([self.depth(), self.output.stride], 1),
        ]
    }

    fn size_of_sums(&self) -> [usize; 2] {
        self.input.size().map(|side| (side + 2 * self.padding + 1).saturating_sub(self.kernel))
    }

    pub(super) fn check(&self) -> Result<()> {
        expect_at_least("taps along a side", self.padding + 1, self.kernel)?;
        expect_at_most("taps along a side", LARGEST_KERNEL, self.kernel)?;
        self.output.check_made_from(Map::new(self.size_of_sums(), self.output.channels), self.pools)
    }

    pub(super) fn check_input(&self, batch: Batch, input: &Buffer, element: Element) -> Result<()> {
        let count = if self.is_first() { batch.group.batches } else { batch.group.models };
        self.input.expect(input, element, count * batch.samples)
    }

    /// Only a plain tiling can take a strip of patches.
    pub(super) fn check_tiling(capabilities: &Capabilities, element: Element, tiling: Tiling) -> Result<()> {
        expect_eq("TMA for patches", false, tiling.by_tma())?;
        tiling.check(capabilities, element)
    }
}
