//! Which networks can train on the chip, in which shape, and whether that is faster.

use super::shape::{BLOCK, CHUNK, Shape, TILE};
use crate::Capabilities;
use crate::activation::Activation;
use crate::layer::LayerPlaces;
use crate::optimizer::Rule;

/// A batch's gradient is kept in bf16 from chunk to chunk, so its error grows with their number.
const MOST_CHUNKS: usize = 8;
/// Each block's biases need a plane of their own, as do four other small tensors.
const MOST_BLOCKS: usize = 4;
/// Every card with clusters runs 8 cubes together. A whole H100 or H200, with so many multiprocessors, runs 16.
const PORTABLE_CLUSTER: usize = 8;
const WHOLE_CARD: usize = 132;
/// A cluster stays within one group of about so many multiprocessors.
const PROCESSOR_GROUP: usize = 17;

/// What is to be trained.
#[derive(Clone, Debug)]
pub struct Network {
    /// The hidden layers, and then the classifier.
    pub layers: Vec<LayerPlaces>,
    pub activation: Activation,
    pub rule: Rule,
    /// The padded rows of a batch.
    pub batch_rows: usize,
}

/// A network that fits on the chip.
#[derive(Clone, Debug)]
pub struct OnChip {
    pub(super) network: Network,
    pub(super) shape: Shape,
}

impl Network {
    /// Each way in which the device can keep this network on the chip.
    pub fn on_chip(&self, capabilities: &Capabilities) -> impl Iterator<Item = OnChip> {
        let shapes = (1..=MOST_BLOCKS).filter_map(|blocks| self.shape(capabilities, blocks));
        shapes.map(|shape| OnChip { network: self.clone(), shape })
    }

    /// The fastest way for so many models, if it beats a launch for each layer.
    pub fn faster_on_chip(&self, capabilities: &Capabilities, models: usize) -> Option<OnChip> {
        let time = |way: &OnChip| microseconds_on_chip(way.shape, capabilities, models);
        let fastest = self.on_chip(capabilities).min_by(|a, b| time(a).total_cmp(&time(b)));
        fastest.filter(|way| time(way) < self.microseconds_by_layers(models))
    }

    fn shape(&self, capabilities: &Capabilities, blocks: usize) -> Option<Shape> {
        let (first, second, classifier) = match self.layers[..] {
            [first, classifier] => (first, None, classifier),
            [first, second, classifier] => (first, Some(second), classifier),
            _ => return None,
        };
        let second_blocks = second.map_or(0, |layer| layer.live[0].div_ceil(BLOCK));
        let shape = Shape {
            // With two or more, no cube has to fetch or record more than 32 of a chunk's samples.
            cubes: first.live[0].div_ceil(blocks * BLOCK).max(second_blocks).max(2),
            blocks,
            has_second_hidden: second.is_some(),
            pixel_tiles: first.live[1].div_ceil(TILE),
            classes: classifier.live[0],
            chunks: self.batch_rows / CHUNK,
            activation: self.activation,
            rule: self.rule,
            room: capabilities.shared_bytes,
        };
        let largest_cluster = PORTABLE_CLUSTER * if capabilities.processors >= WHOLE_CARD { 2 } else { 1 };
        let is_supported = capabilities.clusters
            && self.layers.iter().all(|layer| layer.has_bias)
            && self.batch_rows.is_multiple_of(CHUNK)
            && (1..=MOST_CHUNKS).contains(&shape.chunks)
            && shape.classes <= TILE;
        (is_supported && shape.cubes <= largest_cluster && shape.fits()).then_some(shape)
    }

    /// An estimate of a step of all the models, fitted to an H200.
    fn microseconds_by_layers(&self, models: usize) -> f64 {
        let chunks = (self.batch_rows / CHUNK) as f64;
        let parameters = self.layers.iter().map(|layer| layer.inputs * layer.outputs).sum::<usize>() as f64;
        let launches = 6.5 + 4.0 * (self.layers.len() - 2) as f64;
        launches + 0.5 * chunks + models as f64 * parameters * (8.5e-6 + 1.3e-6 * chunks)
    }
}

/// An estimate of a step of all the models, fitted to an H200.
fn microseconds_on_chip(shape: Shape, capabilities: &Capabilities, models: usize) -> f64 {
    let at_once = (capabilities.processors / PROCESSOR_GROUP).max(1) * (PROCESSOR_GROUP / shape.cubes);
    let crowding = shape.cubes.saturating_sub(PORTABLE_CLUSTER) as f64;
    let exchanges = if shape.has_second_hidden { 1.0 + 0.27 * crowding } else { 0.17 * crowding };
    let fetch = if shape.image_buffers() == 1 { 0.5 } else { 0.0 };
    let chunk = 1.9 + 0.13 * shape.quads() as f64 + exchanges + fetch;
    (models.div_ceil(at_once) * shape.chunks) as f64 * chunk
}
