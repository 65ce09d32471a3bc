//! From the first layer's sums to the loss, and back to that layer's deltas. Each plane takes 8 samples, which are the
//! rows of its blocks, so a lane works on one sample.

use cubecl::prelude::*;

use super::briefing::Sample;
use super::exchange::Exchange;
use super::fragments::{Pair, Unit, add_partial_sums, load_blocks};
use super::hidden::{Hidden, Neurons};
use super::loss;
use super::memory::{BIASES, BIASES_BYTES, CLASSIFIER, Memory, SECOND_LAYER};
use super::shape::{BLOCK, BLOCK_BYTES, FIRST_LAYER_PLANES, ROW_BYTES};
use crate::ptx;

/// The neurons of each hidden layer, without their padding.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Widths {
    first: usize,
    second: usize,
}

/// Leaves the blocks that the gradients are made of in the plane's mailbox.
#[cube]
pub(super) fn run(memory: &Memory, unit: &Unit, widths: &Widths, turn: usize) {
    let (shape, sample) = (comptime![memory.shape], Sample::read(memory, turn, unit.plane, unit.row));
    let first = first_hidden(memory, unit, &sample, widths.first);
    let above = if comptime![shape.has_second_hidden] {
        let second = second_hidden(memory, unit, &sample, widths.second, &first, turn);
        let own = second.backward(unit, &sample, &classify(memory, unit, &sample, &second, turn));
        let exchange = Exchange::new(memory, unit, 2usize, BLOCK_BYTES);
        exchange.send_to_all(0usize, *own.index(0usize));
        keep(memory, unit, comptime![shape.second_hidden_biases()], &own);
        keep(memory, unit, comptime![shape.classifier()], &second.outputs);
        exchange.wait(turn);
        load_blocks(
            unit,
            unit.row_address(exchange.messages),
            0usize,
            BLOCK_BYTES,
            comptime![2 * shape.second_tiles()],
            false,
        )
    } else {
        classify(memory, unit, &sample, &first, turn)
    };
    keep(memory, unit, comptime![shape.first_outputs()], &first.outputs);
    keep(memory, unit, 0usize, &first.backward(unit, &sample, &above));
}

#[cube]
fn first_hidden(memory: &Memory, unit: &Unit, sample: &Sample, width: usize) -> Hidden {
    let (blocks, activation) = comptime![(memory.shape.blocks, memory.shape.activation)];
    let (mail, mut sums) = (unit.row_address(memory.mailbox(unit.plane)), Sequence::new());
    #[unroll]
    for block in 0..blocks {
        let (offset, distance) = comptime![(block * BLOCK_BYTES, blocks * BLOCK_BYTES)];
        let parts = load_blocks(unit, mail, offset, distance, FIRST_LAYER_PLANES, false);
        sums.push(add_partial_sums(unit, biases(memory, unit, block), &parts));
    }
    let neurons =
        Neurons { first: unit.cube * blocks * BLOCK + unit.col, width, layer: 0u32, blocks, activation };
    Hidden::new(&sums, &neurons.factors(sample), unit.row_address(memory.at(SECOND_LAYER)), activation)
}

/// Each cube is sent all the partial sums of its own block of the second hidden layer.
#[cube]
fn second_hidden(
    memory: &Memory,
    unit: &Unit,
    sample: &Sample,
    width: usize,
    first: &Hidden,
    turn: usize,
) -> Hidden {
    let (shape, exchange) = (comptime![memory.shape], Exchange::new(memory, unit, 0usize, BLOCK_BYTES));
    #[unroll]
    for tile in 0..comptime![shape.second_tiles()] {
        let parts = first.forward(unit, tile);
        #[unroll]
        for half in 0..comptime![(shape.cubes - 2 * tile).min(2)] {
            exchange.send(comptime![2 * tile + half].runtime(), 0usize, parts.extract(half));
        }
    }
    let neurons = Neurons {
        first: unit.cube * BLOCK + unit.col,
        width,
        layer: 1u32,
        blocks: 1usize,
        activation: shape.activation,
    };
    let (factors, mut sums) = (neurons.factors(sample), Sequence::new());
    let start = biases(memory, unit, comptime![shape.second_hidden_biases()]);
    exchange.wait(turn);
    let parts =
        load_blocks(unit, unit.row_address(exchange.messages), 0usize, BLOCK_BYTES, shape.cubes, true);
    sums.push(add_partial_sums(unit, start, &parts));
    Hidden::new(&sums, &factors, unit.row_address(memory.at(CLASSIFIER)), shape.activation)
}

/// Gives the deltas of the logits. Every cube is sent all the partial logits, with a row for each class that exists.
/// They add them in the same order, so all get the same bits.
#[cube]
fn classify(memory: &Memory, unit: &Unit, sample: &Sample, hidden: &Hidden, turn: usize) -> Sequence<u32> {
    let shape = comptime![memory.shape];
    let (blocks, bytes) = comptime![(shape.classes.div_ceil(BLOCK), shape.classes * ROW_BYTES)];
    let parts = hidden.forward(unit, 0usize);
    let exchange = Exchange::new(memory, unit, comptime![usize::from(shape.has_second_hidden)], bytes);
    #[unroll]
    for block in 0..blocks {
        if block * BLOCK + unit.row < shape.classes {
            exchange.send_to_all(block, parts.extract(block));
        }
    }
    exchange.wait(turn);
    let mut logits = Sequence::new();
    #[unroll]
    for block in 0..blocks {
        let class = (block * BLOCK + unit.lane % BLOCK).min(comptime![shape.classes - 1]);
        let parts = load_blocks(
            unit,
            exchange.messages + (class * ROW_BYTES) as u32,
            0usize,
            bytes,
            shape.cubes,
            true,
        );
        logits.push(add_partial_sums(
            unit,
            biases(memory, unit, comptime![shape.class_biases() + block]),
            &parts,
        ));
    }
    let deltas = loss::deltas(memory, unit, sample, &logits);
    sync_plane();
    keep(memory, unit, comptime![shape.class_biases()], &deltas);
    deltas
}

/// The lane's two columns of the biases that the plane `owner` has.
#[cube]
fn biases(memory: &Memory, unit: &Unit, #[comptime] owner: usize) -> Pair<f32> {
    ptx::load_shared::<Pair<f32>>(
        memory.at(0usize) + 4 * unit.col as u32,
        comptime![BIASES + owner * BIASES_BYTES],
    )
}

/// Writes blocks into the plane's mailbox, from one of the places in `gradients.rs` on.
#[cube]
fn keep(memory: &Memory, unit: &Unit, #[comptime] place: usize, blocks: &Sequence<u32>) {
    let address = unit.word_address(memory.mailbox(unit.plane));
    #[unroll]
    for nth in 0..blocks.len() {
        ptx::store_shared::<u32>(address, comptime![(place + nth) * BLOCK_BYTES], *blocks.index(nth));
    }
}
