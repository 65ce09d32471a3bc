//! How a network is divided among the cubes of a cluster, and what that takes of each cube.

use crate::PAD;
use crate::activation::Activation;
use crate::optimizer::Rule;

/// The side of a block, the smallest matrix that the kernel handles.
pub(super) const BLOCK: usize = 8;
/// The sizes of a block of 16-bit numbers, and of one of its rows.
pub(super) const ROW_BYTES: usize = 2 * BLOCK;
pub(super) const BLOCK_BYTES: usize = BLOCK * ROW_BYTES;
/// A tile is so many rows of weights. It is also the most classes.
pub(super) const TILE: usize = 2 * BLOCK;
/// The samples that go through at once: a block of them for each plane.
pub(super) const CHUNK: usize = PAD;
pub(super) const PLANES: usize = CHUNK / BLOCK;
pub(super) const UNITS: usize = PLANES * 32;
/// The size of a quad for each unit.
pub(super) const QUADS_BYTES: usize = 16 * UNITS;
/// The planes that share the first layer. The last plane has the second layer.
pub(super) const FIRST_LAYER_PLANES: usize = PLANES - 1;

/// How many of a unit's 255 registers the state may take before any of it moves to shared memory.
const STATE_REGISTERS: usize = 210;
/// How many registers the state may take once shared memory is full. The compiler then spills some.
const MOST_STATE_REGISTERS: usize = 226;

/// What the kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub cubes: usize,
    /// A cube has so many blocks of the first hidden layer's neurons, and one block of the second's.
    pub blocks: usize,
    pub has_second_hidden: bool,
    /// The number of tiles that span the pixels.
    pub pixel_tiles: usize,
    pub classes: usize,
    /// The chunks of a batch.
    pub chunks: usize,
    pub activation: Activation,
    pub rule: Rule,
    /// The bytes of shared memory that a cube may use.
    pub room: usize,
}

impl Shape {
    /// The tiles of each of the first layer's planes.
    pub fn first_tiles(self) -> usize {
        self.pixel_tiles.div_ceil(FIRST_LAYER_PLANES)
    }

    /// The tiles of the second layer's plane, which span that layer's outputs.
    pub fn second_tiles(self) -> usize {
        if self.has_second_hidden { self.cubes.div_ceil(2) } else { 1 }
    }

    /// The quads of a unit's weights: one of a small tensor, and then one for each block of each tile.
    pub fn quads(self) -> usize {
        1 + self.first_tiles().max(self.second_tiles()) * self.blocks
    }

    pub fn quad(self, tile: usize, block: usize) -> usize {
        1 + tile * self.blocks + block
    }

    /// The quads of a unit's weights and moments.
    pub fn state_quads(self) -> usize {
        (1 + self.rule.moments()) * self.quads()
    }

    /// So many of those, the last ones, lie in shared memory.
    pub fn shared_quads(self) -> usize {
        let wanted = self.registers(0).saturating_sub(STATE_REGISTERS).div_ceil(4);
        wanted.min(self.room.saturating_sub(self.fixed_bytes() + self.chunk_bytes()) / QUADS_BYTES)
    }

    /// With two buffers, a chunk's images arrive while the chunk before is still in use.
    pub fn image_buffers(self) -> usize {
        if self.bytes(2) <= self.room { 2 } else { 1 }
    }

    /// Whether each tile takes its step as soon as it has its gradient, so that the two kinds of work overlap.
    /// Otherwise all gradients come first, which frees the images sooner.
    pub fn steps_at_once(self) -> bool {
        self.chunks == 1 && self.image_buffers() == 2
    }

    pub fn fits(self) -> bool {
        self.bytes(1) <= self.room && self.registers(self.shared_quads()) <= MOST_STATE_REGISTERS
    }

    pub fn bytes(self, image_buffers: usize) -> usize {
        self.fixed_bytes() + self.shared_quads() * QUADS_BYTES + image_buffers * self.chunk_bytes()
    }

    /// A quad of gradients is kept in bf16, so it takes two registers.
    fn registers(self, shared_quads: usize) -> usize {
        4 * (self.state_quads() - shared_quads) + 2 * self.quads()
    }
}
