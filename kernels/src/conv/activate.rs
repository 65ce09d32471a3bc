//! A convolution's epilogue: its bias, its activation and its pool.

use cubecl::prelude::*;

use super::batch::{Batch, Models};
use super::features::{Features, Written, WrittenLaunch, unpadded};
use super::map::Pixel;
use super::shape::Convolution;
use crate::activation::{Activation, activate};
use crate::error::Result;
use crate::matmul::epilogue::{Epilogue, EpilogueExpand, Quads};
use crate::{Buffer, Quad, Recorder};

#[derive(CubeLaunch, CubeType)]
pub(super) struct Activate<E: Float> {
    /// In f32, with the bias.
    pub weights: Box<[Quad<f32>]>,
    pub output: Written<E>,
    pub models: Models,
    #[cube(comptime)]
    pub conv: Convolution,
}

impl<E: Float> ActivateLaunch<E, Recorder> {
    pub(super) fn of(conv: Convolution, batch: Batch, weights: &Buffer, output: &Features) -> Result<Self> {
        Ok(Self::new(
            weights.arg(),
            WrittenLaunch::of(output, conv.activation, conv.pools),
            batch.arg()?,
            conv,
        ))
    }
}

#[cube]
impl<E: Float> Activate<E> {
    /// The values and derivatives of four pixels' sums, for one quad of the filters.
    pub fn apply(
        &self,
        sums: &Array<Quad<f32>>,
        model: usize,
        quad: usize,
    ) -> (Array<Quad<f32>>, Array<Quad<f32>>) {
        let conv = comptime![self.conv];
        let bias = self.weights[(model * self.models.stride + comptime![conv.bias_start()]) / 4 + quad];
        let mut live = Quad::new(1.0f32);
        if comptime![conv.activation != Activation::Relu] {
            live = unpadded(quad, comptime![conv.output.channels]);
        }
        let mut values = Array::<Quad<f32>>::new(4usize);
        let mut derivatives = Array::<Quad<f32>>::new(4usize);
        #[unroll]
        for i in 0..4usize {
            let (value, derivative) = activate(sums[i] + bias, comptime![conv.activation]);
            values[i] = value * live;
            derivatives[i] = derivative * live;
        }
        (values, derivatives)
    }
}

#[cube]
impl<E: Float> Epilogue for Activate<E> {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize) {
        let (map, quad) = (comptime![self.conv.output], at.col / 4);
        let (values, derivatives) = self.apply(sums, at.model, quad);
        let first = at.model * self.models.samples * comptime![map.pitch / 4] + quad;
        if comptime![self.conv.pools] {
            let window = Pixel::nth(at.row / 4, comptime![map.size()]);
            self.output.write_largest(first + window.place(map, 4usize), &values, &derivatives);
        } else {
            #[unroll]
            for i in 0..count {
                let pixel = Pixel::nth(at.row + i, comptime![map.size()]);
                self.output.write(first + pixel.place(map, 4usize), values[i], derivatives[i]);
            }
        }
    }
}
