//! A unit's share of the weights, the moments and the gradients.

use cubecl::prelude::*;
use half::bf16;

use super::fragments::Pair;
use super::memory::Memory;
use super::shape::{QUADS_BYTES, Shape};
use crate::{Quad, ptx};

/// The weights are buffer 0, and the moments follow. What the registers cannot hold lies in shared memory.
#[derive(CubeType)]
pub(super) struct State {
    quads: Array<Quad<f32>>,
    /// A batch's gradients so far. They are in bf16, since there are no registers left for f32.
    gradients: Array<Pair<u32>>,
    /// The address of the unit's first quad in shared memory.
    overflow: u32,
    #[cube(comptime)]
    pub shape: Shape,
}

#[cube]
impl State {
    /// The weights and moments are left for the caller to set.
    pub fn new(memory: &Memory) -> State {
        let shape = comptime![memory.shape];
        let overflow = memory.at(comptime![shape.fixed_bytes()]) + 16 * UNIT_POS_X;
        let mut gradients = Array::<Pair<u32>>::new(comptime![shape.quads()]);
        #[unroll]
        for quad in 0..comptime![shape.quads()] {
            gradients[quad] = Pair::new(0u32);
        }
        State { quads: Array::new(comptime![shape.state_quads()]), gradients, overflow, shape }
    }

    pub fn weights(&self, #[comptime] quad: usize) -> Quad<f32> {
        self.quads[quad]
    }

    pub fn get(&self, #[comptime] buffer: usize, #[comptime] quad: usize) -> Quad<f32> {
        let (at, in_registers) = comptime![self.shape.place_of(buffer, quad)];
        if comptime![at < in_registers] {
            self.quads[at]
        } else {
            ptx::load_shared::<Quad<f32>>(self.overflow, comptime![(at - in_registers) * QUADS_BYTES])
        }
    }

    pub fn set(&mut self, #[comptime] buffer: usize, #[comptime] quad: usize, value: Quad<f32>) {
        let (at, in_registers) = comptime![self.shape.place_of(buffer, quad)];
        if comptime![at < in_registers] {
            self.quads[at] = value;
        } else {
            ptx::store_shared::<Quad<f32>>(
                self.overflow,
                comptime![(at - in_registers) * QUADS_BYTES],
                value,
            );
        }
    }

    pub fn add_gradient(&mut self, #[comptime] quad: usize, gradient: Quad<f32>) {
        let mut sum = ptx::round_pairs::<bf16>(gradient);
        if comptime![self.shape.chunks > 1] {
            sum = Pair::<u32>::reinterpret(
                Quad::<bf16>::reinterpret(sum) + Quad::<bf16>::reinterpret(self.gradients[quad]),
            );
        }
        self.gradients[quad] = sum;
    }

    /// Gives the batch's gradient, and starts the next from zero.
    pub fn take_gradient(&mut self, #[comptime] quad: usize) -> Quad<f32> {
        let gradient = ptx::widen_pairs(self.gradients[quad]);
        self.gradients[quad] = Pair::new(0u32);
        gradient
    }
}

impl Shape {
    /// A quad's number in the state, and how many of the state's quads are in registers.
    fn place_of(self, buffer: usize, quad: usize) -> (usize, usize) {
        (buffer * self.quads() + quad, self.state_quads() - self.shared_quads())
    }
}
