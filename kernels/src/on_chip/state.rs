//! A unit's share of the weights and moments, in registers, and the optimizer on them.

use cubecl::prelude::*;
use half::bf16;

use super::fragments::{Pair, Unit};
use super::shape::{Shape, TILE};
use crate::optimizer::Rule;
use crate::step::Rates;
use crate::{Quad, ptx};

/// The models' parameters in memory, and where one model's tensors begin.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Parameters {
    /// The weights, and then each moment.
    pub buffers: Sequence<Box<[Pair<f32>]>>,
    pub operands: Box<[Pair<bf16>]>,
    pub stride: usize,
    pub hidden: Places,
    pub classifier: Places,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Places {
    pub weights: usize,
    pub pitch: usize,
    pub bias: usize,
}

/// Where a unit's first pair of a tile lies in memory, if its plane has such a tile. Places count in pairs.
#[derive(CubeType)]
struct Place {
    exists: bool,
    first: usize,
    /// The distance to the pair 8 rows below.
    down: usize,
}

#[cube]
impl Place {
    /// For the last plane, tile 0 is the classifier's, tile 1 has the classes' biases in every row, and tile 2 the neurons'.
    fn of(parameters: &Parameters, unit: &Unit, #[comptime] nth: usize, #[comptime] shape: Shape) -> Place {
        let (hidden, classifier, neuron) = (&parameters.hidden, &parameters.classifier, unit.cube * TILE);
        let tile = unit.plane * comptime![shape.tiles_a_plane()] + nth;
        let mut exists = tile < shape.tiles && comptime![nth < shape.tiles_a_plane()];
        let mut first = hidden.weights + neuron * hidden.pitch + tile * TILE;
        let mut pitch = hidden.pitch;
        if unit.has_classifier() {
            exists = comptime![nth < 3];
            if comptime![nth == 0] {
                first = classifier.weights + neuron;
                pitch = classifier.pitch;
            } else {
                first = if comptime![nth == 1] { classifier.bias } else { hidden.bias + neuron };
                pitch = 0usize;
            }
        }
        Place {
            exists,
            first: (unit.model * parameters.stride + first + unit.row * pitch + unit.col) / 2,
            down: 4 * pitch,
        }
    }

    fn of_pair(&self, #[comptime] pair: usize) -> usize {
        self.first + comptime![pair % 2] * self.down + comptime![pair / 2 * 4]
    }
}

/// A step's [`Rates`], multiplied out as far as they can be before the gradients come.
#[derive(CubeType)]
pub(super) struct Factors {
    beta_1: f32,
    beta_2: f32,
    /// The shares of the gradient in the first moment, and of its square in the second.
    share_1: f32,
    share_2: f32,
    rate: f32,
    epsilon: f32,
    /// For AdamW what is left of a weight, and for SGD the share of it that joins the gradient.
    decay: f32,
}

#[cube]
impl Factors {
    pub fn of(rates: &Rates, #[comptime] rule: Rule) -> Factors {
        let (beta_1, beta_2, scale) = (rates.beta_1, rates.beta_2, rates.gradient_scale);
        let (share_2, root) = ((1.0f32 - beta_2) * scale * scale, rates.correction_2.inverse_sqrt());
        let (share_1, rate, decay) = match rule {
            Rule::AdamW => (
                (1.0f32 - beta_1) * scale,
                rates.rate * rates.correction_1 * root,
                1.0f32 - rates.rate * rates.weight_decay,
            ),
            Rule::Sgd => (scale, rates.rate, rates.weight_decay),
        };
        Factors { beta_1, beta_2, share_1, share_2, rate, epsilon: rates.epsilon * root, decay }
    }
}

#[derive(CubeType)]
pub(super) struct State {
    /// The quads of the weights, and then those of each moment.
    quads: Array<Quad<f32>>,
    /// The gradients of a batch's earlier chunks, in bf16, since there are no registers left for f32.
    earlier: Array<Pair<u32>>,
    #[cube(comptime)]
    pub shape: Shape,
}

