//! Exercise 10: a coalesced transpose. This kernel transposes `x` rightly, but slowly. Make its writes as cheap as
//! its reads.
//!
//! Global memory is moved in *transactions* of 32 bytes. When a plane's 32 units touch 32 neighbouring floats,
//! four transactions serve them all: the access is *coalesced*. Here the plane reads a row but writes a column,
//! which takes 32. So turn each tile round in shared memory, where the order hardly matters.
//!
//! ```text
//!         x             tile            out
//!     ■ ■ ■ ■   ──►   ■ ■ ■ ■
//!     · · · ·         · · · ·
//!                        barrier
//!                     ■ · · ·   ──►   ■ ■ ■ ■
//!                     ■ · · ·         · · · ·
//! ```
//!
//! `let mut tile = Shared::<[f32]>::new_slice(TILE * TILE);` declares the tile. `out` has `cols` rows of `rows` elements.

use cubecl::prelude::*;

/// A cube moves a square tile with this side. It has TILE × ROWS units, so each unit takes four elements.
const TILE: usize = 32;
const ROWS: usize = 8;

#[cube(launch)]
fn kernel(x: &[f32], out: &mut [f32], rows: usize, cols: usize) {
    let (top, left) = (CUBE_POS_Y as usize * TILE, CUBE_POS_X as usize * TILE);
    let across = UNIT_POS_X as usize;
    for down in range_stepped(UNIT_POS_Y as usize, TILE, ROWS) {
        if top + down < rows && left + across < cols {
            out[(left + across) * rows + top + down] = x[(top + down) * cols + left + across];
        }
    }
}

pub fn launch<R: Runtime>(client: &ComputeClient<R>, [x, out]: [BufferArg<R>; 2], [rows, cols]: [usize; 2]) {
    let cubes = CubeCount::Static(cols.div_ceil(TILE) as u32, rows.div_ceil(TILE) as u32, 1);
    kernel::launch(client, cubes, CubeDim::new_2d(TILE as u32, ROWS as u32), x, out, rows, cols);
}

// Hint: Use two loops. In the second, `across` must still count along a row, now of `out`: write to row
// `left + down` and column `top + across`. That element is `tile[across * TILE + down]`, and it needs a
// guard of its own.
