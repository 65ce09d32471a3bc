//! Convolutions as products of the one matmul body, with bias, activation and pooling in the epilogue.
//!
//! A pixel's *patch* is its k×k neighbours, the *taps*, with all their channels. With a patch in each row
//! of a matrix, a convolution is a product:
//!
//! ```text
//!               tap 0 │ tap 1 │ … │ tap 8         filters          filters
//!     pixel 0  [ chan.│ chan. │   │ chan. ]     [ tap 0 ]        [ pixel 0 ]
//!     pixel 1  [      │       │   │       ]  ·  [   …   ]   =    [ pixel 1 ]
//!        …                                      [ tap 8 ]        [    …    ]
//!                       patches                  weights            sums
//! ```
//!
//! That matrix would hold each number nine times, so it is never made: the tile loader is told where each
//! of its vectors lies in the images. This is called an *implicit GEMM*.
//!
//! Read `map.rs`, `patches.rs` and `forward.rs` first. The layer that reads the images has one channel, too
//! few for a vector, and has direct kernels in `first_layer.rs`. Each launch serves one model.

mod backward;
mod first_layer;
mod forward;
mod gradients;
mod map;
mod patches;
mod pool;

pub use gradients::Accumulated;
pub use map::Map;
pub use pool::Pool;

use crate::activation::Activation;
use crate::error::{Result, expect_at_least, expect_at_most, expect_eq, expect_multiple};
use crate::matmul::Tiling;
use crate::{Buffer, Capabilities, Element, PAD, padded};

/// The taps along a side that `patches.rs` has bits for.
pub const LARGEST_KERNEL: usize = 7;

/// A convolution that keeps the size, its activation, and perhaps a 2×2 maximum.
///
/// It is known when its kernels are compiled, which turns their many divisions into multiplications.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub input: Map,
    /// After pooling.
    pub output: Map,
    /// Taps along a side: an odd number.
    pub kernel: usize,
    pub pools: bool,
    pub activation: Activation,
}

/// What the forward pass leaves of a layer, each laid out as its output is.
#[derive(Clone)]
pub struct Features {
    pub values: Buffer,
    /// First the activation's derivatives, unless that is ReLU, and then the delta.
    pub delta: Buffer,
    /// If the layer pools: for each quad a word, which says where in their windows the maxima were.
    pub argmaxes: Buffer,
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
        if self.pools { Map::new(self.input.size(), self.output.channels) } else { self.output }
    }

    /// The maximum that follows it, if it pools.
    pub fn pool(&self) -> Option<Pool> {
        self.pools.then(|| Pool { input: self.sums(), output: self.output, activation: self.activation })
    }

    pub fn is_first(&self) -> bool {
        self.input.stride == 1
    }

    /// For the forward pass, the backward pass and the gradients of so many samples.
    pub fn tilings(&self, capabilities: &Capabilities, element: Element, samples: usize) -> [Tiling; 3] {
        let (pixels, filters) = (samples * self.input.pixels(), self.output.stride);
        [
            Tiling::for_patches(capabilities, element, [pixels, filters], capabilities.processors),
            Tiling::for_patches(capabilities, element, [pixels, self.input.stride], capabilities.processors),
            // Slices of the batch fill the device, however few the tiles are.
            Tiling::for_patches(capabilities, element, [self.depth(), filters], 1),
        ]
    }

    fn check(&self, samples: usize) -> Result<()> {
        expect_at_least("samples", 1, samples)?;
        expect_multiple("samples", PAD, samples)?;
        expect_eq("taps along a side, modulo 2", 1, self.kernel % 2)?;
        expect_at_most("taps along a side", LARGEST_KERNEL, self.kernel)?;
        self.output.check_made_from(self.input, self.pools)
    }

    /// Only a plain tiling can take a strip of patches.
    fn check_tiling(capabilities: &Capabilities, element: Element, tiling: Tiling) -> Result<()> {
        expect_eq("TMA for patches", false, tiling.by_tma())?;
        tiling.check(capabilities, element)
    }
}

impl Features {
    fn check(&self, map: Map, samples: usize, pools: bool) -> Result<()> {
        let element = self.values.element();
        [&self.values, &self.delta].iter().try_for_each(|buffer| map.expect(buffer, element, samples))?;
        self.argmaxes.expect("argmaxes", Element::U32, if pools { samples * map.pitch / 4 } else { 0 })
    }
}
