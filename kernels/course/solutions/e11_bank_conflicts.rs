//! The solution to exercise 11.

use cubecl::prelude::*;

/// A cube moves a square tile with this side. It has TILE × ROWS units, so each unit takes four elements.
const TILE: usize = 32;
const ROWS: usize = 8;
/// One word of padding moves each row of the tile on by one bank.
const PITCH: usize = TILE + 1;

#[cube(launch)]
fn kernel(x: &[f32], out: &mut [f32], rows: usize, cols: usize) {
    let mut tile = Shared::<[f32]>::new_slice(TILE * PITCH);
    let (top, left) = (CUBE_POS_Y as usize * TILE, CUBE_POS_X as usize * TILE);
    let across = UNIT_POS_X as usize;
    for down in range_stepped(UNIT_POS_Y as usize, TILE, ROWS) {
        if top + down < rows && left + across < cols {
            tile[down * PITCH + across] = x[(top + down) * cols + left + across];
        }
    }
    sync_cube();
    for down in range_stepped(UNIT_POS_Y as usize, TILE, ROWS) {
        if left + down < cols && top + across < rows {
            out[(left + down) * rows + top + across] = tile[across * PITCH + down];
        }
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, out]: [BufferArg<R>; 2], [rows, cols]: [usize; 2]) {
    let cubes = CubeCount::Static(cols.div_ceil(TILE) as u32, rows.div_ceil(TILE) as u32, 1);
    kernel::launch(client, cubes, CubeDim::new_2d(TILE as u32, ROWS as u32), x, out, rows, cols);
}
