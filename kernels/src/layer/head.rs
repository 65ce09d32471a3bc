//! The classifier, its loss, and the way back into the last hidden layer, in one launch.
//!
//! With few classes these products are too thin for tiles, and no row needs another. So one cube
//! takes a row, or a few, from the hidden layer's output to its delta, where three launches would
//! each wait for the one before.

use cubecl::prelude::*;

use super::backward::{Chain, Slopes};
use crate::dependent_launch::wait_for_launch_before;
use crate::error::{Result, expect_at_most, expect_multiple};
use crate::gpu::units;
use crate::matmul::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::narrow::narrow_one_dithered;
use crate::reduce::{Operation, Team, across_team};
use crate::softmax::{Loss, Target, Wanted, beats};
use crate::{Buffer, Capabilities, Gpu, Matrix, Quad};

const MOST_ROWS: usize = 4;
/// So many units hide a multiprocessor's waits for memory.
const UNITS_A_PROCESSOR: usize = 512;

pub struct Head<'a> {
    pub below: Slopes<'a>,
    pub weights: &'a Matrix,
    pub bias: &'a Buffer,
    pub loss: Loss<'a>,
    /// Gets the logits, and zeros in the padding.
    pub logits: &'a Matrix,
    pub tiling: HeadTiling,
}

/// The rows that a cube takes, and the units that it has if they are wide enough.
#[derive(Clone, Copy, Debug)]
pub struct HeadTiling {
    pub rows: usize,
    pub units: usize,
}

impl HeadTiling {
    /// For so many rows of all models.
    pub fn choose(capabilities: &Capabilities, all_rows: usize) -> Self {
        // Rows that share a cube share its loads of the weights, but leave fewer cubes.
        let rows = if all_rows / MOST_ROWS > capabilities.processors { MOST_ROWS } else { 1 };
        // Each unit has to add its sums to the team's, so teams are only as large as fills the device.
        let most = if capabilities.plane.is_some() { 128 } else { 64 };
        let units = (UNITS_A_PROCESSOR * capabilities.processors / (all_rows / rows)).clamp(32, most);
        Self { rows, units: 1 << units.ilog2() }
    }
}

/// One cube's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Share {
    rows: usize,
    classes: usize,
    team: Team,
}

#[derive(CubeLaunch, CubeType)]
struct Classifier<E: Float> {
    weights: Box<[Quad<E>]>,
    bias: Box<[f32]>,
    logits: Box<[f32]>,
    delta: Box<[E]>,
    /// Quads in a row of the weights.
    quads: usize,
    /// Elements from one model's weights and bias to the next's.
    stride: usize,
}

/// input · weightsᵀ for the cube's rows, row after row, known to every unit.
#[cube]
fn classify<E: Float>(
    input: &[Quad<E>],
    layer: &Classifier<E>,
    model: usize,
    #[comptime] share: Share,
) -> Array<f32> {
    let (rows, classes, team) = comptime![(share.rows, share.classes, share.team)];
    let (groups, quads) = (comptime![(rows * classes).div_ceil(4)], layer.quads);
    let mut sums = Array::<f32>::new(comptime![groups * 4]);
    #[unroll]
    for i in 0..comptime![groups * 4] {
        sums[i] = 0.0f32;
    }
    let mut x = Array::<Quad<f32>>::new(rows);
    for quad in range_stepped(UNIT_POS_X as usize, quads, team.units) {
        #[unroll]
        for row in 0..rows {
            x[row] = Quad::cast_from(input[(CUBE_POS * rows + row) * quads + quad]);
        }
        #[unroll]
        for class in 0..classes {
            let weight =
                Quad::<f32>::cast_from(layer.weights[model * layer.stride / 4 + class * quads + quad]);
            #[unroll]
            for row in 0..rows {
                let at = comptime![row * classes + class];
                #[unroll]
                for lane in 0..4usize {
                    sums[at] = fma(x[row].extract(lane), weight.extract(lane), sums[at]);
                }
            }
        }
    }
    // The team adds up four sums at a time.
    #[unroll]
    for group in 0..groups {
        let mut partial = Quad::<f32>::empty();
        #[unroll]
        for lane in 0..4usize {
            partial.insert(lane, sums[comptime![group * 4 + lane]]);
        }
        let whole = across_team(partial, team, Operation::Sum);
        #[unroll]
        for lane in 0..4usize {
            sums[comptime![group * 4 + lane]] = whole.extract(lane);
        }
    }
    sums
}

/// Records a row's outcome and returns its delta.
#[cube]
fn score(
    logits: &Array<f32>,
    row: usize,
    wanted: &Wanted,
    target: &mut Target,
    #[comptime] classes: usize,
) -> Array<f32> {
    let label = wanted.label;
    let mut largest = logits[0];
    let mut label_logit = 0.0f32;
    #[unroll]
    for class in 0..classes {
        largest = largest.max(logits[class]);
        label_logit = select(label as usize == class, logits[class], label_logit);
    }
    let mut delta = Array::<f32>::new(classes);
    let mut sum = 0.0f32;
    let mut logit_sum = 0.0f32;
    let mut ahead = 0.0f32;
    #[unroll]
    for class in 0..classes {
        delta[class] = (logits[class] - largest).exp();
        sum += delta[class];
        logit_sum += logits[class];
        ahead += beats(logits[class], class, label_logit, label);
    }
    let inverse = 1.0f32 / sum;
    #[unroll]
    for class in 0..classes {
        delta[class] = target.gradient(wanted, class, delta[class] * inverse);
    }
    target.record(row, wanted, largest + sum.ln(), label_logit, logit_sum, ahead);
    delta
}

