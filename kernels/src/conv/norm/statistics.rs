//! From the slices' sums to each channel's statistics, or to the gradients of its γ and β.

use cubecl::prelude::*;

use super::shape::{
    BatchNorm, INVERSE_DEVIATION, MEAN, MEAN_DELTA, MEAN_PRODUCT, NormBuffers, SLICE_SUMS, Scratch, UNITS,
};
use super::sums::pivot;
use crate::batch::NO_LABEL;
use crate::conv::accumulated::Accumulated;
use crate::conv::batch::{Batch, Models};
use crate::dependent_launch::wait_for_launch_before;
use crate::error::Result;
use crate::gpu::units;
use crate::reduce::{Operation, Team, across_team};
use crate::{Buffer, Gpu, Quad};

/// A quad of channels' two sums over the whole batch, and the number of values in each.
#[derive(CubeType)]
struct Totals {
    sum: Quad<f32>,
    product_sum: Quad<f32>,
    count: f32,
}

/// Every unit of the cube must call it.
#[cube]
fn totals(
    scratch: &Scratch,
    labels: &[u32],
    models: &Models,
    model: usize,
    quad: usize,
    #[comptime] norm: BatchNorm,
    #[comptime] team: Team,
) -> Totals {
    let mut sum = Quad::new(0.0f32);
    let mut product_sum = Quad::new(0.0f32);
    for slice in range_stepped(UNIT_POS_X as usize, scratch.slices, UNITS) {
        sum += scratch.get(model, SLICE_SUMS + 2 * slice, quad);
        product_sum += scratch.get(model, SLICE_SUMS + 2 * slice + 1, quad);
    }
    let mut samples = 0.0f32;
    for sample in range_stepped(UNIT_POS_X as usize, models.samples, UNITS) {
        samples += f32::cast_from(labels[models.first_input(model) + sample] != NO_LABEL);
    }
    Totals {
        sum: across_team(sum, team, Operation::Sum),
        product_sum: across_team(product_sum, team, Operation::Sum),
        count: across_team(Quad::new(samples), team, Operation::Sum).extract(0usize)
            * comptime![norm.input.pixels() as f32],
    }
}

#[cube]
fn set_statistics(scratch: &mut Scratch, model: usize, quad: usize, mean: Quad<f32>, variance: Quad<f32>) {
    scratch.set(model, MEAN, quad, mean);
    scratch.set(
        model,
        INVERSE_DEVIATION,
        quad,
        Quad::new(1.0f32) / (variance + Quad::new(BatchNorm::EPSILON)).sqrt(),
    );
}

/// A cube for each quad of each model.
#[cube(launch_unchecked)]
fn norm_statistics_kernel<E: Float>(
    input: &[Quad<E>],
    labels: &[u32],
    running: &mut [Quad<f32>],
    mut scratch: Scratch,
    models: Models,
    #[comptime] norm: BatchNorm,
    #[comptime] team: Team,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let quads = comptime![norm.input.quads()];
    let (model, quad) = (CUBE_POS / quads, CUBE_POS % quads);
    if model < models.count {
        let totals = totals(&scratch, labels, &models, model, quad, norm, team);
        if UNIT_POS_X == 0 {
            let count = Quad::new(totals.count.max(1.0f32));
            let offset = totals.sum / count;
            let mean = pivot::<E>(input, model * models.samples, quad, norm) + offset;
            let variance = (totals.product_sum / count - offset * offset).max(Quad::new(0.0f32));
            set_statistics(&mut scratch, model, quad, mean, variance);
            // One value has no variance to estimate.
            if totals.count > 1.0f32 {
                let (at, momentum) = (model * models.stride / 4 + quad, Quad::new(BatchNorm::MOMENTUM));
                let unbiased = variance * Quad::new(totals.count / (totals.count - 1.0f32));
                let (old_mean, old_variance) = (running[at], running[at + quads]);
                running[at] = old_mean + momentum * (mean - old_mean);
                running[at + quads] = old_variance + momentum * (unbiased - old_variance);
            }
        }
    }
}

