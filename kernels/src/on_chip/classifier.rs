//! The work of the plane that owns the cube's columns of the classifier, and the biases.

use cubecl::prelude::*;
use half::bf16;

use super::fragments::{Pair, Unit, half_of, multiply};
use super::memory::{
    CHUNK_PITCH, CLASS_BIASES, CLASSIFIER, HIDDEN, HIDDEN_DELTAS, LOGIT_DELTAS, Memory, NEURON_BIASES,
    TILE_PITCH,
};
use super::shape::SQUARES;
use super::state::{Factors, State};
use crate::ptx;

/// Shows its weights to the planes that run the head.
#[cube]
pub(super) fn publish(state: &State, memory: &mut Memory, unit: &Unit) {
    #[unroll]
    for half in 0..2usize {
        memory.write_columns(
            unit,
            comptime![CLASSIFIER + half].runtime(),
            TILE_PITCH,
            ptx::round_pairs::<bf16>(state.weights(half)),
        );
        memory.write_biases(unit, comptime![CLASS_BIASES + 2 * half], state.weights(comptime![2 + half]));
        memory.write_biases(unit, comptime![NEURON_BIASES + 2 * half], state.weights(comptime![4 + half]));
    }
}

/// Adds the chunk's gradients, and takes a step if it `is_last` of its batch.
#[cube]
pub(super) fn update(state: &mut State, memory: &mut Memory, unit: &Unit, factors: &Factors, is_last: bool) {
    // A product with ones sums a bias's deltas over the samples.
    let mut ones = Array::<Pair<bf16>>::new(4usize);
    #[unroll]
    for quarter in 0..4usize {
        ones[quarter] = Pair::<bf16>::cast_from(1.0f32);
    }
    #[unroll]
    for tile in 0..3usize {
        let mut left = state.gradient_so_far(comptime![2 * tile]);
        let mut right = state.gradient_so_far(comptime![2 * tile + 1]);
        #[unroll]
        for nth in 0..SQUARES {
            let matrix = comptime![[HIDDEN, LOGIT_DELTAS, HIDDEN_DELTAS][tile] + 2 * nth];
            let columns = memory.square(unit.across_first(CHUNK_PITCH) + matrix, false);
            if comptime![tile == 0] {
                let deltas =
                    memory.square(unit.down_first(CHUNK_PITCH) + comptime![LOGIT_DELTAS + 2 * nth], false);
                left = multiply(left, &deltas, half_of(&columns, 0usize));
                right = multiply(right, &deltas, half_of(&columns, 1usize));
            } else {
                left = multiply(left, &ones, half_of(&columns, 0usize));
                right = multiply(right, &ones, half_of(&columns, 1usize));
            }
        }
        state.take(tile, left, right, factors);
    }
    state.finish(3usize, factors, is_last);
    publish(&*state, memory, unit);
}
