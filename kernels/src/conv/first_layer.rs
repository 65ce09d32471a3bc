//! The convolution of the images themselves, without a product: with one channel it would be only nine deep.
//!
//! A unit takes a 2×2 window of pixels and four filters. The window's patches overlap, so 16 loads feed 144
//! multiply-adds.

use cubecl::prelude::*;

use super::accumulated::{Accumulated, Sliced};
use super::activate::{Activate, ActivateLaunch};
use super::batch::{Batch, Models};
use super::features::{Deltas, DeltasLaunch, Features};
use super::map::Pixel;
use super::shape::Convolution;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::Result;
use crate::gpu::units;
use crate::reduce::Operation;
use crate::reduce::tree::tree;
use crate::{Buffer, Gpu, Quad};

const UNITS: usize = 256;

/// The pixels that a window's patches cover in an image, row by row, with zeros outside it. These are for so many
/// `rows` of the taps, from `first_row` on.
#[cube]
fn surroundings<E: Float>(
    images: &[E],
    image: usize,
    window: &Pixel,
    first_row: usize,
    #[comptime] rows: usize,
    #[comptime] conv: Convolution,
) -> Array<f32> {
    let (side, padding, map) = comptime![(conv.kernel + 1, conv.padding, conv.input)];
    let mut pixels = Array::<f32>::new(comptime![(rows + 1) * side]);
    #[unroll]
    for i in 0..comptime![(rows + 1) * side] {
        // Before the image, the differences wrap round to large numbers.
        let (y, x) = (
            2 * window.y + first_row + comptime![i / side] - padding,
            2 * window.x + comptime![i % side] - padding,
        );
        let pixel = Pixel { sample: image, y, x };
        pixels[i] = 0.0f32;
        if pixel.is_in(map) {
            pixels[i] = f32::cast_from(images[pixel.place(map, 1usize)]);
        }
    }
    pixels
}

/// Which of those a corner sees through a tap.
fn seen(corner: usize, tap: usize, kernel: usize) -> usize {
    (corner / 2 + tap / kernel) * (kernel + 1) + corner % 2 + tap % kernel
}

#[cube(launch_unchecked)]
fn first_convolution_kernel<E: Float>(
    images: &[E],
    mut layer: Activate<E>,
    #[comptime] conv: Convolution,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (map, quads, windows) =
        comptime![(conv.output, conv.output.quads(), conv.sums().windows(conv.pools))];
    let (window, quad) = (Pixel::nth(ABSOLUTE_POS / quads, windows), ABSOLUTE_POS % quads);
    let model = window.sample / layer.models.samples;
    if model < layer.models.count {
        let image = layer.models.first_input(model) + window.sample - model * layer.models.samples;
        let pixels = surroundings::<E>(images, image, &window, 0usize, conv.kernel, conv);
        let mut sums = Array::<Quad<f32>>::new(4usize);
        #[unroll]
        for corner in 0..4usize {
            sums[corner] = Quad::new(0.0f32);
        }
        #[unroll]
        for tap in 0..comptime![conv.depth()] {
            let weight = layer.weights[model * layer.models.stride / 4 + tap * quads + quad];
            #[unroll]
            for corner in 0..4usize {
                sums[corner] =
                    fma(Quad::new(pixels[comptime![seen(corner, tap, conv.kernel)]]), weight, sums[corner]);
            }
        }
        let (values, derivatives) = layer.apply(&sums, model, quad);
        if comptime![conv.pools] {
            layer.output.write_largest(window.place(map, 4usize) + quad, &values, &derivatives);
        } else {
            #[unroll]
            for corner in 0..4usize {
                let pixel = window.corner(corner);
                if pixel.is_in(map) {
                    layer.output.write(pixel.place(map, 4usize) + quad, values[corner], derivatives[corner]);
                }
            }
        }
    }
}

/// The rows of taps whose gradients a cube sums. It ends with a reduction for each tap, so large filters are shared out.
fn rows_a_cube(conv: Convolution) -> usize {
    if conv.kernel <= 3 { conv.kernel } else { 1 }
}

/// A slice has a cube for each strip of the filters and each part of the taps.
fn cubes_a_slice(conv: Convolution) -> usize {
    conv.output.strips() * conv.kernel / rows_a_cube(conv)
}

