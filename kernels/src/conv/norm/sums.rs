//! Two sums for each channel, over one slice of a batch.

use cubecl::prelude::*;

use super::shape::{BatchNorm, INVERSE_DEVIATION, MEAN, NormBuffers, SLICE_SUMS, Scratch, UNITS};
use crate::batch::NO_LABEL;
use crate::conv::batch::{Batch, Models};
use crate::conv::features::{Deltas, DeltasLaunch};
use crate::conv::map::Pixel;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::Result;
use crate::gpu::units;
use crate::reduce::Operation;
use crate::reduce::tree::tree;
use crate::{Buffer, Gpu, Quad};

/// A value near a channel's mean: that of the model's first pixel. The forward sums are of the distances from
/// it, so that the variance does not drown in the rounding of a large mean.
#[cube]
pub(super) fn pivot<E: Float>(
    input: &[Quad<E>],
    first_sample: usize,
    quad: usize,
    #[comptime] norm: BatchNorm,
) -> Quad<f32> {
    Quad::<f32>::cast_from(input[first_sample * comptime![norm.input.pitch / 4] + quad])
}

/// A window's four inputs. A corner that an odd edge cuts off repeats a pixel, for the caller to ignore.
#[cube]
pub(super) fn inputs_of<E: Float>(
    input: &[Quad<E>],
    window: &Pixel,
    quad: usize,
    #[comptime] norm: BatchNorm,
) -> Array<Quad<f32>> {
    let map = comptime![norm.input];
    let mut inputs = Array::<Quad<f32>>::new(4usize);
    #[unroll]
    for corner in 0..4usize {
        inputs[corner] = Quad::cast_from(input[window.corner(corner).clamped(map).place(map, 4usize) + quad]);
    }
    inputs
}

/// The deltas of a window's four pixels. An odd edge that the pool drops gets zeros.
#[cube]
pub(super) fn deltas_of<E: Float>(
    deltas: &Deltas<E>,
    window: &Pixel,
    quad: usize,
    #[comptime] norm: BatchNorm,
) -> Array<Quad<f32>> {
    let map = comptime![norm.output];
    let (y, x) = if comptime![norm.pools] {
        (window.y.min(map.height - 1), window.x.min(map.width - 1))
    } else {
        (window.y, window.x)
    };
    let mut corners = deltas.of_corners(&Pixel { sample: window.sample, y, x }, quad, map);
    #[unroll]
    for corner in 0..4usize {
        corners[corner] = select(y == window.y && x == window.x, corners[corner], Quad::new(0.0f32));
    }
    corners
}

#[cube(launch_unchecked)]
fn norm_sums_kernel<E: Float>(
    input: &[Quad<E>],
    // One for the backward pass, and none for the forward pass.
    deltas: Sequence<Deltas<E>>,
    labels: &[u32],
    mut scratch: Scratch,
    models: Models,
    #[comptime] norm: BatchNorm,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (map, directions) = (comptime![norm.input], deltas.len());
    let (across, strips, down) = comptime![(map.strip_quads(), map.strips(), UNITS / map.strip_quads())];
    let unit = UNIT_POS_X as usize;
    let (model, slice) = (CUBE_POS / strips / scratch.slices, CUBE_POS / strips % scratch.slices);
    let quad = CUBE_POS % strips * across + unit % across;
    let is_live = quad < comptime![map.quads()] && model < models.count;

    let mut sum = Quad::new(0.0f32);
    let mut product_sum = Quad::new(0.0f32);
    if is_live {
        let (first_sample, first_label) = (model * models.samples, models.first_input(model));
        let (centre, scale) = if comptime![directions > 0] {
            (scratch.get(model, MEAN, quad), scratch.get(model, INVERSE_DEVIATION, quad))
        } else {
            (pivot::<E>(input, first_sample, quad, norm), Quad::new(1.0f32))
        };
        let mut next = slice * down + unit / across;
        while next < models.samples * comptime![norm.windows()] {
            let own = Pixel::nth(next, comptime![map.windows(false)]);
            let window = Pixel { sample: first_sample + own.sample, y: own.y, x: own.x };
            let is_sample = labels[first_label + own.sample] != NO_LABEL;
            let mut inputs = inputs_of::<E>(input, &window, quad, norm);
            let mut terms = Array::<Quad<f32>>::new(4usize);
            #[unroll]
            for corner in 0..4usize {
                inputs[corner] = (inputs[corner] - centre) * scale;
                terms[corner] = inputs[corner];
            }
            #[unroll]
            for direction in 0..directions {
                let corners = deltas_of::<E>(deltas.index(direction), &window, quad, norm);
                #[unroll]
                for corner in 0..4usize {
                    terms[corner] = corners[corner];
                }
            }
            #[unroll]
            for corner in 0..4usize {
                let counts = is_sample && window.corner(corner).is_in(map);
                sum += select(counts, terms[corner], Quad::new(0.0f32));
                product_sum += select(counts, terms[corner] * inputs[corner], Quad::new(0.0f32));
            }
            next += scratch.slices * down;
        }
    }
    let total = tree(sum, UNITS, across, Operation::Sum);
    let product_total = tree(product_sum, UNITS, across, Operation::Sum);
    if is_live && unit < across {
        scratch.set(model, SLICE_SUMS + 2 * slice, quad, total);
        scratch.set(model, SLICE_SUMS + 2 * slice + 1, quad, product_total);
    }
}

/// [`BatchNorm::check`] has checked the buffers.
pub(super) fn launch(
    gpu: &Gpu,
    norm: BatchNorm,
    batch: Batch,
    buffers: &NormBuffers,
    labels: &Buffer,
    is_backward: bool,
) -> Result<()> {
    let deltas = is_backward.then(|| DeltasLaunch::of(&buffers.output, norm.pools)).into_iter().collect();
    let grid = gpu.grid(batch.group.models * norm.slices(gpu, batch) * norm.input.strips());
    let (input, scratch, models) = (&buffers.input.values, norm.scratch(gpu, batch, buffers), batch.arg()?);
    // SAFETY: only pixels inside the maps are read, and spare cubes write nothing.
    unsafe {
        norm_sums_kernel::launch_unchecked(
            &gpu.client,
            grid,
            units(UNITS),
            input.arg(),
            deltas,
            labels.arg(),
            scratch,
            models,
            norm,
            input.element().storage(),
        )
    };
    Ok(())
}
