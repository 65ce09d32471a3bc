//! How tiles get from global memory to shared memory.

pub mod cp_async;
pub mod operand;
pub mod prefetch;
pub mod stage;
pub mod tile_loader;
pub mod tma;

use cubecl::prelude::*;

use stage::Stage;
use tile_loader::Source;

/// What a loop over k works with: each operand's strip, its stage, and the tiles in a strip.
#[derive(CubeType)]
pub struct Feed<W: Numeric, N: Size> {
    pub lhs_source: Source,
    pub rhs_source: Source,
    pub lhs: Stage<W, N>,
    pub rhs: Stage<W, N>,
    pub k_tiles: usize,
}
