//! A plane's 8 samples of the cube's neurons in a hidden layer, and their products with the next layer's weights.

use cubecl::prelude::*;
use half::{bf16, f16};

use super::briefing::Sample;
use super::fragments::{Pair, Unit, half_of, load_blocks, multiply, operand, rounded_deltas};
use super::shape::{BLOCK, BLOCK_BYTES};
use crate::activation::{Activation, activate};
use crate::{Quad, ptx, random};

/// The cube's neurons of a layer.
#[derive(CubeType)]
pub(super) struct Neurons {
    /// The lane's first, and the layer's width without its padding.
    pub first: usize,
    pub width: usize,
    #[cube(comptime)]
    pub layer: u32,
    #[cube(comptime)]
    pub blocks: usize,
    #[cube(comptime)]
    pub activation: Activation,
}

#[cube]
impl Neurons {
    /// What the lane's outputs are multiplied by: 0 if a neuron is padding or dropped.
    pub fn factors(&self, sample: &Sample) -> Sequence<Pair<f32>> {
        let (step, mut dropped, mut factors) = (&sample.regularisation, 0u32.runtime(), Sequence::new());
        // The loop stays rolled up, so that a run without dropout has little code to jump over.
        let mut nth = select(step.dropout_rate > 0.0f32, comptime![2 * self.blocks].runtime(), 0usize);
        while nth > 0 {
            nth -= 1;
            let key = random::draw(random::draw(step.dropout_key, self.layer), sample.row as u32);
            let chance = random::uniform(key, (self.first + nth / 2 * BLOCK + nth % 2) as u32);
            dropped = 2 * dropped + u32::cast_from(chance < step.dropout_rate);
        }
        #[unroll]
        for block in 0..self.blocks {
            let mut pair = Pair::<f32>::empty();
            #[unroll]
            for i in 0..2usize {
                let exists =
                    comptime![self.activation.keeps_zero()] || self.first + block * BLOCK + i < self.width;
                let is_kept = exists && dropped & comptime![1u32 << (2 * block + i)] == 0;
                pair.insert(i, select(is_kept, step.dropout_scale, 0.0f32));
            }
            factors.push(pair);
        }
        factors
    }
}

/// Their outputs, block by block.
#[derive(CubeType)]
pub(super) struct Hidden {
    pub outputs: Sequence<u32>,
    derivatives: Sequence<Pair<f32>>,
    /// The lane's row of the first block of the next layer's weights.
    weights: u32,
}

#[cube]
impl Hidden {
    pub fn new(
        sums: &Sequence<Pair<f32>>,
        factors: &Sequence<Pair<f32>>,
        weights: u32,
        #[comptime] activation: Activation,
    ) -> Hidden {
        let (mut outputs, mut derivatives) = (Sequence::new(), Sequence::new());
        #[unroll]
        for block in 0..sums.len() {
            let (output, derivative) = activate(*sums.index(block), activation);
            outputs.push(ptx::round_pair::<bf16>(output * *factors.index(block)));
            derivatives.push(derivative * *factors.index(block));
        }
        Hidden { outputs, derivatives, weights }
    }

    /// Their part of the sums of one tile of the next layer: two blocks in f16, with a column for each sample.
    pub fn forward(&self, unit: &Unit, #[comptime] tile: usize) -> Pair<u32> {
        let (blocks, mut sums) = (self.outputs.len(), Quad::new(0.0f32));
        let offset = comptime![2 * tile * blocks * BLOCK_BYTES];
        let weights = load_blocks(unit, self.weights, offset, BLOCK_BYTES, comptime![2 * blocks], false);
        #[unroll]
        for nth in 0..comptime![blocks.div_ceil(2)] {
            let left = operand::<Const<4>>(&weights, comptime![4 * nth]);
            sums = multiply::<bf16>(sums, left, operand::<Const<2>>(&self.outputs, comptime![2 * nth]));
        }
        ptx::round_pairs::<f16>(sums)
    }

    /// Their deltas, from two blocks for each tile of the next layer. Only the upper half of each product is used.
    pub fn backward(&self, unit: &Unit, sample: &Sample, above: &Sequence<u32>) -> Sequence<u32> {
        let blocks = self.outputs.len();
        let mut sums = Array::<Quad<f32>>::new(blocks);
        #[unroll]
        for tile in 0..comptime![above.len() / 2] {
            let offset = comptime![2 * tile * blocks * BLOCK_BYTES];
            let weights = load_blocks(unit, self.weights, offset, BLOCK_BYTES, comptime![2 * blocks], true);
            let mut left = Quad::new(*above.index(comptime![2 * tile]));
            left.insert(2usize, *above.index(comptime![2 * tile + 1]));
            #[unroll]
            for block in 0..blocks {
                let so_far = if comptime![tile == 0] { Quad::new(0.0f32) } else { sums[block] };
                sums[block] =
                    multiply::<bf16>(so_far, left, operand::<Const<2>>(&weights, comptime![2 * block]));
            }
        }
        let mut deltas = Sequence::new();
        #[unroll]
        for block in 0..blocks {
            deltas.push(rounded_deltas(
                half_of(sums[block], 0usize) * *self.derivatives.index(block),
                sample.row,
            ));
        }
        deltas
    }
}
