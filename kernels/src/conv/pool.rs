//! The 2×2 maximum, and the way back through it.
//!
//! A convolution or a batch norm pools as it writes, so the forward kernel here serves only a pool that
//! follows another.

use cubecl::prelude::*;

use super::features::{Features, Written, WrittenLaunch, share_of};
use super::map::{Map, Pixel};
use crate::dependent_launch::wait_for_launch_before;
use crate::error::{Result, expect_eq};
use crate::{Buffer, Gpu, Quad};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub input: Map,
    pub output: Map,
}

#[cube(launch_unchecked)]
fn pool_kernel<E: Float>(
    input: &[Quad<E>],
    input_derivatives: &[Quad<E>],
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
        let mut derivatives = Array::<Quad<f32>>::new(4usize);
        #[unroll]
        for corner in 0..4usize {
            let from = window.corner(corner).place(comptime![pool.input], 4usize) + quad;
            values[corner] = Quad::cast_from(input[from]);
            derivatives[corner] = Quad::cast_from(input_derivatives[from]);
        }
        output.write_largest(window.place(comptime![pool.output], 4usize) + quad, &values, &derivatives);
    }
}

#[cube(launch_unchecked)]
fn unpool_kernel<E: Float>(
    pooled: &[Quad<E>],
    argmaxes: &[u32],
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
        let (whole, argmaxes) = (Quad::<f32>::cast_from(pooled[from]), argmaxes[from]);
        #[unroll]
        for corner in 0..4usize {
            let pixel = window.corner(corner);
            let mut share = Quad::new(0.0f32);
            if window.is_in(output) {
                share = share_of(whole, argmaxes, corner);
            }
            if pixel.is_in(input) {
                delta[pixel.place(input, 4usize) + quad] = Quad::cast_from(share);
            }
        }
    }
}

impl Pool {
    pub fn forward(&self, gpu: &Gpu, samples: usize, input: &Features, output: &Features) -> Result<()> {
        self.check(samples, &input.values, output)?;
        input.check(self.input, samples, false)?;
        let (grid, cube) = gpu.one_unit_each(samples * self.output.pixels() * self.output.quads());
        let (values, derivatives) = (input.values.arg(), input.delta.arg());
        let (written, element) =
            (WrittenLaunch::of(output, input.activation, true), output.values.element().storage());
        // SAFETY: the buffers were checked against the maps, and the maps against each other.
        unsafe {
            pool_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                values,
                derivatives,
                written,
                samples,
                *self,
                element,
            )
        };
        Ok(())
    }

    /// Overwrites `delta`, which is the input's.
    pub fn backward(&self, gpu: &Gpu, samples: usize, output: &Features, delta: &Buffer) -> Result<()> {
        self.check(samples, delta, output)?;
        let windows: usize = self.input.windows(false).iter().product();
        let (grid, cube) = gpu.one_unit_each(samples * windows * self.output.quads());
        let (pooled, argmaxes, element) =
            (output.delta.arg(), output.argmaxes.arg(), delta.element().storage());
        // SAFETY: as above.
        unsafe {
            unpool_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                pooled,
                argmaxes,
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
