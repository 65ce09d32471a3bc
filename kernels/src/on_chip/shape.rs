//! Which networks fit on the chip, and how they are dealt out.

use crate::activation::Activation;
use crate::layer::LayerPlaces;
use crate::optimizer::Rule;
use crate::{Capabilities, PAD};

/// The side of a tile of weights, and so the neurons of a cube and the most classes.
pub(super) const TILE: usize = 16;
/// The samples that go through at once.
pub(super) const CHUNK: usize = PAD;
/// A chunk is so many tiles deep.
pub(super) const SQUARES: usize = CHUNK / TILE;
/// The planes that share the first layer. One more has the classifier.
pub(super) const LAYER_PLANES: usize = 7;
pub(super) const PLANES: usize = LAYER_PLANES + 1;

/// With their two moments, so many tiles take 168 of a unit's 255 registers.
const MOST_TILES_A_PLANE: usize = 7;
/// A batch's gradient is kept in bf16 from chunk to chunk, so its error grows with their number.
const MOST_CHUNKS: usize = 8;
/// Every card with clusters runs 8 cubes together. A whole H100 or H200, with so many multiprocessors, runs 16.
const PORTABLE_CLUSTER: usize = 8;
const WHOLE_CARD: usize = 132;

/// A network that fits.
#[derive(Clone, Copy, Debug)]
pub struct OnChip {
    pub(super) layers: [LayerPlaces; 2],
    pub(super) activation: Activation,
    pub(super) batch_rows: usize,
}

/// What the kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub cubes: usize,
    /// The number of tiles that span the pixels.
    pub tiles: usize,
    pub has_several_chunks: bool,
    pub activation: Activation,
    pub rule: Rule,
}

impl Shape {
    pub fn tiles_a_plane(self) -> usize {
        self.tiles.div_ceil(LAYER_PLANES)
    }

    /// A unit has two quads of each tile. The classifier and the biases take three tiles.
    pub fn quads(self) -> usize {
        2 * self.tiles_a_plane().max(3)
    }
}

impl OnChip {
    /// `None` unless the device can keep such a hidden layer and classifier, for batches of so many padded rows.
    pub fn new(
        capabilities: &Capabilities,
        layers: [LayerPlaces; 2],
        activation: Activation,
        batch_rows: usize,
    ) -> Option<Self> {
        let network = Self { layers, activation, batch_rows };
        let largest_cluster = PORTABLE_CLUSTER * if capabilities.processors >= WHOLE_CARD { 2 } else { 1 };
        let fits = network.cubes() <= largest_cluster
            && network.tiles() <= LAYER_PLANES * MOST_TILES_A_PLANE
            && network.classes() <= TILE
            && (1..=MOST_CHUNKS).any(|chunks| chunks * CHUNK == batch_rows);
        (capabilities.clusters && fits && layers.iter().all(|layer| layer.has_bias)).then_some(network)
    }

    /// Whether so many models would train faster than by a launch for each layer. Both estimates are in
    /// microseconds a step, and fitted to an H200 with 784 pixels.
    pub fn is_faster(&self, capabilities: &Capabilities, models: usize) -> bool {
        let (chunks, pixels) = ((self.batch_rows / CHUNK) as f64, (self.tiles() * TILE) as f64);
        let waves = models.div_ceil((capabilities.processors * 7 / 8 / self.cubes()).max(1)) as f64;
        let on_chip = waves * chunks * (2.8 + 0.003 * pixels);
        let parameters = (self.layers[0].inputs * self.layers[0].outputs) as f64;
        on_chip < 7.0 + 0.5 * chunks + models as f64 * parameters * (8.5e-6 + 1.3e-6 * chunks)
    }

    pub(super) fn shape(&self, rule: Rule) -> Shape {
        let has_several_chunks = self.batch_rows > CHUNK;
        Shape {
            cubes: self.cubes(),
            tiles: self.tiles(),
            has_several_chunks,
            activation: self.activation,
            rule,
        }
    }

    pub(super) fn neurons(&self) -> usize {
        self.layers[0].live[0]
    }

    pub(super) fn classes(&self) -> usize {
        self.layers[1].live[0]
    }

    /// With two or more, no lane has to fetch more than one of a chunk's rows.
    fn cubes(&self) -> usize {
        self.neurons().div_ceil(TILE).max(2)
    }

    fn tiles(&self) -> usize {
        self.layers[0].live[1].div_ceil(TILE)
    }
}
