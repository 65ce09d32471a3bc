//! Brings each chunk's images to all cubes of a cluster. Each cube fetches some of the rows, for all.
//!
//! The chunks of a launch are counted as *turns*.

use cubecl::prelude::*;
use half::bf16;

use super::briefing::IMAGES;
use super::fragments::Unit;
use super::memory::Memory;
use super::shape::{CHUNK, PLANES, Shape, TILE};
use crate::ptx;

/// The pixels in a line of L2.
const LINE: usize = 64;

#[derive(CubeLaunch, CubeType)]
pub(super) struct Chunks {
    images: Box<[bf16]>,
    image_pitch: usize,
    /// For each row of each batch, its row of the images. If `is_listed` is 0, that is the same row.
    rows: Box<[u32]>,
    is_listed: u32,
    pub turns: usize,
    models: usize,
    batches: usize,
}

#[cube]
impl Chunks {
    /// The number of a model's step among the step parameters.
    pub fn slot(&self, unit: &Unit, turn: usize, #[comptime] shape: Shape) -> usize {
        turn / shape.chunks * self.models + unit.model
    }

    /// Where a model's chunk begins among the labels.
    pub fn first_row(&self, unit: &Unit, turn: usize, #[comptime] shape: Shape) -> usize {
        let batch = turn / shape.chunks * self.batches + unit.model % self.batches;
        (batch * shape.chunks + turn % shape.chunks) * CHUNK
    }

    /// The images that a cube fetches for a turn. One plane looks them up, with four lanes for each.
    pub fn look_up(&self, unit: &Unit, turn: usize, #[comptime] shape: Shape) -> Sequence<usize> {
        let (first, mut images) = (self.first_row(unit, turn.min(self.turns - 1), shape), Sequence::new());
        #[unroll]
        for round in 0..comptime![rounds(shape)] {
            let row = first + ((round * PLANES + unit.row) * shape.cubes + unit.cube).min(CHUNK - 1);
            images.push(select(self.is_listed != 0, self.rows[row] as usize, row));
        }
        images
    }

    /// Starts those images on their way to L2, and writes their numbers into the briefing of the turn before.
    pub fn announce(&self, memory: &Memory, unit: &Unit, turn: usize, images: &Sequence<usize>) {
        let pixels = comptime![memory.shape.pixel_tiles * TILE];
        #[unroll]
        for round in 0..images.len() {
            let (image, nth) = (*images.index(round), round * PLANES + unit.row);
            if unit.col == 0 {
                ptx::store_shared::<u32>(memory.briefing(turn + 1) + 4 * nth as u32, IMAGES, image as u32);
            }
            #[unroll]
            for lines in 0..comptime![pixels.div_ceil(4 * LINE)] {
                let pixel = ((4 * lines + unit.lane % 4) * LINE).min(comptime![pixels - 1]);
                ptx::prefetch::<bf16>(&self.images, image * self.image_pitch + pixel);
            }
        }
    }

    /// All planes start the copies of those images. No cube may still be reading the chunk whose place they take.
    pub fn fetch(&self, memory: &Memory, unit: &Unit, turn: usize) {
        let shape = comptime![memory.shape];
        let (mbarrier, bytes) = (memory.images_mbarrier(turn), comptime![2 * shape.pixel_tiles * TILE]);
        if turn < self.turns {
            if UNIT_POS_X == 0 {
                ptx::mbarrier_expect(mbarrier, comptime![(CHUNK * bytes) as u32]);
            }
            #[unroll]
            for round in 0..comptime![rounds(shape)] {
                let nth = round * PLANES + unit.plane;
                let row = nth * shape.cubes + unit.cube;
                if row < CHUNK {
                    let image = ptx::load_shared::<u32>(memory.briefing(turn + 1) + 4 * nth as u32, IMAGES);
                    // A copy takes its operands from registers that the whole plane shares.
                    let from = plane_broadcast(image, 0u32) as usize * self.image_pitch;
                    let to = memory.images(turn) + (row * comptime![shape.image_pitch()]) as u32;
                    if plane_elect() {
                        ptx::multicast::<bf16>(&self.images, from, to, mbarrier, bytes, shape.cubes);
                    }
                }
            }
        }
    }
}

/// Waits until a chunk's images have arrived.
#[cube]
pub(super) fn wait(memory: &Memory, turn: usize) {
    ptx::mbarrier_wait(memory.images_mbarrier(turn), (turn / comptime![memory.shape.image_buffers()]) as u32);
}

/// The most images that a plane fetches for a chunk.
fn rounds(shape: Shape) -> usize {
    CHUNK.div_ceil(PLANES * shape.cubes)
}
