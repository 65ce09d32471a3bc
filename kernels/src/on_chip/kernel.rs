//! The loop over the chunks, and its launcher.

use cubecl::prelude::*;

use super::briefing::Briefing;
use super::chunks::{self, Chunks, ChunksLaunch};
use super::fragments::Unit;
use super::head::{self, Widths, WidthsLaunch};
use super::memory::Memory;
use super::network::{Network, OnChip};
use super::parameters::{Parameters, ParametersLaunch};
use super::shape::{Shape, UNITS};
use super::state::State;
use super::{first_layer, gradients, loss};
use crate::error::{Result, expect_at_least, expect_eq};
use crate::gpu::units;
use crate::layer::Group;
use crate::optimizer::Optimizer;
use crate::softmax::{Target, TargetLaunch};
use crate::step::{Slot, Step};
use crate::{Buffer, Element, Gpu, Matrix, ptx};

/// The samples and settings of some steps. Batches lie step by step, as [`gather`](crate::batch::gather) leaves them.
#[derive(Clone, Copy)]
pub struct Steps<'a> {
    pub count: usize,
    pub group: Group,
    pub images: &'a Matrix,
    /// For each row of each batch, its row of the images, as [`list`](crate::batch::list) gives them for these
    /// images. Without this the images are the batches.
    pub rows: Option<&'a Buffer>,
    pub labels: &'a Buffer,
    pub class_weights: Option<&'a Buffer>,
    /// The first step's parameters. The other steps' follow them.
    pub parameters: Slot<'a>,
    /// It gets the four numbers of [`Loss::outcomes`](crate::softmax::Loss::outcomes) for each row of each model.
    pub outcomes: &'a Buffer,
}

#[cube(launch_unchecked, cluster_dim = units(shape.cubes))]
fn on_chip_kernel(
    mut parameters: Parameters,
    chunks: Chunks,
    mut target: Target,
    steps: Step,
    widths: Widths,
    #[comptime] shape: Shape,
) {
    let (unit, has_two_buffers) = (Unit::new(shape), comptime![shape.image_buffers() == 2]);
    let memory = Memory::new(&unit, shape);
    let mut state = State::new(&memory);
    if !unit.has_first_layer() {
        chunks.announce(&memory, &unit, 0usize, &chunks.look_up(&unit, 0usize, shape));
    }
    parameters.load(&mut state, &unit);
    gradients::publish(&state, &memory, &unit);
    // Every cube's zeros and mbarriers are in place before any cube sends it something.
    ptx::fence_proxy_async();
    sync_cube();
    ptx::sync_cluster();
    chunks.fetch(&memory, &unit, 0usize);
    if comptime![has_two_buffers] {
        ptx::cluster_arrive();
    }

    for turn in 0..chunks.turns {
        if unit.has_first_layer() {
            chunks::wait(&memory, turn);
            first_layer::forward(&state, &memory, &unit, turn);
        } else {
            // The turn before is recorded while these reads are under way.
            let (slot, first_row) = (chunks.slot(&unit, turn, shape), chunks.first_row(&unit, turn, shape));
            let briefing = Briefing::read(&unit, &steps, slot, &target, first_row);
            let next_images = chunks.look_up(&unit, turn + 1, shape);
            if turn > 0 {
                loss::record(&memory, &unit, &chunks, turn - 1, &mut target);
            }
            briefing.write(&memory, &unit, turn);
            chunks.announce(&memory, &unit, turn + 1, &next_images);
            if comptime![has_two_buffers] {
                ptx::cluster_wait();
            }
        }
        sync_cube();
        head::run(&memory, &unit, &widths, turn);
        if comptime![has_two_buffers] {
            chunks.fetch(&memory, &unit, turn + 1);
        }
        sync_cube();
        gradients::add(&mut state, &memory, &unit, turn);

        // The cluster's barrier frees the images and the mailboxes. With two buffers, nobody has to wait for it yet.
        ptx::cluster_arrive();
        if comptime![!has_two_buffers] {
            ptx::cluster_wait();
            chunks.fetch(&memory, &unit, turn + 1);
        }
        if (turn + 1) % shape.chunks == 0 {
            gradients::finish(&mut state, &memory, &unit, turn);
        }
    }
    if comptime![has_two_buffers] {
        ptx::cluster_wait();
    }
    if !unit.has_first_layer() {
        loss::record(&memory, &unit, &chunks, chunks.turns - 1, &mut target);
    }
    parameters.store(&state, &unit);
}

impl OnChip {
    /// Takes the steps with each of the optimizer's models.
    pub fn launch(&self, gpu: &Gpu, optimizer: &Optimizer, steps: Steps) -> Result<()> {
        let Steps {
            count,
            group: Group { models, batches },
            images,
            rows,
            labels,
            class_weights,
            outcomes,
            ..
        } = steps;
        let (Network { layers, batch_rows, rule, .. }, shape) = (&self.network, self.shape);
        let (all_rows, stride) = (count * batches * batch_rows, optimizer.weights.len() / optimizer.models);
        optimizer.check()?;
        expect_eq("rule of the optimizer", *rule, optimizer.rule)?;
        expect_eq("models of the optimizer", models, optimizer.models)?;
        expect_eq("type of the operands", Element::Bf16, optimizer.operands.element())?;
        expect_at_least("steps, models and batches", 1, count * models * batches)?;
        for layer in layers {
            expect_at_least(
                "parameters of a model",
                (layer.weights + layer.outputs * layer.inputs).max(layer.bias + layer.outputs),
                stride,
            )?;
        }
        let image_rows = if rows.is_some() { images.rows() } else { all_rows };
        images.expect("images", Element::Bf16, [1, image_rows, layers[0].inputs])?;
        rows.iter()
            .chain([&labels])
            .try_for_each(|list| list.expect("rows and labels", Element::U32, all_rows))?;
        outcomes.expect("outcomes", Element::F32, count * models * batch_rows * 4)?;
        class_weights
            .iter()
            .try_for_each(|weights| weights.expect("class weights", Element::F32, shape.classes))?;

        let buffers = [&optimizer.weights].into_iter().chain(&optimizer.moments).map(Buffer::arg).collect();
        let shares = gpu.upload_words(bytemuck::cast_slice(&self.shares()))?;
        let parameters = ParametersLaunch::new(buffers, optimizer.operands.arg(), stride, shares.arg());
        let (listed, is_listed) = (rows.unwrap_or(labels).arg(), rows.is_some().into());
        let chunks = ChunksLaunch::new(
            images.arg(),
            images.cols(),
            listed,
            is_listed,
            count * shape.chunks,
            models,
            batches,
        );
        let target = TargetLaunch::of_rows(labels, class_weights, outcomes, shape.classes);
        let (step, widths) =
            (steps.parameters.arg(count * models)?, WidthsLaunch::new(layers[0].live[0], layers[1].live[0]));
        let grid = CubeCount::Static((models * shape.cubes) as u32, 1, 1);
        // SAFETY: the buffers were checked above, tiles lie within the layers' padding, and `list` names only images that exist.
        unsafe {
            on_chip_kernel::launch_unchecked(
                &gpu.client,
                grid,
                units(UNITS),
                parameters,
                chunks,
                target,
                step,
                widths,
                shape,
            )
        };
        Ok(())
    }
}
