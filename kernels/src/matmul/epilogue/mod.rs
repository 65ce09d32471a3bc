//! What becomes of a tile's sums while they are still on the chip.
//!
//! `store.rs` has the simplest epilogue. Those of training are in `layer` and `optimizer.rs`.

pub mod accumulate;
pub mod plane_staging;
pub mod staging;
pub mod store;

use cubecl::prelude::*;

use crate::Quad;

/// A few quads of the output, one below the other. An epilogue gets several at once so that it can
/// start all of its loads before it waits for any.
#[derive(CubeType)]
pub struct Quads {
    /// Whose output it is, and where in it.
    pub model: usize,
    pub row: usize,
    pub col: usize,
    pub first: usize,
    pub step: usize,
    #[cube(comptime)]
    pub row_step: usize,
}

#[cube]
impl Quads {
    /// One quad, for epilogues that need only its place in the buffer.
    pub fn single(index: usize, model: usize) -> Quads {
        Quads { model, row: 0usize, col: 0usize, first: index, step: 0usize, row_step: 0usize }
    }

    /// Where quad `i` lies in the output buffer.
    pub fn index(&self, i: usize) -> usize {
        self.first + i * self.step
    }
}

/// What becomes of finished sums while they are still on the chip.
#[cube]
pub trait Epilogue: CubeType {
    fn finish(&mut self, at: &Quads, sums: &Array<Quad<f32>>, #[comptime] count: usize);
}
