//! The convolution of the images themselves, without a product: with one channel it would be only nine deep.
//!
//! A unit takes a 2×2 window of pixels and four filters. The window's patches overlap, so 16 loads feed 144
//! multiply-adds.

use cubecl::prelude::*;

use super::forward::{Activate, ActivateLaunch};
use super::gradients::{Sliced, SlicedLaunch};
use super::map::Pixel;
use super::pool::share_of;
use super::{Convolution, Features};
use crate::Recorder;
use crate::dependent_launch::wait_for_launch_before;
use crate::gpu::units;
use crate::reduce::Operation;
use crate::reduce::tree::tree;
use crate::{Buffer, Gpu, Quad};

const UNITS: usize = 256;
/// The most quads of filters that one cube of the gradient kernel handles.
const MOST_QUADS: usize = 16;

/// The pixels that a window's patches cover, row by row, with zeros outside the image.
#[cube]
fn surroundings<E: Float>(images: &[E], window: &Pixel, #[comptime] conv: Convolution) -> Array<f32> {
    let (side, reach, map) = comptime![(conv.kernel + 1, conv.kernel / 2, conv.input)];
    let mut pixels = Array::<f32>::new(comptime![side * side]);
    #[unroll]
    for i in 0..comptime![side * side] {
        // Before the image, the differences wrap round to large numbers.
        let (y, x) = (2 * window.y + comptime![i / side] - reach, 2 * window.x + comptime![i % side] - reach);
        let pixel = Pixel { sample: window.sample, y, x };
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
    samples: usize,
    #[comptime] conv: Convolution,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (map, quads, windows) = comptime![(conv.output, conv.output.quads(), conv.input.windows(conv.pools))];
    let (window, quad) = (Pixel::nth(ABSOLUTE_POS / quads, windows), ABSOLUTE_POS % quads);
    if window.sample < samples {
        let pixels = surroundings::<E>(images, &window, conv);
        let mut sums = Array::<Quad<f32>>::new(4usize);
        #[unroll]
        for corner in 0..4usize {
            sums[corner] = Quad::new(0.0f32);
        }
        #[unroll]
        for tap in 0..comptime![conv.depth()] {
            let weight = layer.weights[tap * quads + quad];
            #[unroll]
            for corner in 0..4usize {
                sums[corner] =
                    fma(Quad::new(pixels[comptime![seen(corner, tap, conv.kernel)]]), weight, sums[corner]);
            }
        }
        let (values, derivatives) = layer.apply(&sums, quad);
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

#[derive(CubeLaunch, CubeType)]
struct Deltas<E: Float> {
    quads: Box<[Quad<E>]>,
    /// One buffer if the layer pools.
    argmaxes: Sequence<Box<[u32]>>,
}

#[cube]
impl<E: Float> Deltas<E> {
    fn of_corners(&self, window: &Pixel, quad: usize, #[comptime] conv: Convolution) -> Array<Quad<f32>> {
        let map = comptime![conv.output];
        let mut deltas = Array::<Quad<f32>>::new(4usize);
        #[unroll]
        for corner in 0..4usize {
            if comptime![conv.pools] {
                let at = window.place(map, 4usize) + quad;
                deltas[corner] =
                    share_of(Quad::cast_from(self.quads[at]), self.argmaxes.index(0usize)[at], corner);
            } else {
                let pixel = window.corner(corner);
                deltas[corner] = Quad::new(0.0f32);
                if pixel.is_in(map) {
                    deltas[corner] = Quad::cast_from(self.quads[pixel.place(map, 4usize) + quad]);
                }
            }
        }
        deltas
    }
}

fn quads_of_a_cube(conv: Convolution) -> usize {
    conv.output.quads().next_power_of_two().min(MOST_QUADS)
}

/// The cubes that share out the filters.
pub(super) fn strips(conv: Convolution) -> usize {
    conv.output.quads().div_ceil(quads_of_a_cube(conv))
}

#[cube(launch_unchecked)]
fn first_gradients_kernel<E: Float>(
    images: &[E],
    deltas: Deltas<E>,
    mut sliced: Sliced,
    samples: usize,
    #[comptime] conv: Convolution,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (across, strips, quads) = comptime![(quads_of_a_cube(conv), strips(conv), conv.output.quads())];
    let (taps, windows, down) = comptime![(conv.depth(), conv.input.windows(conv.pools), UNITS / across)];
    let (unit, slice) = (UNIT_POS_X as usize, CUBE_POS / strips);
    let quad = CUBE_POS % strips * across + unit % across;
    let is_live = quad < quads && slice < sliced.slices;

    // For each tap, and last for the bias.
    let mut sums = Array::<Quad<f32>>::new(comptime![taps + 1]);
    #[unroll]
    for tap in 0..comptime![taps + 1] {
        sums[tap] = Quad::new(0.0f32);
    }
    let end = select(is_live, samples * comptime![windows[0] * windows[1]], 0usize);
    let mut next = slice * down + unit / across;
    while next < end {
        let window = Pixel::nth(next, windows);
        let (pixels, corners) =
            (surroundings::<E>(images, &window, conv), deltas.of_corners(&window, quad, conv));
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
    for tap in 0..comptime![taps + 1] {
        let sum = tree(finished[tap], UNITS, across, Operation::Sum);
        if is_live && unit < across {
            sliced.add(
                slice,
                select(tap < taps, tap * quads * 4, comptime![conv.bias_start()]) + quad * 4,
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
    samples: usize,
    images: &Buffer,
    weights: &Buffer,
    output: &Features,
) {
    let layer = ActivateLaunch::of(conv, weights, output);
    let windows: usize = conv.input.windows(conv.pools).iter().product();
    let ((grid, cube), element) =
        (gpu.one_unit_each(samples * windows * conv.output.quads()), images.element().storage());
    // SAFETY: pixels outside an image are neither read nor written.
    unsafe {
        first_convolution_kernel::launch_unchecked(
            &gpu.client,
            grid,
            cube,
            images.arg(),
            layer,
            samples,
            conv,
            element,
        )
    };
}

/// [`Convolution::gradients`] has checked the buffers.
pub(super) fn gradients(
    gpu: &Gpu,
    conv: Convolution,
    [samples, slices]: [usize; 2],
    [images, delta, argmaxes]: [&Buffer; 3],
    sliced: SlicedLaunch<Recorder>,
) {
    let deltas = DeltasLaunch::new(delta.arg(), conv.pools.then(|| argmaxes.arg()).into_iter().collect());
    let (grid, element) = (gpu.grid(slices * strips(conv)), images.element().storage());
    // SAFETY: pixels outside an image are not read, and spare cubes add nothing.
    unsafe {
        first_gradients_kernel::launch_unchecked(
            &gpu.client,
            grid,
            units(UNITS),
            images.arg(),
            deltas,
            sliced,
            samples,
            conv,
            element,
        )
    };
}
