//! Brings each chunk's images to all cubes of a cluster. Each cube fetches some of the rows, for all.

use cubecl::prelude::*;
use half::bf16;

use super::fragments::Unit;
use super::memory::Memory;
use super::shape::{CHUNK, Shape, TILE};
use crate::ptx;

#[derive(CubeLaunch, CubeType)]
pub(super) struct Chunks {
    images: Box<[bf16]>,
    image_pitch: usize,
    /// For each row of each batch, its row of the images. If `is_listed` is 0, that is the same row.
    rows: Box<[u32]>,
    is_listed: u32,
    pub steps: usize,
    pub models: usize,
    batches: usize,
    pub batch_rows: usize,
}

#[cube]
impl Chunks {
    /// Where a model's batch of a step begins among the labels.
    pub fn first_row(&self, unit: &Unit, step: usize) -> usize {
        (step * self.batches + unit.model % self.batches) * self.batch_rows
    }

    /// The image that this lane fetches of the chunk that begins at `first_row`. It is sent on its way to L2.
    pub fn look_up(&self, unit: &Unit, first_row: usize, #[comptime] shape: Shape) -> usize {
        let mut image = first_row + own_row(unit, shape).min(CHUNK - 1);
        if self.is_listed != 0 {
            image = self.rows[image] as usize;
        }
        if own_row(unit, shape) < CHUNK {
            ptx::prefetch::<bf16>(&self.images, image * self.image_pitch, comptime![row_bytes(shape)]);
        }
        image
    }

    /// No cube may still be reading the chunk before last, whose place this one takes.
    pub fn fetch(&self, memory: &Memory, unit: &Unit, turn: usize, image: usize, #[comptime] shape: Shape) {
        let (mbarrier, row) = (memory.mbarrier(turn), own_row(unit, shape));
        if unit.lane == 0 {
            ptx::mbarrier_expect(mbarrier, comptime![(CHUNK * row_bytes(shape)) as u32]);
        }
        if row < CHUNK {
            let to = memory.address(memory.images(turn) + row * comptime![shape.image_pitch()]);
            ptx::multicast::<bf16>(
                &self.images,
                image * self.image_pitch,
                to,
                mbarrier,
                comptime![row_bytes(shape)],
                shape.cubes,
            );
        }
    }
}

fn row_bytes(shape: Shape) -> usize {
    2 * shape.tiles * TILE
}

#[cube]
fn own_row(unit: &Unit, #[comptime] shape: Shape) -> usize {
    unit.lane * shape.cubes + unit.cube
}
