//! From the hidden sums to the loss, and back to the deltas. Each plane takes 8 samples, which are the columns of
//! its results. So a lane has two samples, and the 8 lanes with the same two share their rows.

use cubecl::prelude::*;
use half::bf16;

use super::fragments::{Unit, multiply_result, rounded_deltas};
use super::memory::{
    CHUNK_PITCH, CLASS_BIASES, CLASSIFIER, HIDDEN, HIDDEN_DELTAS, LOGIT_DELTAS, Memory, NEURON_BIASES,
    PARTIAL_LOGITS, PARTIAL_SUMS, RESULTS, TILE_PITCH,
};
use super::shape::{LAYER_PLANES, Shape, TILE};
use crate::activation::activate;
use crate::softmax::{Target, Wanted, beats};
use crate::step::Regularisation;
use crate::{Quad, ptx, random};

/// The logit of a class that does not exist.
const NEVER: f32 = -1e30;

/// The outputs of the cube's neurons in bf16, and their derivatives.
#[derive(CubeType)]
pub(super) struct Hidden {
    values: Quad<bf16>,
    derivatives: Quad<f32>,
}

/// What each output is multiplied by: 0 if its neuron is padding or dropped. `sample` counts within the batch.
#[cube]
fn kept(unit: &Unit, neurons: usize, sample: usize, step: &Regularisation) -> Quad<f32> {
    let mut factors = Quad::<f32>::empty();
    #[unroll]
    for i in 0..4usize {
        factors
            .insert(i, select(unit.cube * TILE + unit.row + i / 2 * 8 < neurons, step.dropout_scale, 0.0f32));
    }
    if step.dropout_rate > 0.0f32 {
        #[unroll]
        for i in 0..4usize {
            let key = random::draw(random::draw(step.dropout_key, 0u32), (sample + i % 2) as u32);
            let chance = random::uniform(key, (unit.cube * TILE + unit.row + i / 2 * 8) as u32);
            factors.insert(i, select(chance < step.dropout_rate, 0.0f32, factors.extract(i)));
        }
    }
    factors
}

/// Finishes the hidden layer, and leaves the cube's part of the logits for the cluster.
#[cube]
pub(super) fn forward(
    memory: &mut Memory,
    unit: &Unit,
    turn: usize,
    neurons: usize,
    sample: usize,
    step: &Regularisation,
    #[comptime] shape: Shape,
) -> Hidden {
    let mut sums = memory.biases(unit, NEURON_BIASES);
    #[unroll]
    for plane in 0..LAYER_PLANES {
        sums += memory.result(unit, comptime![PARTIAL_SUMS + plane * RESULTS].runtime());
    }
    let ((values, derivatives), kept) = (activate(sums, shape.activation), kept(unit, neurons, sample, step));
    let values = ptx::round_pairs::<bf16>(values * kept);
    let logits = multiply_result(&memory.square(CLASSIFIER + unit.down_first(TILE_PITCH), false), values);
    memory.write_result(PARTIAL_LOGITS + turn % 2 * RESULTS, unit.plane, unit.lane, logits);
    Hidden { values, derivatives: derivatives * kept }
}

/// Sums the cubes' parts. Every cube adds them in the same order, so all get the same bits.
#[cube]
pub(super) fn logits(
    memory: &Memory,
    unit: &Unit,
    turn: usize,
    classes: usize,
    #[comptime] shape: Shape,
) -> Quad<f32> {
    let mut logits = memory.biases(unit, CLASS_BIASES);
    #[unroll]
    for cube in 0..shape.cubes {
        logits += memory.result_in(unit, PARTIAL_LOGITS + turn % 2 * RESULTS, cube);
    }
    #[unroll]
    for i in 0..4usize {
        logits.insert(i, select(unit.row + i / 2 * 8 < classes, logits.extract(i), NEVER));
    }
    logits
}

/// The sum or the maximum of each sample's 16 rows, in both of that sample's places.
#[cube]
fn over_classes(values: Quad<f32>, #[comptime] is_maximum: bool) -> Quad<f32> {
    let mut result = Quad::<f32>::empty();
    #[unroll]
    for sample in 0..2usize {
        let mut own = values.extract(sample);
        #[unroll]
        for round in 0..4u32 {
            let other = if comptime![round == 0] {
                values.extract(comptime![sample + 2])
            } else {
                plane_shuffle_xor(own, comptime![2u32 << round])
            };
            own = if comptime![is_maximum] { own.max(other) } else { own + other };
        }
        result.insert(sample, own);
        result.insert(comptime![sample + 2], own);
    }
    result
}

/// Leaves the three matrices that the gradients are made of, and gives the log of the softmax's denominator.
#[cube]
pub(super) fn backward(
    memory: &mut Memory,
    unit: &Unit,
    sample: usize,
    hidden: &Hidden,
    logits: Quad<f32>,
    target: &Target,
    wanted: &Sequence<Wanted>,
) -> Quad<f32> {
    let largest = over_classes(logits, true);
    let powers = ptx::approximate((logits - largest) * Quad::new(std::f32::consts::LOG2_E), "ex2");
    let total = over_classes(powers, false);
    let probabilities = powers * ptx::approximate(total, "rcp");
    let mut deltas = Quad::<f32>::empty();
    #[unroll]
    for i in 0..4usize {
        let class = unit.row + i / 2 * 8;
        let delta = target.gradient(wanted.index(comptime![i % 2]), class, probabilities.extract(i));
        deltas.insert(i, select(class < target.classes, delta, 0.0f32));
    }
    let deltas = rounded_deltas(deltas, sample);
    let incoming = multiply_result(&memory.square(CLASSIFIER + unit.across_first(TILE_PITCH), true), deltas);
    memory.write_columns(unit, HIDDEN + unit.plane, CHUNK_PITCH, hidden.values);
    memory.write_columns(unit, LOGIT_DELTAS + unit.plane, CHUNK_PITCH, deltas);
    memory.write_columns(
        unit,
        HIDDEN_DELTAS + unit.plane,
        CHUNK_PITCH,
        rounded_deltas(incoming * hidden.derivatives, sample),
    );
    largest + ptx::approximate(total, "lg2") * Quad::new(std::f32::consts::LN_2)
}

/// Records the outcomes of the plane's samples. This lane's first has the number `row`.
#[cube]
pub(super) fn record(
    target: &mut Target,
    unit: &Unit,
    row: usize,
    logits: Quad<f32>,
    log_sums: Quad<f32>,
    wanted: &Sequence<Wanted>,
) {
    let mut of_label = Quad::<f32>::empty();
    let mut live = Quad::<f32>::empty();
    #[unroll]
    for i in 0..4usize {
        let class = unit.row + i / 2 * 8;
        of_label.insert(
            i,
            select(class as u32 == wanted.index(comptime![i % 2]).label, logits.extract(i), 0.0f32),
        );
        live.insert(i, select(class < target.classes, logits.extract(i), 0.0f32));
    }
    let (of_label, sums) = (over_classes(of_label, false), over_classes(live, false));
    let mut ahead = Quad::<f32>::empty();
    #[unroll]
    for i in 0..4usize {
        ahead.insert(
            i,
            beats(
                logits.extract(i),
                unit.row + i / 2 * 8,
                of_label.extract(i),
                wanted.index(comptime![i % 2]).label,
            ),
        );
    }
    let ahead = over_classes(ahead, false);
    if unit.row == 0 {
        #[unroll]
        for i in 0..2usize {
            target.record(
                row + i,
                wanted.index(i),
                log_sums.extract(i),
                of_label.extract(i),
                sums.extract(i),
                ahead.extract(i),
            );
        }
    }
}