#[cube(launch_unchecked)]
fn first_gradients_kernel<E: Float>(
    images: &[E],
    deltas: Deltas<E>,
    mut sliced: Sliced,
    models: Models,
    #[comptime] conv: Convolution,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (across, strips, quads) =
        comptime![(conv.output.strip_quads(), conv.output.strips(), conv.output.quads())];
    let (rows, cubes) = comptime![(rows_a_cube(conv), cubes_a_slice(conv))];
    let first_row = if comptime![rows < conv.kernel] { CUBE_POS % cubes / strips } else { 0usize.runtime() };
    let (taps, windows, down) =
        comptime![(rows * conv.kernel, conv.sums().windows(conv.pools), UNITS / across)];
    let unit = UNIT_POS_X as usize;
    let (model, slice) = (CUBE_POS / cubes / sliced.slices, CUBE_POS / cubes % sliced.slices);
    let first_image = models.first_input(model);
    let quad = CUBE_POS % strips * across + unit % across;
    let is_live = quad < quads && model < models.count;

    // For each tap, and last for the bias.
    let mut sums = Array::<Quad<f32>>::new(comptime![taps + 1]);
    #[unroll]
    for tap in 0..comptime![taps + 1] {
        sums[tap] = Quad::new(0.0f32);
    }
    let end = select(is_live, models.samples * comptime![windows[0] * windows[1]], 0usize);
    let mut next = slice * down + unit / across;
    while next < end {
        let own = Pixel::nth(next, windows);
        let window = Pixel { sample: model * models.samples + own.sample, y: own.y, x: own.x };
        let pixels = surroundings::<E>(images, first_image + own.sample, &window, first_row, rows, conv);
        let corners = deltas.of_corners(&window, quad, comptime![conv.output]);
        #[unroll]
        for corner in 0..4usize {
            #[unroll]
            for tap in 0..taps {
                sums[tap] = fma(
                    Quad::new(pixels[comptime![seen(corner, tap, conv.kernel)]]),
                    corners[corner],
                    sums[tap],
                );
            }
            sums[taps] += corners[corner];
        }
        next += sliced.slices * down;
    }

    // The loop below picks its sum at run time, which would have moved `sums` out of the registers.
    let mut finished = Array::<Quad<f32>>::new(comptime![taps + 1]);
    #[unroll]
    for tap in 0..comptime![taps + 1] {
        finished[tap] = sums[tap];
    }
    for tap in 0..comptime![taps + usize::from(conv.has_bias)] {
        let sum = tree(finished[tap], UNITS, across, Operation::Sum);
        if is_live && unit < across && (tap < taps || first_row == 0) {
            sliced.add(
                model,
                slice,
                select(tap < taps, (first_row * conv.kernel + tap) * quads * 4, comptime![conv.bias_start()])
                    + quad * 4,
                sum,
            );
        }
        sync_cube();
    }
}

/// [`Convolution::forward`] has checked the buffers.
pub(super) fn forward(
    gpu: &Gpu,
    conv: Convolution,
    batch: Batch,
    images: &Buffer,
    weights: &Buffer,
    output: &Features,
) -> Result<()> {
    let (layer, element) = (ActivateLaunch::of(conv, batch, weights, output)?, images.element().storage());
    let windows: usize = conv.sums().windows(conv.pools).iter().product();
    let (grid, cube) = gpu.one_unit_each(batch.all_samples() * windows * conv.output.quads());
    // SAFETY: pixels outside an image are neither read nor written.
    unsafe {
        first_convolution_kernel::launch_unchecked(
            &gpu.client,
            grid,
            cube,
            images.arg(),
            layer,
            conv,
            element,
        )
    };
    Ok(())
}

/// [`Convolution::gradients`] has checked the buffers.
pub(super) fn gradients(
    gpu: &Gpu,
    conv: Convolution,
    batch: Batch,
    images: &Buffer,
    output: &Features,
    to: Accumulated,
) -> Result<()> {
    let slices = to.slices(gpu, batch, conv.sums().pixels(), cubes_a_slice(conv));
    let (sliced, models) = (to.arg(gpu, batch, conv.parameters(), slices)?, batch.arg()?);
    let (deltas, element) = (DeltasLaunch::of(output, conv.pools), images.element().storage());
    let (grid, cube) = (gpu.grid(batch.group.models * slices * cubes_a_slice(conv)), units(UNITS));
    // SAFETY: pixels outside an image are not read, and spare cubes add nothing.
    unsafe {
        first_gradients_kernel::launch_unchecked(
            &gpu.client,
            grid,
            cube,
            images.arg(),
            deltas,
            sliced,
            models,
            conv,
            element,
        )
    };
    Ok(())
}
