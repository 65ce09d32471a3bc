//! The simplest epilogue: add a bias, and write.

use cubecl::prelude::*;

use super::{Epilogue, EpilogueExpand, Quads};
use crate::Quad;

#[derive(CubeLaunch, CubeType)]
pub struct Store {
    output: Box<[Quad<f32>]>,
    bias: ComptimeOption<Box<[Quad<f32>]>>,
}

#[cube]
impl Epilogue for Store {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize) {
        #[comptime]
        let bias = match &self.bias {
            ComptimeOption::Some(bias) => bias[at.col / 4],
            ComptimeOption::None => Quad::new(0.0f32),
        };
        #[unroll]
        for i in 0..count {
            self.output[at.index(i)] = sums[i] + bias;
        }
    }
}
