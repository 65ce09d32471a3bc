//! Brings each chunk's images to all cubes of a cluster. Each cube fetches some of the rows, for all.

use cubecl::prelude::*;
use half::bf16;

use super::fragments::Unit;
use super::memory::Memory;
use super::shape::{CHUNK, LAYER_PLANES, Shape, TILE};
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

    /// Starts to fetch the chunk that begins at `first_row`, once all cubes are done with the one whose place it takes.
    pub fn fetch(
        &self,
        memory: &Memory,
        unit: &Unit,
        turn: usize,
        first_row: usize,
        #[comptime] shape: Shape,
    ) {
        let row = unit.lane * shape.cubes + unit.cube;
        let mut image = first_row + row.min(CHUNK - 1);
        if self.is_listed != 0 {
            image = self.rows[image] as usize;
        }
        if turn >= 2 {
            ptx::mbarrier_wait(memory.empty(), (turn - 2) as u32);
        }
        if unit.lane == 0 {
            ptx::mbarrier_expect(memory.full(turn), comptime![(CHUNK * row_bytes(shape)) as u32]);
        }
        if row < CHUNK {
            let to = memory.address(memory.images(turn) + row * comptime![shape.image_pitch()]);
            ptx::multicast::<bf16>(
                &self.images,
                image * self.image_pitch,
                to,
                memory.full(turn),
                comptime![row_bytes(shape)],
                shape.cubes,
            );
        }
    }
}

fn row_bytes(shape: Shape) -> usize {
    2 * shape.tiles * TILE
}

/// One unit of each cube calls this, before the cluster's first barrier.
#[cube]
pub(super) fn prepare(memory: &Memory, #[comptime] shape: Shape) {
    ptx::mbarrier_init(memory.full(0usize), 1u32);
    ptx::mbarrier_init(memory.full(1usize), 1u32);
    ptx::mbarrier_init(memory.empty(), comptime![(LAYER_PLANES * shape.cubes) as u32]);
    ptx::fence_proxy_async();
}

#[cube]
pub(super) fn wait(memory: &Memory, turn: usize) {
    ptx::mbarrier_wait(memory.full(turn), (turn / 2) as u32);
}

/// Tells every cube that this plane has read its chunk for the last time.
#[cube]
pub(super) fn release(memory: &Memory, unit: &Unit, #[comptime] shape: Shape) {
    ptx::fence_proxy_async();
    sync_plane();
    if unit.lane < shape.cubes {
        ptx::mbarrier_arrive_in(memory.empty(), unit.lane as u32);
    }
}
