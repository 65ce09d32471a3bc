//! The work of the planes that own the first layer's weights.

use cubecl::prelude::*;

use super::fragments::{Square, Unit, half_of, multiply, square_of};
use super::memory::{CHUNK_PITCH, HIDDEN_DELTAS, Memory, PARTIAL_SUMS, RESULTS};
use super::shape::{LAYER_PLANES, SQUARES, Shape, TILE};
use super::state::{Factors, State};
use crate::Quad;

#[cube]
fn has_tile(unit: &Unit, #[comptime] nth: usize, #[comptime] shape: Shape) -> bool {
    let each = comptime![shape.tiles_a_plane()];
    comptime![(LAYER_PLANES - 1) * each + nth < shape.tiles] || unit.plane * each + nth < shape.tiles
}

/// Leaves the products of the plane's weights and its pixels, for each plane's 8 samples.
#[cube]
pub(super) fn forward(state: &State, memory: &mut Memory, unit: &Unit, turn: usize) {
    let shape = comptime![state.shape];
    let (each, pitch) = comptime![(shape.tiles_a_plane(), shape.image_pitch())];
    let images = memory.images(turn) + unit.across_first(pitch) + 2 * each * unit.plane;
    // Gradients that wait for the next chunk leave registers for only half of the sums.
    let at_once = comptime![if shape.has_several_chunks { SQUARES / 2 } else { SQUARES }];
    #[unroll]
    for round in 0..comptime![SQUARES / at_once] {
        let mut sums = Array::<Quad<f32>>::new(comptime![2 * at_once]);
        #[unroll]
        for i in 0..comptime![2 * at_once] {
            sums[i] = Quad::new(0.0f32);
        }
        #[unroll]
        for tile in 0..each {
            if has_tile(unit, tile, shape) {
                let weights =
                    square_of(state.weights(comptime![2 * tile]), state.weights(comptime![2 * tile + 1]));
                #[unroll]
                for nth in 0..at_once {
                    let pixels = memory
                        .square(images + comptime![(round * at_once + nth) * TILE * pitch + 2 * tile], false);
                    #[unroll]
                    for half in 0..2usize {
                        let i = comptime![2 * nth + half];
                        sums[i] = multiply(sums[i], &weights, half_of(&pixels, half));
                    }
                }
            }
        }
        #[unroll]
        for i in 0..comptime![2 * at_once] {
            let for_plane = comptime![2 * round * at_once + i].runtime();
            memory.write_result(PARTIAL_SUMS + unit.plane * RESULTS, for_plane, unit.lane, sums[i]);
        }
    }
}

/// Adds the chunk's gradients, and takes a step if it `is_last` of its batch.
#[cube]
pub(super) fn update(
    state: &mut State,
    memory: &Memory,
    unit: &Unit,
    turn: usize,
    factors: &Factors,
    is_last: bool,
) {
    let shape = comptime![state.shape];
    let (each, pitch) = comptime![(shape.tiles_a_plane(), shape.image_pitch())];
    let images = memory.images(turn) + unit.down_first(pitch) + 2 * each * unit.plane;
    let mut deltas = Sequence::<Square>::new();
    #[unroll]
    for nth in 0..SQUARES {
        deltas.push(memory.square(unit.down_first(CHUNK_PITCH) + comptime![HIDDEN_DELTAS + 2 * nth], false));
    }
    #[unroll]
    for tile in 0..each {
        if has_tile(unit, tile, shape) {
            let mut left = state.gradient_so_far(comptime![2 * tile]);
            let mut right = state.gradient_so_far(comptime![2 * tile + 1]);
            #[unroll]
            for nth in 0..SQUARES {
                let pixels = memory.square(images + comptime![nth * TILE * pitch + 2 * tile], true);
                left = multiply(left, deltas.index(nth), half_of(&pixels, 0usize));
                right = multiply(right, deltas.index(nth), half_of(&pixels, 1usize));
            }
            state.take(tile, left, right, factors);
        }
    }
    state.finish(each, factors, is_last);
}