#[cube]
impl State {
    pub fn load(parameters: &Parameters, unit: &Unit, #[comptime] shape: Shape) -> State {
        let (count, buffers) = (comptime![shape.quads()], parameters.buffers.len());
        let mut quads = Array::<Quad<f32>>::new(comptime![buffers * count]);
        let mut earlier = Array::<Pair<u32>>::new(count);
        #[unroll]
        for quad in 0..count {
            earlier[quad] = Pair::new(0u32);
        }
        let pairs = quads.as_mut_slice().with_vector_size_mut::<Const<2>>();
        #[unroll]
        for tile in 0..comptime![count / 2] {
            // A tile that does not exist gets any numbers, and is never used.
            let place = Place::of(parameters, unit, tile, shape);
            #[unroll]
            for pair in 0..4usize {
                let at = select(place.exists, place.of_pair(pair), 0usize);
                #[unroll]
                for buffer in 0..buffers {
                    pairs[comptime![2 * buffer * count + 4 * tile + pair]] =
                        parameters.buffers.index(buffer)[at];
                }
            }
        }
        State { quads, earlier, shape }
    }

    /// Units that share a bias have computed the same, and all write it.
    pub fn store(&self, parameters: &mut Parameters, unit: &Unit) {
        let (count, buffers) = (comptime![self.shape.quads()], parameters.buffers.len());
        let pairs = self.quads.as_slice().with_vector_size::<Const<2>>();
        #[unroll]
        for tile in 0..comptime![count / 2] {
            let place = Place::of(&*parameters, unit, tile, comptime![self.shape]);
            if place.exists {
                #[unroll]
                for pair in 0..4usize {
                    let at = place.of_pair(pair);
                    parameters.operands[at] = Pair::<bf16>::cast_from(pairs[comptime![4 * tile + pair]]);
                    #[unroll]
                    for buffer in 0..buffers {
                        parameters.buffers.index_mut(buffer)[at] =
                            pairs[comptime![2 * buffer * count + 4 * tile + pair]];
                    }
                }
            }
        }
    }

    pub fn weights(&self, #[comptime] quad: usize) -> Quad<f32> {
        self.quads[quad]
    }

    /// What a chunk's gradient is added to.
    pub fn gradient_so_far(&self, #[comptime] quad: usize) -> Quad<f32> {
        if comptime![self.shape.has_several_chunks] {
            Quad::<f32>::cast_from(Quad::<bf16>::reinterpret(self.earlier[quad]))
        } else {
            Quad::new(0.0f32)
        }
    }

    /// Takes a step with a tile's gradients, or keeps them if a batch has several chunks.
    pub fn take(&mut self, #[comptime] tile: usize, left: Quad<f32>, right: Quad<f32>, factors: &Factors) {
        let (first, second) = comptime![(2 * tile, 2 * tile + 1)];
        if comptime![self.shape.has_several_chunks] {
            self.earlier[first] = Pair::<u32>::reinterpret(ptx::round_pairs::<bf16>(left));
            self.earlier[second] = Pair::<u32>::reinterpret(ptx::round_pairs::<bf16>(right));
        } else {
            self.update(first, left, factors);
            self.update(second, right, factors);
        }
    }

    /// Takes a step with the gradients that were kept of the first so many `tiles`, if their chunk `is_last` of its batch.
    pub fn finish(&mut self, #[comptime] tiles: usize, factors: &Factors, is_last: bool) {
        if is_last {
            #[unroll]
            for quad in 0..comptime![if self.shape.has_several_chunks { 2 * tiles } else { 0 }] {
                let gradient = self.gradient_so_far(quad);
                self.update(quad, gradient, factors);
                self.earlier[quad] = Pair::new(0u32);
            }
        }
    }

    fn update(&mut self, #[comptime] quad: usize, gradient: Quad<f32>, factors: &Factors) {
        let (first, second) = comptime![(self.shape.quads() + quad, 2 * self.shape.quads() + quad)];
        let (weights, rate, decay) = (self.quads[quad], Quad::new(factors.rate), Quad::new(factors.decay));
        let mean = Quad::new(factors.beta_1) * self.quads[first] + Quad::new(factors.share_1) * gradient;
        match comptime![self.shape.rule] {
            Rule::AdamW => {
                let square = Quad::new(factors.beta_2) * self.quads[second]
                    + Quad::new(factors.share_2) * gradient * gradient;
                let inverse =
                    ptx::approximate(ptx::approximate(square, "sqrt") + Quad::new(factors.epsilon), "rcp");
                self.quads[first] = mean;
                self.quads[second] = square;
                self.quads[quad] = weights * decay - rate * mean * inverse;
            }
            Rule::Sgd => {
                let velocity = mean + decay * weights;
                self.quads[first] = velocity;
                self.quads[quad] = weights - rate * velocity;
            }
        }
    }
}
