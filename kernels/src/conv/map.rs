//! How feature maps lie in memory: sample by sample, row by row, and a pixel's channels together (NHWC).

use cubecl::prelude::*;

use crate::error::{Result, expect_at_least, expect_eq, expect_multiple};
use crate::{Buffer, Element, padded};

/// Channels are padded with zeros to whole vectors of 16-bit numbers.
const CHANNEL_PAD: usize = 8;
/// In quads.
const WIDEST_STRIP: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Map {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    /// Elements from one pixel to the next, and from one sample to the next.
    pub stride: usize,
    pub pitch: usize,
}

impl Map {
    pub fn new([height, width]: [usize; 2], channels: usize) -> Self {
        let stride = channels.next_multiple_of(CHANNEL_PAD);
        Self { height, width, channels, stride, pitch: height * width * stride }
    }

    /// As a batch is prepared.
    pub fn of_images([height, width]: [usize; 2]) -> Self {
        Self { height, width, channels: 1, stride: 1, pitch: padded(height * width) }
    }

    /// The output of a dense layer: one pixel, with a channel for each neuron.
    pub fn of_neurons(neurons: usize) -> Self {
        Self { height: 1, width: 1, channels: neurons, stride: padded(neurons), pitch: padded(neurons) }
    }

    /// With each sample a row of a matrix, for a dense layer to read. No kernel here writes the padding.
    pub fn as_rows(self) -> Self {
        Self { pitch: padded(self.pitch), ..self }
    }

    pub fn size(&self) -> [usize; 2] {
        [self.height, self.width]
    }

    pub fn pixels(&self) -> usize {
        self.height * self.width
    }

    pub(super) fn quads(&self) -> usize {
        self.stride / 4
    }

    /// A kernel that sums over pixels gives each cube a *strip* of this many quads of the channels.
    pub(super) fn strip_quads(&self) -> usize {
        self.quads().next_power_of_two().min(WIDEST_STRIP)
    }

    pub(super) fn strips(&self) -> usize {
        self.quads().div_ceil(self.strip_quads())
    }

    /// The 2×2 windows down and across, with or without those that an odd edge cuts.
    pub(super) fn windows(&self, only_whole: bool) -> [usize; 2] {
        self.size().map(|side| if only_whole { side / 2 } else { side.div_ceil(2) })
    }

    pub(super) fn expect(&self, buffer: &Buffer, element: Element, samples: usize) -> Result<()> {
        expect_at_least("pitch of a map", (self.pixels() * self.stride).max(1), self.pitch)?;
        expect_multiple("pitch of a map", CHANNEL_PAD, self.pitch)?;
        expect_multiple("stride of a map", CHANNEL_PAD.min(self.stride), self.stride)?;
        buffer.expect("feature map", element, samples * self.pitch)
    }

    pub(super) fn check_made_from(&self, input: Self, pools: bool) -> Result<()> {
        expect_multiple("stride of an output", CHANNEL_PAD, self.stride)?;
        expect_at_least("pixels of an output", 1, self.pixels())?;
        expect_eq("size of an output", if pools { input.windows(true) } else { input.size() }, self.size())
    }
}

#[derive(CubeType, Clone, Copy)]
pub struct Pixel {
    pub sample: usize,
    pub y: usize,
    pub x: usize,
}

#[cube]
impl Pixel {
    /// Number `index` of all samples' pixels.
    pub fn nth(index: usize, #[comptime] size: [usize; 2]) -> Pixel {
        let (pixels, width) = comptime![(size[0] * size[1], size[1])];
        Pixel { sample: index / pixels, y: index % pixels / width, x: index % width }
    }

    /// With this as a window's number down and across: one of its four corners, in reading order.
    pub fn corner(&self, corner: usize) -> Pixel {
        Pixel { sample: self.sample, y: 2 * self.y + corner / 2, x: 2 * self.x + corner % 2 }
    }

    /// The nearest pixel that is in the map.
    pub fn clamped(&self, #[comptime] map: Map) -> Pixel {
        Pixel { sample: self.sample, y: self.y.min(map.height - 1), x: self.x.min(map.width - 1) }
    }

    pub fn is_in(&self, #[comptime] map: Map) -> bool {
        self.y < map.height && self.x < map.width
    }

    /// Where its first channel lies, in runs of so many elements.
    pub fn place(&self, #[comptime] map: Map, #[comptime] run: usize) -> usize {
        self.sample * comptime![map.pitch / run] + (self.y * map.width + self.x) * comptime![map.stride / run]
    }
}
