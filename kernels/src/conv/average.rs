//! The 2×2 average, and the way back through it. Its output has passed through no activation.

use cubecl::prelude::*;

use super::features::Features;
use super::map::{Map, Pixel};
use crate::activation::{Derivative, derivative_at};
use crate::dependent_launch::wait_for_launch_before;
use crate::error::{Result, expect_eq};
use crate::narrow::narrow;
use crate::{Gpu, Quad};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AveragePool {
    pub input: Map,
    pub output: Map,
}

#[cube(launch_unchecked)]
fn average_kernel<E: Float>(
    input: &[Quad<E>],
    output: &mut [Quad<E>],
    samples: usize,
    #[comptime] pool: AveragePool,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let quads = comptime![pool.output.quads()];
    let (window, quad) =
        (Pixel::nth(ABSOLUTE_POS / quads, comptime![pool.output.size()]), ABSOLUTE_POS % quads);
    if window.sample < samples {
        let mut sum = Quad::new(0.0f32);
        #[unroll]
        for corner in 0..4usize {
            sum += Quad::<f32>::cast_from(
                input[window.corner(corner).place(comptime![pool.input], 4usize) + quad],
            );
        }
        output[window.place(comptime![pool.output], 4usize) + quad] =
            narrow::<E, Const<4>>(sum * Quad::new(0.25f32));
    }
}

#[cube(launch_unchecked)]
fn average_backward_kernel<E: Float>(
    output_delta: &[Quad<E>],
    input: &[Quad<E>],
    input_delta: &mut [Quad<E>],
    samples: usize,
    #[comptime] derivative: Derivative,
    #[comptime] pool: AveragePool,
    #[define(E)] _element: StorageType,
) {
    wait_for_launch_before();
    let (map, output, quads) = comptime![(pool.input, pool.output, pool.output.quads())];
    let (window, quad) =
        (Pixel::nth(ABSOLUTE_POS / quads, comptime![map.windows(false)]), ABSOLUTE_POS % quads);
    if window.sample < samples {
        // An odd edge was dropped, and gets zeros.
        let whole = Quad::<f32>::cast_from(output_delta[window.clamped(output).place(output, 4usize) + quad]);
        let share = whole * Quad::new(select(window.is_in(output), 0.25f32, 0.0f32));
        #[unroll]
        for corner in 0..4usize {
            let pixel = window.corner(corner);
            if pixel.is_in(map) {
                let at = pixel.place(map, 4usize) + quad;
                let delta = share * derivative_at::<E>(input, &*input_delta, at, derivative);
                input_delta[at] = narrow::<E, Const<4>>(delta);
            }
        }
    }
}

impl AveragePool {
    pub fn forward(&self, gpu: &Gpu, samples: usize, input: &Features, output: &Features) -> Result<()> {
        self.check(samples, input, output)?;
        let (grid, cube) = gpu.one_unit_each(samples * self.output.pixels() * self.output.quads());
        let (from, to, element) = (input.values.arg(), output.values.arg(), input.values.element().storage());
        // SAFETY: the buffers were checked against the maps, and the maps against each other.
        unsafe {
            average_kernel::launch_unchecked(&gpu.client, grid, cube, from, to, samples, *self, element)
        };
        Ok(())
    }

    /// From the delta of the output to that of the input's sums.
    pub fn backward(&self, gpu: &Gpu, samples: usize, input: &Features, output: &Features) -> Result<()> {
        self.check(samples, input, output)?;
        let windows: usize = self.input.windows(false).iter().product();
        let (grid, cube) = gpu.one_unit_each(samples * windows * self.output.quads());
        let (derivative, element) = (input.activation.derivative(), input.values.element().storage());
        // SAFETY: as above.
        unsafe {
            average_backward_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                output.delta.arg(),
                input.values.arg(),
                input.delta.arg(),
                samples,
                derivative,
                *self,
                element,
            )
        };
        Ok(())
    }

    fn check(&self, samples: usize, input: &Features, output: &Features) -> Result<()> {
        expect_eq("stride of a pool's output", self.input.stride, self.output.stride)?;
        expect_eq("type of a pool's output", input.values.element(), output.values.element())?;
        self.output.check_made_from(self.input, true)?;
        input.check(self.input, samples, false)?;
        output.check(self.output, samples, false)
    }
}
