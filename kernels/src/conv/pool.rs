//! The 2×2 maximum, and the way back through it.
//!
//! A convolution pools in its epilogue, so the forward kernel here serves only a pool that follows another.
//! Each maximum takes its pixel's slope along. To the layer above, a pooled layer then looks like any other.

use cubecl::prelude::*;

use super::Features;
use super::map::{Map, Pixel};
use crate::activation::Activation;
use crate::dependent_launch::wait_for_launch_before;
use crate::error::{Result, expect_eq};
use crate::narrow::narrow;
use crate::{Buffer, Gpu, Quad};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub input: Map,
    pub output: Map,
    /// Of the convolution below.
    pub activation: Activation,
}

/// [`Features`] for a kernel to write, without the buffers that it has no use for.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Written<E: Float> {
    values: Box<[Quad<E>]>,
    slopes: Sequence<Box<[Quad<E>]>>,
    winners: Sequence<Box<[u32]>>,
}

impl<E: Float, R: Runtime> WrittenLaunch<E, R> {
    pub(super) fn of(features: &Features, activation: Activation, pools: bool) -> Self {
        let slopes = (activation != Activation::Relu).then(|| features.delta.arg());
        let winners = pools.then(|| features.winners.arg());
        Self::new(features.values.arg(), slopes.into_iter().collect(), winners.into_iter().collect())
    }
}

#[cube]
impl<E: Float> Written<E> {
    pub fn write(&mut self, at: usize, value: Quad<f32>, slope: Quad<f32>) {
        self.values[at] = narrow::<E, Const<4>>(value);
        #[unroll]
        for nth in 0..self.slopes.len() {
            self.slopes.index_mut(nth)[at] = narrow::<E, Const<4>>(slope);
        }
    }

    /// Of a window's corners. A tie goes to the first, as in Burn and PyTorch.
    pub fn write_largest(&mut self, at: usize, values: &Array<Quad<f32>>, slopes: &Array<Quad<f32>>) {
        let mut largest = Quad::<f32>::empty();
        let mut its_slope = Quad::<f32>::empty();
        let mut winners = 0u32;
        #[unroll]
        for lane in 0..4usize {
            let mut value = values[0].extract(lane);
            let mut slope = slopes[0].extract(lane);
            let mut winner = 0u32;
            #[unroll]
            for corner in 1..4usize {
                let wins = values[corner].extract(lane) > value;
                value = select(wins, values[corner].extract(lane), value);
                slope = select(wins, slopes[corner].extract(lane), slope);
                winner = select(wins, comptime![(corner as u32) << (2 * lane)], winner);
            }
            largest.insert(lane, value);
            its_slope.insert(lane, slope);
            winners |= winner;
        }
        self.write(at, largest, its_slope);
        self.winners.index_mut(0usize)[at] = winners;
    }
}

/// A corner's share of its window's delta: all where it won, and else nothing.
#[cube]
pub(super) fn share_of(delta: Quad<f32>, winners: u32, #[comptime] corner: usize) -> Quad<f32> {
    let mut share = Quad::<f32>::empty();
    #[unroll]
    for lane in 0..4usize {
        let has_won = (winners >> comptime![2 * lane as u32]) & 3 == comptime![corner as u32];
        share.insert(lane, select(has_won, delta.extract(lane), 0.0f32));
    }
    share
}

#[cube(launch_unchecked)]
fn pool_kernel<E: Float>(
    input: &[Quad<E>],
    input_slopes: &[Quad<E>],
    mut output: Written<E>,
    samples: usize,
    #[comptime] pool: Pool,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let quads = comptime![pool.output.quads()];
    let (window, quad) =
        (Pixel::nth(ABSOLUTE_POS / quads, comptime![pool.output.size()]), ABSOLUTE_POS % quads);
    if window.sample < samples {
        let mut values = Array::<Quad<f32>>::new(4usize);
        let mut slopes = Array::<Quad<f32>>::new(4usize);
        #[unroll]
        for corner in 0..4usize {
            let from = window.corner(corner).place(comptime![pool.input], 4usize) + quad;
            values[corner] = Quad::cast_from(input[from]);
            slopes[corner] = Quad::cast_from(input_slopes[from]);
        }
        output.write_largest(window.place(comptime![pool.output], 4usize) + quad, &values, &slopes);
    }
}

#[cube(launch_unchecked)]
fn unpool_kernel<E: Float>(
    pooled: &[Quad<E>],
    winners: &[u32],
    delta: &mut [Quad<E>],
    samples: usize,
    #[comptime] pool: Pool,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (input, output, quads) = comptime![(pool.input, pool.output, pool.output.quads())];
    let (window, quad) =
        (Pixel::nth(ABSOLUTE_POS / quads, comptime![input.windows(false)]), ABSOLUTE_POS % quads);
    if window.sample < samples {
        // An odd edge was dropped, and gets zeros.
        let from = select(window.is_in(output), window.place(output, 4usize) + quad, 0usize);
        let (whole, winners) = (Quad::<f32>::cast_from(pooled[from]), winners[from]);
        #[unroll]
        for corner in 0..4usize {
            let pixel = window.corner(corner);
            let mut share = Quad::new(0.0f32);
            if window.is_in(output) {
                share = share_of(whole, winners, corner);
            }
            if pixel.is_in(input) {
                delta[pixel.place(input, 4usize) + quad] = Quad::cast_from(share);
            }
        }
    }
}

impl Pool {
    pub fn forward<R: Runtime>(
        &self,
        gpu: &Gpu<R>,
        samples: usize,
        input: &Features,
        output: &Features,
    ) -> Result<()> {
        self.check(samples, &input.values, output)?;
        input.check(self.input, samples, false)?;
        let (grid, cube) = gpu.one_unit_each(samples * self.output.pixels() * self.output.quads());
        let (values, slopes) = (input.values.arg(), input.delta.arg());
        let (written, element) =
            (WrittenLaunch::of(output, self.activation, true), output.values.element().storage());
        // SAFETY: the buffers were checked against the maps, and the maps against each other.
        unsafe {
            pool_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                values,
                slopes,
                written,
                samples,
                *self,
                element,
            )
        };
        Ok(())
    }

    /// Overwrites `delta`, which is the input's.
    pub fn backward<R: Runtime>(
        &self,
        gpu: &Gpu<R>,
        samples: usize,
        output: &Features,
        delta: &Buffer,
    ) -> Result<()> {
        self.check(samples, delta, output)?;
        let windows: usize = self.input.windows(false).iter().product();
        let (grid, cube) = gpu.one_unit_each(samples * windows * self.output.quads());
        let (pooled, winners, element) =
            (output.delta.arg(), output.winners.arg(), delta.element().storage());
        // SAFETY: as above.
        unsafe {
            unpool_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                pooled,
                winners,
                delta.arg(),
                samples,
                *self,
                element,
            )
        };
        Ok(())
    }

    fn check(&self, samples: usize, input: &Buffer, output: &Features) -> Result<()> {
        expect_eq("stride of a pool's output", self.input.stride, self.output.stride)?;
        self.output.check_made_from(self.input, true)?;
        self.input.expect(input, output.values.element(), samples)?;
        output.check(self.output, samples, true)
    }
}