/// Hands delta · weights for the cube's rows to the layer below.
#[cube]
fn carry_back<E: Float>(
    deltas: &Shared<[f32]>,
    layer: &Classifier<E>,
    below: &mut Chain<E>,
    model: usize,
    #[comptime] share: Share,
) {
    let (rows, classes, team) = comptime![(share.rows, share.classes, share.team)];
    let (first_row, quads) = (CUBE_POS * rows, layer.quads);
    let mut sums = Array::<Quad<f32>>::new(rows);
    for quad in range_stepped(UNIT_POS_X as usize, quads, team.units) {
        #[unroll]
        for row in 0..rows {
            sums[row] = Quad::new(0.0f32);
        }
        #[unroll]
        for class in 0..classes {
            let weight =
                Quad::<f32>::cast_from(layer.weights[model * layer.stride / 4 + class * quads + quad]);
            #[unroll]
            for row in 0..rows {
                sums[row] = fma(Quad::new(deltas[comptime![row * classes + class]]), weight, sums[row]);
            }
        }
        let first = first_row * quads + quad;
        below.finish(
            &Quads { model, row: first_row, col: quad * 4, first, step: quads, row_step: 1usize },
            &sums,
            rows,
        );
    }
}

#[cube(launch_unchecked)]
fn head_kernel<E: Float>(
    mut layer: Classifier<E>,
    mut below: Chain<E>,
    mut target: Target,
    #[comptime] share: Share,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (rows, classes, team) = comptime![(share.rows, share.classes, share.team)];
    let (unit, first_row) = (UNIT_POS_X as usize, CUBE_POS * rows);
    let mut all_logits = Shared::<[f32]>::new_slice(comptime![rows * classes]);
    let mut all_deltas = Shared::<[f32]>::new_slice(comptime![rows * classes]);
    if first_row < target.rows {
        let model = first_row / target.model_rows;
        // These loads travel while the product is summed.
        let wanted = target.wanted(first_row + unit % rows, below.step.regularisation(model).smoothing);
        let mut logits = Array::<f32>::new(classes);
        #[unroll]
        for class in 0..classes {
            logits[class] = layer.bias[model * layer.stride + class];
        }
        let sums = classify::<E>(&below.output, &layer, model, share);

        // One unit scores each row. Indexing its sums at run time would move them out of registers.
        if unit < rows {
            #[unroll]
            for i in 0..comptime![rows * classes] {
                logits[comptime![i % classes]] += select(unit == comptime![i / classes], sums[i], 0.0f32);
            }
            let delta = score(&logits, first_row + unit, &wanted, &mut target, classes);
            #[unroll]
            for class in 0..classes {
                all_logits[unit * classes + class] = logits[class];
                all_deltas[unit * classes + class] = delta[class];
            }
        }
        sync_cube();

        for col in range_stepped(unit, target.cols, team.units) {
            #[unroll]
            for row in 0..rows {
                let (from, to) =
                    (row * classes + col.min(classes - 1), (first_row + row) * target.cols + col);
                layer.logits[to] = select(col < classes, all_logits[from], 0.0f32);
                layer.delta[to] = narrow_one_dithered::<E>(
                    select(col < classes, all_deltas[from], 0.0f32),
                    first_row - model * target.model_rows + row,
                );
            }
        }
        carry_back::<E>(&all_deltas, &layer, &mut below, model, share);
    }
}

impl Head<'_> {
    /// Each unit keeps a sum for every class of every row in registers.
    const MAX_CLASSES: usize = 16;
    const BUFFERS: usize = 10;

    /// Whether one launch can do. If not, it takes a product, a softmax and a `Backward`.
    pub fn suits(capabilities: &Capabilities, classes: usize) -> bool {
        classes <= Self::MAX_CLASSES && Self::BUFFERS <= capabilities.max_buffers
    }

    pub fn launch(&self, gpu: &Gpu) -> Result<()> {
        let Self { below, weights, bias, loss, logits, tiling } = *self;
        let (element, [models, outputs, width], rows) = (weights.element(), weights.shape(), logits.rows());
        expect_at_most("classes of a fused head", Self::MAX_CLASSES, loss.classes)?;
        expect_at_most("buffers of a fused head", gpu.capabilities.max_buffers, Self::BUFFERS)?;
        expect_multiple("most rows of a head's cube", tiling.rows, MOST_ROWS)?;
        below.output.expect("input of the head", element, [models, rows, width])?;
        loss.delta.expect("delta of the head", element, [models, rows, outputs])?;
        weights.expect_bias(bias, outputs)?;
        let layer = ClassifierLaunch::new(
            weights.arg(),
            bias.arg(),
            logits.arg(),
            loss.delta.arg(),
            width / 4,
            weights.stride(),
        );
        let (chain, target) = (below.chain()?, loss.target(logits)?);
        let team = Team::new(&gpu.capabilities, (width / 4).min(tiling.units));
        // SAFETY: every buffer was checked against the rows, the width and the classes above, and
        // padded rows come in whole shares.
        unsafe {
            head_kernel::launch_unchecked(
                &gpu.client,
                gpu.grid(models * rows / tiling.rows),
                units(team.units),
                layer,
                chain,
                target,
                Share { rows: tiling.rows, classes: loss.classes, team },
                element.storage(),
            )
        };
        Ok(())
    }
}
