//! The deltas of the logits, which training waits for, and the samples' outcomes, which are recorded later.

use cubecl::prelude::*;

use super::briefing::Sample;
use super::chunks::Chunks;
use super::fragments::{Pair, Unit, pair_of, rounded_deltas};
use super::memory::{LOGITS_BYTES, Memory};
use super::shape::{BLOCK, CHUNK, PLANES};
use crate::ptx;
use crate::softmax::{Target, Wanted, beats};

/// The logit of a class that does not exist.
const NEVER: f32 = -1e30;
const SAMPLE_BYTES: usize = LOGITS_BYTES / BLOCK;

#[cube]
fn exponentials(values: Pair<f32>) -> Pair<f32> {
    ptx::approximate(values * Pair::new(std::f32::consts::LOG2_E), "ex2")
}

/// Gives two blocks. The four lanes with the same row of a block share a sample's classes.
#[cube]
pub(super) fn deltas(
    memory: &Memory,
    unit: &Unit,
    sample: &Sample,
    logits: &Sequence<Pair<f32>>,
) -> Sequence<u32> {
    let (shape, blocks) = (comptime![memory.shape], logits.len());
    let mut live = Sequence::<Pair<f32>>::new();
    let mut largest = NEVER.runtime();
    #[unroll]
    for block in 0..blocks {
        let (class, pair) = (block * BLOCK + unit.col, *logits.index(block));
        let first = select(class < shape.classes, pair.extract(0usize), NEVER);
        let second = select(class + 1 < shape.classes, pair.extract(1usize), NEVER);
        live.push(pair_of::<f32>(first, second));
        largest = largest.max(first.max(second));
        // Every cube has all the logits, so they share out the recording.
        if unit.plane % shape.cubes == unit.cube {
            let own = (unit.plane / shape.cubes * BLOCK + unit.row) * SAMPLE_BYTES + 4 * unit.col;
            ptx::store_shared::<Pair<f32>>(
                memory.at(comptime![shape.logits()]) + own as u32,
                comptime![4 * BLOCK * block],
                pair,
            );
        }
    }
    largest = largest.max(plane_shuffle_xor(largest, 1u32));
    largest = largest.max(plane_shuffle_xor(largest, 2u32));

    let mut powers = Sequence::<Pair<f32>>::new();
    let mut total = 0.0f32;
    #[unroll]
    for block in 0..blocks {
        let power = exponentials(*live.index(block) - Pair::new(largest));
        total += power.extract(0usize) + power.extract(1usize);
        powers.push(power);
    }
    total += plane_shuffle_xor(total, 1u32);
    total += plane_shuffle_xor(total, 2u32);

    let (inverse, smoothing) = (ptx::approximate(Pair::new(total), "rcp"), sample.regularisation.smoothing);
    let (spread, mut deltas) = (smoothing * comptime![1.0 / shape.classes as f32], Sequence::<u32>::new());
    #[unroll]
    for block in 0..blocks {
        let mut wanted = Pair::<f32>::empty();
        #[unroll]
        for i in 0..2usize {
            let class = block * BLOCK + unit.col + i;
            let share = select(class as u32 == sample.label, 1.0f32 - smoothing + spread, spread);
            wanted.insert(i, select(class < shape.classes, share, 0.0f32));
        }
        deltas.push(rounded_deltas(
            (*powers.index(block) * inverse - wanted) * Pair::new(sample.weight),
            sample.row,
        ));
    }
    if comptime![blocks == 1] {
        deltas.push(0u32.runtime());
    }
    deltas
}

/// One plane records the cube's share of a turn's outcomes, with a lane for each sample.
#[cube]
pub(super) fn record(memory: &Memory, unit: &Unit, chunks: &Chunks, turn: usize, target: &mut Target) {
    let shape = comptime![memory.shape];
    let plane = unit.cube + unit.lane / BLOCK * shape.cubes;
    if plane < PLANES {
        let sample = Sample::read(memory, turn, plane, unit.lane % BLOCK);
        let address = memory.at(comptime![shape.logits()]) + (unit.lane * SAMPLE_BYTES) as u32;
        let mut logits = Sequence::<f32>::new();
        let mut largest = NEVER.runtime();
        let mut of_label = 0.0f32;
        #[unroll]
        for class in 0..shape.classes {
            let logit = ptx::load_shared::<f32>(address, comptime![4 * class]);
            logits.push(logit);
            largest = largest.max(logit);
            of_label = select(sample.label == comptime![class as u32], logit, of_label);
        }
        let (mut total, mut sum, mut ahead) = (0.0f32.runtime(), 0.0f32.runtime(), 0.0f32.runtime());
        #[unroll]
        for class in 0..shape.classes {
            let logit = *logits.index(class);
            total += exponentials(Pair::new(logit - largest)).extract(0usize);
            sum += logit;
            ahead += beats(logit, class.runtime(), of_label, sample.label);
        }
        let wanted =
            Wanted { label: sample.label, smoothing: sample.regularisation.smoothing, weight: sample.weight };
        let row = chunks.slot(unit, turn, shape) * shape.chunks * CHUNK + sample.row;
        target.record(row, &wanted, largest + total.ln(), of_label, sum, ahead);
    }
}
