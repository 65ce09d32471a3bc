//! How tiles get from global memory to shared memory.

pub mod cp_async;
pub mod operand;
pub mod prefetch;
pub mod stage;
pub mod strip;
pub mod tile_loader;
pub mod tma;

use cubecl::prelude::*;

use stage::Stage;
use strip::Strip;

/// What a loop over k fills: each operand's stage, with so many k-tiles in turn.
#[derive(CubeType)]
pub struct Feed<W: Numeric, N: Size> {
    pub lhs: Stage<W, N>,
    pub rhs: Stage<W, N>,
    pub k_tiles: usize,
}

/// Where the k-tiles of both operands lie.
#[derive(CubeType)]
pub struct Sources<L: Strip, R: Strip> {
    pub lhs: L,
    pub rhs: R,
    /// Whether some vectors lie nowhere, and are zero.
    #[cube(comptime)]
    pub have_gaps: bool,
}

#[cube]
impl<L: Strip, R: Strip> Sources<L, R> {
    pub fn new(lhs: L, rhs: R, #[comptime] have_gaps: bool) -> Self {
        Sources::<L, R> { lhs, rhs, have_gaps }
    }
}
