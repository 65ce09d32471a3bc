//! Plane shuffles: units read each other's registers, with no memory and no barrier.

use cubecl::prelude::*;

use super::{Operation, combine};
use crate::Quad;

/// Combines within each plane by shuffles, which need no barrier, then across the few planes.
#[cube]
pub(super) fn shuffles(
    value: Quad<f32>,
    #[comptime] units: usize,
    #[comptime] plane: usize,
    #[comptime] operation: Operation,
) -> Quad<f32> {
    // A butterfly: in each round, lanes whose numbers differ in one bit swap and combine.
    let mut result = value;
    #[unroll]
    for bit in 0..comptime![plane.ilog2()] {
        result = combine(result, plane_shuffle_xor(result, comptime![1u32 << bit]), operation);
    }
    if comptime![units > plane] {
        let mut shared = Shared::<[Quad<f32>]>::new_slice(comptime![units / plane]);
        if (UNIT_POS_X as usize).is_multiple_of(plane) {
            shared[UNIT_POS_X as usize / plane] = result;
        }
        sync_cube();
        result = shared[0];
        #[unroll]
        for other in 1..comptime![units / plane] {
            result = combine(result, shared[other], operation);
        }
    }
    result
}