/// A unit for each quad of each model.
#[cube(launch_unchecked)]
fn running_statistics_kernel(running: &[Quad<f32>], mut scratch: Scratch, models: Models, quads: usize) {
    let (model, quad) = (ABSOLUTE_POS / quads, ABSOLUTE_POS % quads);
    if model < models.count {
        let at = model * models.stride / 4 + quad;
        set_statistics(&mut scratch, model, quad, running[at], running[at + quads]);
    }
}

/// A cube for each quad of each model. The gradients of a model's γ begin at `start + model * pitch` quads.
#[cube(launch_unchecked)]
fn norm_gradients_kernel(
    labels: &[u32],
    gradients: &mut [Quad<f32>],
    mut scratch: Scratch,
    models: Models,
    start: usize,
    pitch: usize,
    #[comptime] norm: BatchNorm,
    #[comptime] team: Team,
) {
    wait_for_launch_before();
    let quads = comptime![norm.input.quads()];
    let (model, quad) = (CUBE_POS / quads, CUBE_POS % quads);
    if model < models.count {
        let totals = totals(&scratch, labels, &models, model, quad, norm, team);
        if UNIT_POS_X == 0 {
            let (at, count) = (start + model * pitch + quad, Quad::new(totals.count.max(1.0f32)));
            scratch.set(model, MEAN_DELTA, quad, totals.sum / count);
            scratch.set(model, MEAN_PRODUCT, quad, totals.product_sum / count);
            gradients[at] += totals.product_sum;
            gradients[at + quads] += totals.sum;
        }
    }
}

/// [`BatchNorm::check`] has checked the buffers, here and below.
pub(super) fn forward(
    gpu: &Gpu,
    norm: BatchNorm,
    batch: Batch,
    buffers: &NormBuffers,
    labels: Option<&Buffer>,
) -> Result<()> {
    let (scratch, models, running) = (norm.scratch(gpu, batch, buffers), batch.arg()?, buffers.running.arg());
    let (client, input, quads) = (&gpu.client, &buffers.input.values, norm.input.quads());
    let Some(labels) = labels else {
        let (grid, cube) = gpu.one_unit_each(batch.group.models * quads);
        // SAFETY: spare units do nothing.
        unsafe {
            running_statistics_kernel::launch_unchecked(client, grid, cube, running, scratch, models, quads)
        };
        return Ok(());
    };
    let (grid, team) =
        (gpu.grid(batch.group.models * quads), Team { units: UNITS, plane: gpu.capabilities.plane });
    // SAFETY: spare cubes do nothing.
    unsafe {
        norm_statistics_kernel::launch_unchecked(
            client,
            grid,
            units(UNITS),
            input.arg(),
            labels.arg(),
            running,
            scratch,
            models,
            norm,
            team,
            input.element().storage(),
        )
    };
    Ok(())
}

pub(super) fn backward(
    gpu: &Gpu,
    norm: BatchNorm,
    batch: Batch,
    buffers: &NormBuffers,
    labels: &Buffer,
    to: Accumulated,
) -> Result<()> {
    let (scratch, models, pitch) =
        (norm.scratch(gpu, batch, buffers), batch.arg()?, to.pitch(batch, norm.parameters())?);
    let grid = gpu.grid(batch.group.models * norm.input.quads());
    let team = Team { units: UNITS, plane: gpu.capabilities.plane };
    // SAFETY: `pitch` checked the gradients, and spare cubes do nothing.
    unsafe {
        norm_gradients_kernel::launch_unchecked(
            &gpu.client,
            grid,
            units(UNITS),
            labels.arg(),
            to.gradients.arg(),
            scratch,
            models,
            to.start / 4,
            pitch / 4,
            norm,
            team,
        )
    };
    Ok(())
}
