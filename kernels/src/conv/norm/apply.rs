//! Normalises each pixel, or carries its delta back. A unit takes a 2×2 window of pixels and four channels.

use cubecl::prelude::*;

use super::shape::{BatchNorm, INVERSE_DEVIATION, MEAN, MEAN_DELTA, MEAN_PRODUCT, NormBuffers, Scratch};
use super::sums::{deltas_of, inputs_of};
use crate::activation::{Derivative, activate, derivative_at, dropout_bits, dropout_factors};
use crate::batch::NO_LABEL;
use crate::conv::batch::{Batch, Models};
use crate::conv::features::{Deltas, DeltasLaunch, Written, WrittenLaunch, unpadded};
use crate::conv::map::Pixel;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::Result;
use crate::layer::Dropout;
use crate::narrow::narrow_dithered;
use crate::step::Step;
use crate::{Buffer, Gpu, Quad, random};

/// Which dropout masks to draw, as a dense layer would.
#[derive(CubeLaunch, CubeType)]
struct Masks {
    step: Step,
    layer: u32,
    first_row: usize,
}

#[cube]
impl Masks {
    fn factors(&self, model: usize, row: usize, quad: usize) -> Quad<f32> {
        let step = self.step.regularisation(model);
        let mut dropped = 0u32;
        if step.dropout_rate > 0.0f32 {
            let key = random::draw(step.dropout_key, self.layer);
            dropped = dropout_bits(key, self.first_row + row, 1usize, 1usize, quad * 4, step.dropout_rate);
        }
        dropout_factors(dropped, step.dropout_scale)
    }
}

/// The input, and what it is normalised with.
#[derive(CubeLaunch, CubeType)]
struct Normalised<E: Float> {
    input: Box<[Quad<E>]>,
    parameters: Box<[Quad<f32>]>,
    scratch: Scratch,
    models: Models,
}

#[cube(launch_unchecked)]
fn norm_kernel<E: Float>(
    layer: Normalised<E>,
    mut output: Written<E>,
    masks: Masks,
    #[comptime] norm: BatchNorm,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (map, quads) = comptime![(norm.output, norm.input.quads())];
    let window = Pixel::nth(ABSOLUTE_POS / quads, comptime![norm.input.windows(norm.pools)]);
    let (model, quad) = (window.sample / layer.models.samples, ABSOLUTE_POS % quads);
    if model < layer.models.count {
        let inputs = inputs_of::<E>(&layer.input, &window, quad, norm);
        let (at, mean) = (model * layer.models.stride / 4 + quad, layer.scratch.get(model, MEAN, quad));
        let scale = layer.parameters[at] * layer.scratch.get(model, INVERSE_DEVIATION, quad);
        let shift = layer.parameters[at + quads];
        let row = window.sample - model * layer.models.samples;
        let kept = unpadded(quad, map.channels) * masks.factors(model, row, quad);
        let mut values = Array::<Quad<f32>>::new(4usize);
        let mut derivatives = Array::<Quad<f32>>::new(4usize);
        #[unroll]
        for corner in 0..4usize {
            let (value, derivative) = activate((inputs[corner] - mean) * scale + shift, norm.activation);
            values[corner] = value * kept;
            derivatives[corner] = derivative * kept;
        }
        if comptime![norm.pools] {
            output.write_largest(window.place(map, 4usize) + quad, &values, &derivatives);
        } else {
            #[unroll]
            for corner in 0..4usize {
                let pixel = window.corner(corner);
                if pixel.is_in(map) {
                    output.write(pixel.place(map, 4usize) + quad, values[corner], derivatives[corner]);
                }
            }
        }
    }
}

