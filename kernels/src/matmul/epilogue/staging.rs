//! Epilogue staging: the way from tensor cores to the epilogue, through shared memory.
//!
//! A plane holds its sums scattered over its lanes. Once they lie in rows, neighbouring units can
//! take neighbouring quads, so that the epilogue's loads and stores are coalesced; and the sums
//! of several split-K groups can be added up.

use cubecl::prelude::*;

use crate::Quad;
use crate::matmul::epilogue::Epilogue;
use crate::matmul::sizes::Staging;
use crate::matmul::tile::Tile;

/// Delivers the staged rows that begin at `first_row` of the tile. `V` is any type of 16 bytes.
#[cube]
pub fn deliver_staged<V: CubePrimitive, P: Epilogue>(
    memory: &Shared<[V]>,
    tile: &Tile,
    first_row: usize,
    epilogue: &mut P,
    #[comptime] staging: Staging,
) {
    let (count, row_step) =
        comptime![if tile.in_fours { (4, 1) } else { (staging.count(), staging.row_step()) }];
    let (line, quad) = (UNIT_POS_X as usize / staging.across, UNIT_POS_X as usize % staging.across);
    let mut sums = Array::<Quad<f32>>::new(count);
    sync_cube();
    let mut row = line * comptime![if tile.in_fours { 4usize } else { 1usize }];
    while row < staging.rows {
        #[unroll]
        for i in 0..count {
            let at = (row + i * row_step) * comptime![staging.pitch()] + quad;
            sums[i] = Quad::<f32>::reinterpret(memory[at]);
            #[unroll]
            for group in 1..staging.split_k {
                sums[i] += Quad::<f32>::reinterpret(memory[at + group * comptime![staging.group_quads()]]);
            }
        }
        tile.deliver::<P>(epilogue, first_row + row, quad * 4, &sums, count, row_step);
        row += comptime![count * staging.row_step()];
    }
}
