//! Plane shuffles: units read each other's registers, with no memory and no barrier.

use cubecl::prelude::*;

use super::{Operation, combine};
use crate::{PlaneSize, Quad};

/// Combines within each plane by shuffles, which need no barrier, then across the few planes.
#[cube]
pub(super) fn shuffles(
    value: Quad<f32>,
    #[comptime] units: usize,
    #[comptime] size: PlaneSize,
    #[comptime] operation: Operation,
) -> Quad<f32> {
    let plane = select(comptime![size.is_fixed()], comptime![size.largest], PLANE_DIM as usize);
    // A butterfly: in each round, lanes whose numbers differ in one bit swap and combine.
    let mut result = value;
    #[unroll]
    for bit in 0..comptime![size.largest.ilog2()] {
        let combined = combine(result, plane_shuffle_xor(result, comptime![1u32 << bit]), operation);
        // If the size varies, a round may reach past the plane. Its result is then dropped.
        result = select(plane > comptime![1usize << bit], combined, result);
    }
    if comptime![units > size.smallest] {
        let mut shared = Shared::<[Quad<f32>]>::new_slice(comptime![units / size.smallest]);
        if (UNIT_POS_X as usize).is_multiple_of(plane) {
            shared[UNIT_POS_X as usize / plane] = result;
        }
        sync_cube();
        result = shared[0];
        #[unroll]
        for other in 1..comptime![units / size.smallest] {
            result = select(plane * other < units, combine(result, shared[other], operation), result);
        }
    }
    result
}
