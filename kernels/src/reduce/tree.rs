//! A tree in shared memory: half of the units add the other half's values, level by level.

use cubecl::prelude::*;

use super::{Operation, combine};
use crate::Quad;

/// Halves the active units until `keep` are left. Unit u < `keep` gets the combined values of
/// units u, u + keep, u + 2·keep...; every other unit gets the result of unit u % `keep`.
#[cube]
pub(crate) fn tree(
    value: Quad<f32>,
    #[comptime] units: usize,
    #[comptime] keep: usize,
    #[comptime] operation: Operation,
) -> Quad<f32> {
    let mut shared = Shared::<[Quad<f32>]>::new_slice(units);
    let unit = UNIT_POS_X as usize;
    shared[unit] = value;
    sync_cube();
    #[unroll]
    for level in 0..comptime![(units / keep).ilog2() as usize] {
        let active = comptime![units >> (level + 1)];
        if unit < active {
            shared[unit] = combine(shared[unit], shared[unit + active], operation);
        }
        sync_cube();
    }
    shared[unit % keep]
}
