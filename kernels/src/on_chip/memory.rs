//! What lies where in a cube's shared memory. Places count in bytes.

use cubecl::prelude::*;

use super::briefing;
use super::fragments::Unit;
use super::shape::{BLOCK_BYTES, CHUNK, FIRST_LAYER_PLANES, PLANES, ROW_BYTES, Shape, UNITS};
use crate::{Quad, ptx};

/// A row of ones in bf16, whose product with deltas sums them over the samples.
pub(super) const ONES: usize = 0;
const TWO_ONES: u32 = 0x3f80_3f80;
/// Each plane has an mbarrier for each of its three exchanges, and one more. The first planes' last ones serve the
/// buffers of images.
const MBARRIERS: usize = ONES + ROW_BYTES;
const MBARRIERS_A_PLANE: usize = 4;
/// For each plane that has biases, a row of them in f32.
pub(super) const BIASES: usize = MBARRIERS + PLANES * MBARRIERS_A_PLANE * ptx::MBARRIER_BYTES as usize;
pub(super) const BIASES_BYTES: usize = 2 * ROW_BYTES;
/// The briefings of even turns and of odd ones.
const BRIEFINGS: usize = BIASES + PLANES * BIASES_BYTES;
/// After a second hidden layer, the classifier's weights for the cube's neurons. They are one tile.
pub(super) const CLASSIFIER: usize = (BRIEFINGS + 2 * briefing::BYTES).next_multiple_of(BLOCK_BYTES);
/// The second layer's weights for the cube's neurons: two blocks for each quad of its plane.
pub(super) const SECOND_LAYER: usize = CLASSIFIER + 2 * BLOCK_BYTES;
/// A plane's logits in f32.
pub(super) const LOGITS_BYTES: usize = 4 * BLOCK_BYTES;

impl Shape {
    /// The logits of the planes whose outcomes this cube records.
    pub(super) fn logits(self) -> usize {
        SECOND_LAYER + 2 * self.second_tiles() * self.blocks * BLOCK_BYTES
    }

    pub(super) fn mailboxes(self) -> usize {
        self.logits() + PLANES.div_ceil(self.cubes) * LOGITS_BYTES
    }

    /// A plane's mailbox has two parts, which take the things that it is sent in turn. These are their sizes.
    pub(super) fn mailbox_parts(self) -> [usize; 2] {
        let sums = FIRST_LAYER_PLANES * self.blocks * BLOCK_BYTES;
        let logits = (self.cubes * self.classes * ROW_BYTES).next_multiple_of(BLOCK_BYTES);
        let second = 2 * self.second_tiles() * BLOCK_BYTES;
        if self.has_second_hidden { [sums.max(logits), second] } else { [sums, logits] }
    }

    pub(super) fn mailbox_bytes(self) -> usize {
        self.mailbox_parts().iter().sum()
    }

    /// The end of the mailboxes. The state that the registers cannot hold follows, and then the images.
    pub(super) fn fixed_bytes(self) -> usize {
        self.mailboxes() + PLANES * self.mailbox_bytes()
    }

    /// The images are an odd number of a block's rows apart, so that `ldmatrix` meets no bank conflict.
    pub(super) fn image_pitch(self) -> usize {
        (2 * FIRST_LAYER_PLANES * self.first_tiles() + 1) * ROW_BYTES
    }

    pub(super) fn chunk_bytes(self) -> usize {
        CHUNK * self.image_pitch()
    }
}

#[derive(CubeType)]
pub(super) struct Memory {
    start: u32,
    #[cube(comptime)]
    pub shape: Shape,
}

#[cube]
impl Memory {
    /// It starts as zeros, which stay wherever a tile reaches past the pixels or the neurons.
    pub fn new(unit: &Unit, #[comptime] shape: Shape) -> Memory {
        let count = comptime![shape.bytes(shape.image_buffers()) / ROW_BYTES];
        let mut rows = Shared::<[Quad<u32>]>::new_slice(count);
        for row in range_stepped(UNIT_POS_X as usize, count, UNITS) {
            rows[row] = Quad::new(select(row == ONES / ROW_BYTES, TWO_ONES, 0u32));
        }
        sync_cube();
        let memory = Memory { start: ptx::shared_address::<Quad<u32>>(&mut rows), shape };
        if unit.lane == 0 {
            #[unroll]
            for nth in 0..MBARRIERS_A_PLANE {
                ptx::mbarrier_init(memory.mbarrier(unit.plane, nth), 1u32);
            }
        }
        memory
    }

    /// The address of a place.
    pub fn at(&self, #[comptime] place: usize) -> u32 {
        self.start + comptime![place as u32]
    }

    pub fn mbarrier(&self, plane: usize, #[comptime] nth: usize) -> u32 {
        self.at(MBARRIERS) + (plane * MBARRIERS_A_PLANE + nth) as u32 * ptx::MBARRIER_BYTES
    }

    pub fn images_mbarrier(&self, turn: usize) -> u32 {
        self.mbarrier(turn % comptime![self.shape.image_buffers()], MBARRIERS_A_PLANE - 1)
    }

    pub fn briefing(&self, turn: usize) -> u32 {
        self.at(BRIEFINGS) + (turn % 2 * briefing::BYTES) as u32
    }

    pub fn mailbox(&self, plane: usize) -> u32 {
        self.at(comptime![self.shape.mailboxes()]) + (plane * comptime![self.shape.mailbox_bytes()]) as u32
    }

    /// Chunks take the buffers in turn.
    pub fn images(&self, turn: usize) -> u32 {
        let (first, buffers) = comptime![(self.shape.bytes(0), self.shape.image_buffers())];
        self.at(first) + (turn % buffers * comptime![self.shape.chunk_bytes()]) as u32
    }
}
