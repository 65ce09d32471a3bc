//! A cube's shared memory. Places count in pieces of 16 bytes.

use cubecl::cmma::{MatrixIdent, MmaDefinition};
use cubecl::prelude::*;
use half::{bf16, f16};

use super::fragments::{Pair, Square, Unit};
use super::shape::{CHUNK, LAYER_PLANES, PLANES, Shape, TILE};
use crate::{Quad, ptx};

type Piece = Vector<bf16, Const<8>>;

/// A result in 16-bit numbers, for each plane.
pub(super) const RESULTS: usize = PLANES * 32 / 2;
/// The rows of a matrix are an odd number of pieces apart, so that `ldmatrix` meets no bank conflict.
pub(super) const CHUNK_PITCH: usize = CHUNK / 8 + 1;
pub(super) const TILE_PITCH: usize = TILE / 8 + 1;

/// Each layer plane's part of the hidden sums.
pub(super) const PARTIAL_SUMS: usize = 0;
/// The cube's part of the logits, of even chunks and of odd ones.
pub(super) const PARTIAL_LOGITS: usize = PARTIAL_SUMS + LAYER_PLANES * RESULTS;
/// Three matrices with a column for each sample.
pub(super) const HIDDEN: usize = PARTIAL_LOGITS + 2 * RESULTS;
pub(super) const HIDDEN_DELTAS: usize = HIDDEN + TILE * CHUNK_PITCH;
pub(super) const LOGIT_DELTAS: usize = HIDDEN_DELTAS + TILE * CHUNK_PITCH;
/// The classifier's weights for the cube's neurons, with a row for each class.
pub(super) const CLASSIFIER: usize = LOGIT_DELTAS + TILE * CHUNK_PITCH;
/// The biases of the classes and of the cube's neurons, in f32.
pub(super) const CLASS_BIASES: usize = CLASSIFIER + TILE * TILE_PITCH;
pub(super) const NEURON_BIASES: usize = CLASS_BIASES + TILE / 4;
/// An mbarrier for each of the two chunks of images that follow.
const MBARRIERS: usize = NEURON_BIASES + TILE / 4;
const IMAGES: usize = MBARRIERS + 1;

impl Shape {
    pub(super) fn image_pitch(self) -> usize {
        2 * self.tiles + 1
    }
}

#[derive(CubeType)]
pub(super) struct Memory {
    pieces: Shared<[Piece]>,
    start: u32,
    #[cube(comptime)]
    shape: Shape,
}

#[cube]
impl Memory {
    pub fn new(#[comptime] shape: Shape) -> Memory {
        let mut pieces = Shared::<[Piece]>::new_slice(comptime![IMAGES + 2 * CHUNK * shape.image_pitch()]);
        let start = ptx::shared_address::<Piece>(&mut pieces);
        Memory { pieces, start, shape }
    }

    pub fn address(&self, piece: usize) -> u32 {
        self.start + 16 * piece as u32
    }

    /// Chunks take the two places in turn.
    pub fn images(&self, turn: usize) -> usize {
        IMAGES + turn % 2 * comptime![CHUNK * self.shape.image_pitch()]
    }

    pub fn mbarrier(&self, turn: usize) -> u32 {
        self.address(MBARRIERS) + (turn % 2) as u32 * ptx::MBARRIER_BYTES
    }

    /// `ldmatrix`. Each lane names a piece, as [`Unit::down_first`] or [`Unit::across_first`] says.
    pub fn square(&self, piece: usize, #[comptime] is_transposed: bool) -> Square {
        let mma = MmaDefinition::<bf16, bf16, f32>::new(TILE, 8usize, TILE);
        mma.load_matrix::<Piece, Const<2>>(
            &self.pieces[piece..piece + 1],
            MatrixIdent::A,
            4usize,
            is_transposed,
        )
    }

    /// Writes a result into the matrix whose 8 columns begin at `piece`.
    pub fn write_columns(&mut self, unit: &Unit, piece: usize, #[comptime] pitch: usize, result: Quad<bf16>) {
        let (pairs, words) =
            (self.pieces.as_mut_slice().with_vector_size_mut::<Const<2>>(), Pair::<u32>::reinterpret(result));
        #[unroll]
        for half in 0..2usize {
            pairs[(piece + (unit.row + 8 * half) * pitch) * 4 + unit.col / 2] =
                Vector::reinterpret(words.extract(half));
        }
    }

    /// Leaves a result in f16 for the same lane of a plane, among the [`RESULTS`] that begin at `piece`.
    pub fn write_result(&mut self, piece: usize, plane: usize, lane: usize, result: Quad<f32>) {
        let results = self.pieces.as_mut_slice().with_vector_size_mut::<Const<4>>();
        results[2 * piece + plane * 32 + lane] = Vector::reinterpret(ptx::round_pairs::<f16>(result));
    }

    pub fn result(&self, unit: &Unit, piece: usize) -> Quad<f32> {
        let results = self.pieces.as_slice().with_vector_size::<Const<4>>();
        Quad::<f32>::cast_from(Quad::<f16>::reinterpret(results[2 * piece + unit.plane * 32 + unit.lane]))
    }

    /// The result that was left for this unit's plane and lane in any cube of the cluster.
    pub fn result_in(&self, unit: &Unit, piece: usize, #[comptime] cube: usize) -> Quad<f32> {
        Quad::<f32>::cast_from(ptx::load_from_cube::<f16>(
            self.address(piece) + 8 * (unit.plane * 32 + unit.lane) as u32,
            cube,
        ))
    }

    /// The bias of each number of a result.
    pub fn biases(&self, unit: &Unit, #[comptime] piece: usize) -> Quad<f32> {
        let words = self.pieces.as_slice().with_vector_size::<Const<2>>();
        let mut biases = Quad::<f32>::empty();
        #[unroll]
        for i in 0..4usize {
            biases.insert(i, f32::reinterpret(words[comptime![4 * piece + i / 2 * 8] + unit.row]));
        }
        biases
    }

    /// Writes the 8 biases that are in each row of a result.
    pub fn write_biases(&mut self, unit: &Unit, #[comptime] piece: usize, biases: Quad<f32>) {
        let words = self.pieces.as_mut_slice().with_vector_size_mut::<Const<2>>();
        if unit.row == 0 {
            #[unroll]
            for i in 0..2usize {
                words[comptime![4 * piece + i] + unit.col] = Vector::reinterpret(biases.extract(i));
            }
        }
    }
}
