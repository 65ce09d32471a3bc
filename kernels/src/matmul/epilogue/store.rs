//! The simplest epilogue: add a bias, and write.

use cubecl::prelude::*;

use super::{Epilogue, EpilogueExpand, Quads};
use crate::Quad;
use crate::narrow::narrow;

#[derive(CubeLaunch, CubeType)]
pub struct Store<O: Float> {
    output: Box<[Quad<O>]>,
    bias: ComptimeOption<Box<[Quad<f32>]>>,
    /// Elements from one model's bias to the next.
    bias_stride: usize,
}

#[cube]
impl<O: Float> Epilogue for Store<O> {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize) {
        #[comptime]
        let bias = match &self.bias {
            ComptimeOption::Some(bias) => bias[(at.model * self.bias_stride + at.col) / 4],
            ComptimeOption::None => Quad::new(0.0f32),
        };
        #[unroll]
        for i in 0..count {
            self.output[at.index(i)] = narrow::<O, Const<4>>(sums[i] + bias);
        }
    }
}
