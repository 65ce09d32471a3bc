//! Moves the state between global memory and the chip, at the start and the end of a launch.

use cubecl::prelude::*;
use half::bf16;

use super::fragments::Unit;
use super::network::OnChip;
use super::shape::{BLOCK, FIRST_LAYER_PLANES, PLANES, TILE};
use super::state::State;
use crate::Quad;

/// The part of a tensor that one plane owns, among a model's parameters. Its other quads are zeros.
#[derive(Clone, Copy, Default, CubeType, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Share {
    first: u32,
    /// The distances to the next row and the next column of a quad. Biases are the same in every row.
    down: u32,
    across: u32,
    tiles: u32,
    blocks: u32,
}

const SHARE_WORDS: usize = size_of::<Share>() / 4;

impl Share {
    /// The part of the matrix at `start` that lies below and to the right of `corner`.
    fn new(start: usize, [down, across]: [usize; 2], sides: [usize; 2], corner: [usize; 2]) -> Self {
        let first = start + corner[0] * down + corner[1] * across;
        let [rows, cols] = [0, 1].map(|axis| sides[axis].saturating_sub(corner[axis]));
        let [first, down, across, tiles, blocks] =
            [first, down, across, rows / TILE, cols / BLOCK].map(|n| n as u32);
        Self { first, down, across, tiles, blocks }
    }
}

impl OnChip {
    /// For each plane of each cube, its share of a small tensor and its share of a large one.
    pub(super) fn shares(&self) -> Vec<[Share; 2]> {
        let (shape, layers) = (self.shape, &self.network.layers);
        let (first, last) = (layers[0], layers.len() - 1);
        let biases = |layer: usize, from| {
            Share::new(layers[layer].bias, [0, 1], [TILE, layers[layer].outputs], [0, from])
        };
        let weights = |layer: usize, tiles: usize, from| {
            let (places, rows) = (layers[layer], layers[layer].outputs.min(tiles * TILE));
            Share::new(places.weights, [places.inputs, 1], [rows, places.inputs], [0, from])
        };
        let of_plane = |(cube, plane): (usize, usize)| {
            let neuron = cube * shape.blocks * BLOCK;
            let small = match plane.checked_sub(shape.class_biases()) {
                None => biases(0, neuron + plane * BLOCK),
                Some(block @ 0..2) => biases(last, block * BLOCK),
                _ if shape.has_second_hidden && plane == shape.second_hidden_biases() => {
                    biases(1, cube * BLOCK)
                }
                _ if shape.has_second_hidden && plane == shape.classifier() => weights(last, 1, cube * BLOCK),
                _ => Share::default(),
            };
            if plane == FIRST_LAYER_PLANES {
                return [small, weights(1, shape.second_tiles(), neuron)];
            }
            // The first layer is held transposed, with a row for each pixel.
            let [start, end] = [plane, plane + 1].map(|plane| plane * shape.first_tiles() * TILE);
            [
                small,
                Share::new(
                    first.weights,
                    [1, first.inputs],
                    [first.inputs.min(end), first.outputs],
                    [start, neuron],
                ),
            ]
        };
        (0..shape.cubes * PLANES).map(|at| of_plane((at / PLANES, at % PLANES))).collect()
    }
}

/// The parameters of all models.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Parameters {
    /// The weights, and then each moment.
    buffers: Sequence<Box<[f32]>>,
    operands: Box<[bf16]>,
    stride: usize,
    /// The words of [`OnChip::shares`].
    shares: Box<[u32]>,
}

#[cube]
impl Parameters {
    /// The plane's two shares, each beginning at the unit's first number.
    fn shares(&self, unit: &Unit) -> Sequence<Share> {
        let mut shares = Sequence::new();
        #[unroll]
        for nth in 0..2usize {
            let at = SHARE_WORDS * (2 * (unit.cube * PLANES + unit.plane) + nth);
            // The broadcasts keep the compiler from holding on to all addresses from the load until the store.
            let (down, across) =
                (plane_broadcast(self.shares[at + 1], 0u32), plane_broadcast(self.shares[at + 2], 0u32));
            let corner = (unit.model * self.stride) as u32 + self.shares[at];
            let first = corner + unit.row as u32 * down + unit.col as u32 * across;
            shares.push(Share {
                first,
                down,
                across,
                tiles: self.shares[at + 3],
                blocks: self.shares[at + 4],
            });
        }
        shares
    }

    pub fn load(&self, state: &mut State, unit: &Unit) {
        let (shape, shares) = (comptime![state.shape], self.shares(unit));
        #[unroll]
        for quad in 0..comptime![shape.quads()] {
            let (exists, places) = places(&shares, quad, shape.blocks);
            #[unroll]
            for buffer in 0..self.buffers.len() {
                let mut values = Quad::new(0.0f32);
                if exists {
                    #[unroll]
                    for i in 0..4usize {
                        values.insert(i, self.buffers.index(buffer)[*places.index(i)]);
                    }
                }
                state.set(buffer, quad, values);
            }
        }
    }

    /// Units that share a bias have computed the same, and all write it.
    pub fn store(&mut self, state: &State, unit: &Unit) {
        let (shape, shares) = (comptime![state.shape], self.shares(unit));
        #[unroll]
        for quad in 0..comptime![shape.quads()] {
            let (exists, places) = places(&shares, quad, shape.blocks);
            if exists {
                #[unroll]
                for buffer in 0..self.buffers.len() {
                    let values = state.get(buffer, quad);
                    #[unroll]
                    for i in 0..4usize {
                        self.buffers.index_mut(buffer)[*places.index(i)] = values.extract(i);
                        if comptime![buffer == 0] {
                            self.operands[*places.index(i)] = bf16::cast_from(values.extract(i));
                        }
                    }
                }
            }
        }
    }
}

/// Whether a unit's `quad` exists, if a tile has so many `blocks`, and the places of its numbers.
#[cube]
fn places(
    shares: &Sequence<Share>,
    #[comptime] quad: usize,
    #[comptime] blocks: usize,
) -> (bool, Sequence<usize>) {
    let (share, nth) = (shares.index(comptime![quad.min(1)]), comptime![quad.saturating_sub(1)]);
    let ((tile, block), mut places) = (comptime![(nth / blocks, nth % blocks)], Sequence::new());
    #[unroll]
    for i in 0..4usize {
        let (row, col) = comptime![((tile * TILE + i / 2 * BLOCK) as u32, (block * BLOCK + i % 2) as u32)];
        places.push((share.first + row * share.down + col * share.across) as usize);
    }
    (tile < share.tiles as usize && block < share.blocks as usize, places)
}
