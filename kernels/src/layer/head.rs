//! The classifier, its loss, and the way back into the last hidden layer, in one launch.
//!
//! With few classes these products are too thin for tiles, and no row needs another. So one cube
//! takes one row from the hidden layer's output to its delta, where three launches would each
//! wait for the one before.

use cubecl::prelude::*;

use super::backward::{Chain, Slopes};
use crate::error::{Result, expect_at_most};
use crate::gpu::units;
use crate::matmul::tile::{Epilogue, EpilogueExpand, Quads};
use crate::narrow::narrow_one_dithered;
use crate::reduce::{Operation, Team, across_team, sum_lanes};
use crate::softmax::{Loss, Target, beats};
use crate::{Buffer, Element, Gpu, Matrix, Quad};

/// Every unit works out the softmax for itself, so a larger team would mostly repeat that.
const MOST_UNITS: usize = 64;

pub struct Head<'a> {
    pub below: Slopes<'a>,
    pub weights: &'a Matrix,
    pub bias: &'a Buffer,
    pub loss: Loss<'a>,
    /// Gets the logits, and zeros in the padding.
    pub logits: &'a Matrix,
}

/// This row's logits, known to every unit.
#[cube]
fn classify<E: Float>(
    input: &[Quad<E>],
    weights: &[Quad<E>],
    bias: &[Quad<f32>],
    quads: usize,
    #[comptime] classes: usize,
    #[comptime] team: Team,
) -> Array<f32> {
    let groups = comptime![classes.div_ceil(4)];
    let mut products = Array::<Quad<f32>>::new(comptime![groups * 4]);
    #[unroll]
    for class in 0..comptime![groups * 4] {
        products[class] = Quad::new(0.0f32);
    }
    for quad in range_stepped(UNIT_POS_X as usize, quads, team.units) {
        let x = Quad::<f32>::cast_from(input[CUBE_POS * quads + quad]);
        #[unroll]
        for class in 0..classes {
            products[class] = fma(x, Quad::cast_from(weights[class * quads + quad]), products[class]);
        }
    }
    let mut logits = Array::new(comptime![groups * 4]);
    #[unroll]
    for group in 0..groups {
        let mut partial = Quad::<f32>::empty();
        #[unroll]
        for lane in 0..4usize {
            partial.insert(lane, sum_lanes(products[comptime![group * 4 + lane]]));
        }
        let sums = bias[group] + across_team(partial, team, Operation::Sum);
        #[unroll]
        for lane in 0..4usize {
            logits[comptime![group * 4 + lane]] = sums.extract(lane);
        }
    }
    logits
}

/// Records this row's outcome and returns its delta. Each unit works it out for itself, which
/// is quicker than sharing it.
#[cube]
fn score(logits: &Array<f32>, label: u32, target: &mut Target, #[comptime] classes: usize) -> Array<f32> {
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
    let share = 1.0f32 / sum;
    #[unroll]
    for class in 0..classes {
        delta[class] = target.gradient(label, class, delta[class] * share);
    }
    if UNIT_POS_X == 0 {
        target.record(label, largest + sum.ln(), label_logit, logit_sum, ahead);
    }
    delta
}

/// `values[at]`, or 0 past the end. Indexing by a run-time value would move them out of registers.
#[cube]
fn pick(values: &Array<f32>, at: usize, #[comptime] count: usize) -> f32 {
    let mut picked = 0.0f32;
    #[unroll]
    for i in 0..count {
        picked = select(at == i, values[i], picked);
    }
    picked
}

#[derive(CubeLaunch, CubeType)]
struct Classifier<E: Float> {
    weights: Box<[Quad<E>]>,
    bias: Box<[Quad<f32>]>,
    logits: Box<[f32]>,
    delta: Box<[E]>,
    /// Quads in a row of the weights.
    quads: usize,
}

#[cube(launch_unchecked)]
fn head_kernel<E: Float>(
    mut layer: Classifier<E>,
    mut below: Chain<E>,
    mut target: Target,
    #[comptime] classes: usize,
    #[comptime] team: Team,
    #[define(E)] _element: StorageType,
) {
    if CUBE_POS < target.rows {
        let (unit, quads, label) = (UNIT_POS_X as usize, layer.quads, target.labels[CUBE_POS]);
        let logits = classify::<E>(&below.output, &layer.weights, &layer.bias, quads, classes, team);
        let delta = score(&logits, label, &mut target, classes);
        for class in range_stepped(unit, target.cols, team.units) {
            layer.logits[CUBE_POS * target.cols + class] = pick(&logits, class, classes);
            layer.delta[CUBE_POS * target.cols + class] =
                narrow_one_dithered::<E>(pick(&delta, class, classes), CUBE_POS);
        }
        let mut sum = Array::new(1usize);
        for quad in range_stepped(unit, quads, team.units) {
            sum[0] = Quad::new(0.0f32);
            #[unroll]
            for class in 0..classes {
                sum[0] = fma(
                    Quad::new(delta[class]),
                    Quad::cast_from(layer.weights[class * quads + quad]),
                    sum[0],
                );
            }
            below.finish(&Quads::single(CUBE_POS * quads + quad), &sum, 1usize);
        }
    }
}

impl Head<'_> {
    /// Each unit keeps a sum for every class in registers.
    pub const MAX_CLASSES: usize = 16;

    pub fn launch<R: Runtime>(&self, gpu: &Gpu<R>) -> Result<()> {
        let Self { below, weights, bias, loss, logits } = *self;
        let (element, rows, width) = (weights.element(), logits.rows(), weights.cols());
        expect_at_most("classes of a fused head", Self::MAX_CLASSES, loss.classes)?;
        below.output.expect("input of the head", element, rows, width)?;
        loss.delta.expect("delta of the head", element, rows, weights.rows())?;
        bias.expect("bias", Element::F32, weights.rows())?;
        let layer =
            ClassifierLaunch::new(weights.arg(), bias.arg(), logits.arg(), loss.delta.arg(), width / 4);
        let (chain, target, team) =
            (below.chain()?, loss.target(logits)?, Team::new(&gpu.can, (width / 4).min(MOST_UNITS)));
        // SAFETY: every buffer was checked against the rows, the width and the classes above.
        unsafe {
            head_kernel::launch_unchecked(
                &gpu.client,
                gpu.grid(rows),
                units(team.units),
                layer,
                chain,
                target,
                loss.classes,
                team,
                element.storage(),
            )
        };
        Ok(())
    }
}
