//! Each plane's gradients, the step that it takes with them, and the weights that it shows to the head.
//!
//! Every gradient is the transpose of one matrix times another, and both have a row for each sample:
//!
//! | gradient of | transposed | times |
//! | --- | --- | --- |
//! | the first layer's weights | the pixels | that layer's deltas |
//! | a later layer's weights | its deltas | its inputs |
//! | biases | ones | their deltas |

use cubecl::prelude::*;
use half::bf16;

use super::fragments::{Pair, Unit, half_of, load_blocks, multiply, operand};
use super::memory::{BIASES, BIASES_BYTES, CLASSIFIER, Memory, ONES, SECOND_LAYER};
use super::optimizer::Factors;
use super::shape::{BLOCK, BLOCK_BYTES, CHUNK, PLANES, ROW_BYTES, Shape, TILE};
use super::state::State;
use crate::{Quad, ptx};

/// Each plane also owns a small tensor, or none. The first planes have the first layer's biases, a block each.
/// The head leaves what plane p's small gradient is multiplied by in block p of the mailboxes.
impl Shape {
    /// The first of two planes.
    pub(super) fn class_biases(self) -> usize {
        self.blocks
    }

    pub(super) fn second_hidden_biases(self) -> usize {
        self.blocks + 2
    }

    /// The weights that follow a second hidden layer.
    pub(super) fn classifier(self) -> usize {
        self.blocks + 3
    }

    /// The blocks of the mailboxes from here on hold the first hidden layer's outputs.
    pub(super) fn first_outputs(self) -> usize {
        self.blocks + 4
    }
}

/// The matrix that is transposed.
#[derive(CubeType)]
struct Left {
    /// The address that the lane names to `ldmatrix` for the first 16 samples of the first tile.
    row: u32,
    /// The distances to the next 16 samples, and to the next tile.
    samples: u32,
    #[cube(comptime)]
    tile: usize,
}

#[cube]
impl Left {
    /// Its blocks are so many bytes apart `down` and `across`. `row` is the lane's row of the first.
    fn new(unit: &Unit, row: u32, down: u32, #[comptime] across: usize) -> Left {
        let row = row + (unit.lane / TILE) as u32 * down + (unit.lane / BLOCK % 2 * across) as u32;
        Left { row, samples: 2 * down, tile: comptime![2 * across] }
    }

    /// A matrix that begins at the same `place` in each mailbox.
    fn in_mailboxes(memory: &Memory, unit: &Unit, #[comptime] place: usize) -> Left {
        let row = unit.row_address(memory.mailbox(0usize) + comptime![place as u32]);
        Left::new(unit, row, comptime![memory.shape.mailbox_bytes() as u32].runtime(), BLOCK_BYTES)
    }
}

/// Adds a chunk's gradients to those of its batch, or takes a step with them at once.
#[cube]
pub(super) fn add(state: &mut State, memory: &Memory, unit: &Unit, turn: usize) {
    let (shape, factors) = (comptime![memory.shape], Factors::read(memory.briefing(turn)));
    let (class_deltas, pitch) = comptime![(shape.class_biases() * BLOCK_BYTES, shape.image_pitch())];
    let (of_classes, is_classifier) =
        (Left::in_mailboxes(memory, unit, class_deltas), unit.plane == comptime![shape.classifier()]);
    let small = Left {
        row: select(is_classifier, of_classes.row, memory.at(ONES)),
        samples: select(is_classifier, of_classes.samples, 0u32),
        tile: 0usize,
    };
    if unit.has_first_layer() {
        add_products(state, memory, unit, &factors, &small, unit.plane, comptime![(0, 1, 1)]);
        let first = unit.lane % BLOCK * pitch + unit.plane * comptime![2 * shape.first_tiles() * ROW_BYTES];
        let pixels = Left::new(
            unit,
            memory.images(turn) + first as u32,
            comptime![(BLOCK * pitch) as u32].runtime(),
            ROW_BYTES,
        );
        add_products(
            state,
            memory,
            unit,
            &factors,
            &pixels,
            0usize,
            comptime![(1, shape.first_tiles(), shape.blocks)],
        );
    } else {
        add_products(state, memory, unit, &factors, &small, unit.plane, comptime![(0, 1, 1)]);
        let place = comptime![if shape.has_second_hidden { shape.mailbox_parts()[0] } else { class_deltas }];
        let (deltas, inputs) =
            (Left::in_mailboxes(memory, unit, place), comptime![shape.first_outputs()].runtime());
        add_products(
            state,
            memory,
            unit,
            &factors,
            &deltas,
            inputs,
            comptime![(1, shape.second_tiles(), shape.blocks)],
        );
    }
}

