//! Epilogue staging for `wgmma`: each plane passes its own 16 rows through shared memory of its own.
//!
//! No plane waits for another, and the pipeline's slots stay free for the next tile.

use cubecl::prelude::*;

use super::Epilogue;
use crate::Quad;
use crate::matmul::sizes::{PLANE, PLANE_ROWS, PlaneStaging};
use crate::matmul::tile::Tile;

/// Where a quad of a row lies. Rows swap their pairs of quads round, so that four rows of a column
/// fall on different banks.
#[cube]
fn place(row: usize, quad: usize, #[comptime] across: usize) -> usize {
    row * across + (quad ^ (row % 4 * 2))
}

/// Delivers a plane's rows from `first_row` of the tile on. `sums` are as `ptx::wgmma` leaves them.
#[cube]
pub fn deliver_from_plane<P: Epilogue>(
    sums: &Array<f32>,
    memory: &mut Shared<[Quad<f32>]>,
    tile: &Tile,
    first_row: usize,
    epilogue: &mut P,
    #[comptime] staging: PlaneStaging,
) {
    let (across, passes) = comptime![(staging.cols / 4, staging.n / staging.cols)];
    let lane = UNIT_POS_X as usize % PLANE;
    let own = staging.start + UNIT_POS_X as usize / PLANE * comptime![PLANE_ROWS * across];
    #[unroll]
    for pass in 0..passes {
        sync_plane();
        let pairs = memory.as_mut_slice().with_vector_size_mut::<Const<2>>();
        #[unroll]
        for pair in 0..across {
            let (row, quad) = (lane / 4 + comptime![pair % 2 * 8], comptime![pair / 2 * 2] + lane % 4 / 2);
            let first = comptime![2 * (pass * across + pair)];
            let mut values = Vector::<f32, Const<2>>::new(sums[first]);
            values.insert(1usize, sums[comptime![first + 1]]);
            pairs[(own + place(row, quad, across)) * 2 + lane % 2] = values;
        }
        sync_plane();

        // The more quads at once, the more loads an epilogue has in flight, and the more registers it needs.
        let count = comptime![if staging.is_last && pass + 1 == passes { 8usize } else { 4usize }];
        let (row_step, quad) = (comptime![PLANE / across], lane % across);
        let mut quads = Array::<Quad<f32>>::new(count);
        let mut row = lane / across;
        while row < PLANE_ROWS {
            #[unroll]
            for i in 0..count {
                quads[i] = memory[own + place(row + i * row_step, quad, across)];
            }
            tile.deliver::<P>(
                epilogue,
                first_row + row,
                pass * staging.cols + quad * 4,
                &quads,
                count,
                row_step,
            );
            row += count * row_step;
        }
    }
}
