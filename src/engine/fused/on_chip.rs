//! Steps of a network that is small enough to stay on the chip. One launch takes many of them.

use std::ops::Range;

use mnist_gpu_kernels::batch::{self, Recipes, Samples, Window};
use mnist_gpu_kernels::layer::Group;
use mnist_gpu_kernels::on_chip::{Network, OnChip, Steps};
use mnist_gpu_kernels::step::Slot;
use mnist_gpu_kernels::{Buffer, Element, Gpu, padded, reduce};

use super::layout::Layout;
use super::step::{Step, rule_of, tuned_models};
use crate::Result;
use crate::engine::Plan;
use crate::engine::sets::plain;

/// A launch reads and writes all state, which takes as long as four steps. It takes so many samples of all its
/// models together, within these bounds on its steps.
const LAUNCH_ROWS: usize = 4 << 20;
const STEPS_A_LAUNCH: Range<usize> = 64..512;
/// The values of a launch's inputs: for one order of samples so many, which stay in L2, and at most so many.
const INPUTS_A_BATCH: usize = 16 << 20;
const MOST_INPUTS: usize = 256 << 20;

/// The network as the on-chip kernel takes it, if that can run it and would be faster.
pub fn lower(gpu: &Gpu, element: Element, layout: &Layout, plan: &Plan) -> Option<OnChip> {
    let network = Network {
        layers: layout.nodes.iter().map(|placed| placed.dense).collect::<Option<_>>()?,
        activation: layout.nodes[0].node.activation,
        rule: rule_of(plan),
        batch_rows: padded(plan.batch),
    };
    let fastest = network.faster_on_chip(&gpu.capabilities, tuned_models(plan, layout.group));
    fastest.filter(|_| element == Element::Bf16 && plan.micro_batches == 1)
}

pub fn steps_a_launch(plan: &Plan, models: usize) -> usize {
    (LAUNCH_ROWS / (models * padded(plan.batch))).clamp(STEPS_A_LAUNCH.start, STEPS_A_LAUNCH.end)
}

/// Launches the steps, and gives the buffer that gets each one's tallies.
pub fn launch(
    gpu: &Gpu,
    network: &OnChip,
    step: &Step,
    samples: &Samples,
    plans: &[Plan],
    steps: Range<usize>,
) -> Result<Buffer> {
    let (plan, group @ Group { models, batches }) = (&plans[0], step.passes.layout.group);
    let (batch_rows, width) = (padded(plan.batch), padded(plan.network.pixels()));
    let recipes: Vec<_> =
        plans[..batches].iter().map(|plan| plan.recipe(plan.epoch_of(steps.start))).collect();
    // Without distortions, all orders can read one copy of the samples.
    let is_listed = batches > 1
        && recipes.iter().all(|recipe| recipe.distortion.is_none())
        && samples.len() * width <= MOST_INPUTS;
    let room = if is_listed { usize::MAX } else { (batches * INPUTS_A_BATCH).min(MOST_INPUTS) };
    let longest = (room / (batches * batch_rows * width)).clamp(1, steps_a_launch(plan, models));
    let (recipes, most_rows) = (Recipes::upload(gpu, &recipes)?, longest * batches * batch_rows);

    let image_rows = if is_listed { padded(samples.len()) } else { most_rows };
    let images = gpu.empty(Element::Bf16, image_rows * width)?;
    let (labels, rows) =
        (gpu.empty(Element::U32, most_rows.max(image_rows))?, gpu.empty(Element::U32, most_rows)?);
    if is_listed {
        let (stored, whole) = (
            Recipes::upload(gpu, &[plain(plan.normalisation)])?,
            Window { first: 0, batch: image_rows, batch_rows: image_rows },
        );
        batch::gather(gpu, samples, &stored, whole, &images.matrix(0, image_rows, width)?, &labels)?;
    }
    let outcomes = &gpu.empty(Element::F32, longest * models * batch_rows * 4)?;
    let totals = gpu.empty(Element::F32, steps.len() * models * 4)?;
    let length = steps.len().div_ceil(steps.len().div_ceil(longest));
    for first in steps.clone().step_by(length) {
        let (count, done) = (length.min(steps.end - first), first - steps.start);
        let (window, all_rows) = (
            Window { first: plan.positions(first).start, batch: plan.batch, batch_rows },
            count * batches * batch_rows,
        );
        let images = &images.matrix(0, if is_listed { image_rows } else { all_rows }, width)?;
        if is_listed {
            batch::list(gpu, samples, &recipes, window, &rows.slice(0, all_rows)?, &labels)?;
        } else {
            batch::gather(gpu, samples, &recipes, window, images, &labels)?;
        }
        // The device works on one launch while the host works out the parameters of the next.
        let parameters =
            Slot { buffer: &step.upload_parameters(gpu, plans, first..first + count)?, index: 0 };
        let (rows, class_weights) = (is_listed.then_some(&rows), step.passes.class_weights.as_ref());
        network.launch(
            gpu,
            &step.optimizer,
            Steps { count, group, images, rows, labels: &labels, class_weights, parameters, outcomes },
        )?;
        reduce::tally(gpu, outcomes, batch_rows, &totals, done * models..(done + count) * models)?;
    }
    Ok(totals)
}