/// Multiplies `left` by the mailboxes' blocks from `right` on. `quads` has the first quad, the tiles and their blocks.
#[cube]
fn add_products(
    state: &mut State,
    memory: &Memory,
    unit: &Unit,
    factors: &Factors,
    left: &Left,
    right: usize,
    #[comptime] quads: (usize, usize, usize),
) {
    let (shape, first, tiles, blocks) = comptime![(memory.shape, quads.0, quads.1, quads.2)];
    let row = unit.row_address(memory.mailbox(0usize) + (right * BLOCK_BYTES) as u32);
    let mut columns = Sequence::<Sequence<u32>>::new();
    #[unroll]
    for block in 0..blocks {
        columns.push(load_blocks(
            unit,
            row,
            comptime![block * BLOCK_BYTES],
            comptime![shape.mailbox_bytes()],
            PLANES,
            true,
        ));
    }
    #[unroll]
    for tile in 0..tiles {
        let mut sums = Array::<Quad<f32>>::new(blocks);
        #[unroll]
        for nth in 0..comptime![CHUNK / TILE] {
            let address = left.row + comptime![nth as u32] * left.samples;
            let square = ptx::load_matrices::<Quad<u32>>(address, comptime![tile * left.tile], true);
            #[unroll]
            for block in 0..blocks {
                let so_far = if comptime![nth == 0] { Quad::new(0.0f32) } else { sums[block] };
                sums[block] = multiply::<bf16>(
                    so_far,
                    square,
                    operand::<Const<2>>(columns.index(block), comptime![2 * nth]),
                );
            }
        }
        #[unroll]
        for block in 0..blocks {
            let quad = comptime![first + tile * blocks + block];
            if comptime![shape.steps_at_once()] {
                factors.update(state, quad, sums[block]);
            } else {
                state.add_gradient(quad, sums[block]);
            }
        }
    }
}

/// Ends a batch: takes its step, unless that is done, and shows the new weights.
#[cube]
pub(super) fn finish(state: &mut State, memory: &Memory, unit: &Unit, turn: usize) {
    let shape = comptime![memory.shape];
    if comptime![!shape.steps_at_once()] {
        let factors = Factors::read(memory.briefing(turn));
        #[unroll]
        for quad in 0..comptime![shape.quads()] {
            let gradient = state.take_gradient(quad);
            factors.update(state, quad, gradient);
        }
    }
    publish(&*state, memory, unit);
}

/// Shows the head every tensor but the first layer's weights.
#[cube]
pub(super) fn publish(state: &State, memory: &Memory, unit: &Unit) {
    let (shape, small) = (comptime![memory.shape], state.weights(0usize));
    if unit.row == 0 {
        let address = memory.at(BIASES) + (unit.plane * BIASES_BYTES + 4 * unit.col) as u32;
        ptx::store_shared::<Pair<f32>>(address, 0usize, half_of(small, 0usize));
    }
    if comptime![shape.has_second_hidden] && unit.plane == comptime![shape.classifier()] {
        publish_quad(memory, unit, small, CLASSIFIER);
    }
    if !unit.has_first_layer() {
        #[unroll]
        for nth in 0..comptime![shape.second_tiles() * shape.blocks] {
            publish_quad(
                memory,
                unit,
                state.weights(comptime![1 + nth]),
                comptime![SECOND_LAYER + 2 * nth * BLOCK_BYTES],
            );
        }
    }
}

#[cube]
fn publish_quad(memory: &Memory, unit: &Unit, quad: Quad<f32>, #[comptime] place: usize) {
    let (address, words) = (unit.word_address(memory.at(0usize)), ptx::round_pairs::<bf16>(quad));
    ptx::store_shared::<u32>(address, place, words.extract(0usize));
    ptx::store_shared::<u32>(address, comptime![place + BLOCK_BYTES], words.extract(1usize));
}