#[cube(launch_unchecked)]
fn norm_backward_kernel<E: Float>(
    layer: Normalised<E>,
    deltas: Deltas<E>,
    labels: &[u32],
    input_delta: &mut [Quad<E>],
    #[comptime] derivative: Derivative,
    #[comptime] norm: BatchNorm,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (map, quads) = comptime![(norm.input, norm.input.quads())];
    let window = Pixel::nth(ABSOLUTE_POS / quads, comptime![map.windows(false)]);
    let (model, quad) = (window.sample / layer.models.samples, ABSOLUTE_POS % quads);
    if model < layer.models.count {
        let inputs = inputs_of::<E>(&layer.input, &window, quad, norm);
        let corners = deltas_of::<E>(&deltas, &window, quad, norm);
        let first_sample = model * layer.models.samples;
        let is_sample = labels[layer.models.first_input(model) + window.sample - first_sample] != NO_LABEL;
        let (mean, inverse) =
            (layer.scratch.get(model, MEAN, quad), layer.scratch.get(model, INVERSE_DEVIATION, quad));
        let mean_delta = layer.scratch.get(model, MEAN_DELTA, quad);
        let mean_product = layer.scratch.get(model, MEAN_PRODUCT, quad);
        let scale = layer.parameters[model * layer.models.stride / 4 + quad] * inverse;
        #[unroll]
        for corner in 0..4usize {
            let pixel = window.corner(corner);
            if pixel.is_in(map) {
                let at = pixel.place(map, 4usize) + quad;
                let centred = corners[corner] - mean_delta - (inputs[corner] - mean) * inverse * mean_product;
                let delta = scale * centred * derivative_at::<E>(&layer.input, &*input_delta, at, derivative);
                let turn = at - first_sample * comptime![map.pitch / 4];
                input_delta[at] =
                    narrow_dithered::<E, Const<4>>(select(is_sample, delta, Quad::new(0.0f32)), turn);
            }
        }
    }
}

impl<E: Float> NormalisedLaunch<E, crate::Recorder> {
    fn of(gpu: &Gpu, norm: BatchNorm, batch: Batch, buffers: &NormBuffers) -> Result<Self> {
        Ok(Self::new(
            buffers.input.values.arg(),
            buffers.parameters.arg(),
            norm.scratch(gpu, batch, buffers),
            batch.arg()?,
        ))
    }
}

/// [`BatchNorm::check`] has checked the buffers, here and below.
pub(super) fn forward(
    gpu: &Gpu,
    norm: BatchNorm,
    batch: Batch,
    buffers: &NormBuffers,
    dropout: Dropout,
) -> Result<()> {
    let (layer, element) =
        (NormalisedLaunch::of(gpu, norm, batch, buffers)?, buffers.input.values.element().storage());
    let masks =
        MasksLaunch::new(dropout.step.arg(batch.group.models)?, dropout.layer as u32, dropout.first_row);
    let output = WrittenLaunch::of(&buffers.output, norm.activation, norm.pools);
    let windows: usize = norm.input.windows(norm.pools).iter().product();
    let (grid, cube) = gpu.one_unit_each(batch.all_samples() * windows * norm.input.quads());
    // SAFETY: only pixels inside the maps are read and written.
    unsafe { norm_kernel::launch_unchecked(&gpu.client, grid, cube, layer, output, masks, norm, element) };
    Ok(())
}

pub(super) fn backward(
    gpu: &Gpu,
    norm: BatchNorm,
    batch: Batch,
    buffers: &NormBuffers,
    labels: &Buffer,
) -> Result<()> {
    let (layer, input) = (NormalisedLaunch::of(gpu, norm, batch, buffers)?, &buffers.input);
    let (deltas, derivative) = (DeltasLaunch::of(&buffers.output, norm.pools), input.activation.derivative());
    let (grid, cube) = gpu.one_unit_each(batch.all_samples() * norm.windows() * norm.input.quads());
    // SAFETY: as above.
    unsafe {
        norm_backward_kernel::launch_unchecked(
            &gpu.client,
            grid,
            cube,
            layer,
            deltas,
            labels.arg(),
            input.delta.arg(),
            derivative,
            norm,
            input.values.element().storage(),
        )
    };
    Ok(())
}
