//! The paddings and pools of a CNN, which its state dict does not record. Only the number of inputs of its
//! first `Linear` limits them, so this lists those that fit, the commonest first.

use std::collections::BTreeMap;

use super::module::Module;
use super::part::{Kind, Part};
use crate::config::{ConvLayer, Filters};

/// So many are tried, each with maximum pools and with average pools.
const MOST: usize = 24;
/// LeNet-5's input, to which tutorials resize their images.
const RESIZED: [usize; 2] = [32, 32];

/// What one convolution does to the size of its input.
#[derive(Clone, PartialEq)]
pub struct Block {
    filters: Filters,
    stride: usize,
    pools: Vec<ConvLayer>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Geometry {
    blocks: Vec<Block>,
    is_resized: bool,
    ends_in_average: bool,
    /// It grows with each choice that few models make.
    rarity: u32,
}

/// A convolution of the state dict.
struct Known {
    filters: usize,
    kernel: usize,
    /// In a `Sequential`: how many modules without tensors lie between it and the next layer.
    room: Option<u32>,
}

/// The convolutions among `parts`, and the number of inputs of the `Linear` after them.
fn known(parts: &[&Part]) -> (Vec<Known>, usize) {
    let mut convolutions = Vec::new();
    for (at, part) in parts.iter().enumerate() {
        match part.kind {
            Kind::Conv { kernel, .. } => {
                let next = parts[at + 1..].iter().position(|part| !part.is_norm());
                let room = next
                    .and_then(|norms| part.distance_to(parts[at + 1 + norms])?.checked_sub(1 + norms as u32));
                convolutions.push(Known { filters: part.outputs, kernel, room });
            }
            Kind::Linear(_) => return (convolutions, part.inputs),
            Kind::Norm(_) => {}
        }
    }
    (convolutions, 0)
}

impl Block {
    fn output(&self, size: [usize; 2]) -> [usize; 2] {
        let Filters { kernel, padding, .. } = self.filters;
        let side = |side: usize| (side + 2 * padding + 1).saturating_sub(kernel).div_ceil(self.stride);
        size.map(|each| self.pools.iter().fold(side(each), |side, _| side / 2))
    }

    fn keeps_size(&self) -> bool {
        self.filters.padding == self.filters.kernel / 2
    }

    fn rarity(&self, before: Option<&Self>, room: Option<u32>) -> u32 {
        let is_odd = !self.keeps_size() && self.filters.padding > 0;
        let changes_padding = before.is_some_and(|before| {
            before.keeps_size() != self.keeps_size() && before.filters.padding != self.filters.padding
        });
        let begins_strides = self.stride > 1 && before.is_none_or(|before| before.stride == 1);
        let against_numbering = match (room, self.pools.is_empty()) {
            (Some(1), false) => 6,
            (Some(2..), true) => 2,
            _ => 0,
        };
        2 * u32::from(is_odd)
            + u32::from(changes_padding)
            + 2 * u32::from(begins_strides)
            + u32::from(self.stride > 1)
            + against_numbering
    }
}

impl Known {
    fn blocks(&self) -> Vec<Block> {
        let mut paddings = vec![self.kernel / 2, 0];
        paddings.extend(
            [1, 2].into_iter().filter(|&padding| padding < self.kernel && padding != self.kernel / 2),
        );
        paddings.dedup();
        let shrinkings = [(1, vec![ConvLayer::Pool]), (1, Vec::new()), (2, Vec::new())];
        let block = |padding, (stride, pools)| Block {
            filters: Filters { count: self.filters, kernel: self.kernel, padding },
            stride,
            pools,
        };
        paddings
            .into_iter()
            .flat_map(|padding| shrinkings.clone().map(|shrinking| block(padding, shrinking)))
            .collect()
    }
}

impl Geometry {
    /// Those that take images of this size to the first `Linear` of `parts`. An MLP has the empty one.
    pub fn fitting(parts: &[&Part], image_size: [usize; 2]) -> Vec<Self> {
        let (convolutions, inputs) = known(parts);
        let Some(channels) = convolutions.last().map(|last| last.filters) else {
            return vec![Self::default()];
        };
        // The commonest ways to reach each size.
        let mut ways = BTreeMap::from([(image_size, vec![Self::default()])]);
        if image_size == [28, 28] {
            ways.insert(RESIZED, vec![Self { is_resized: true, rarity: 2, ..Self::default() }]);
        }
        for convolution in &convolutions {
            for (size, earlier) in std::mem::take(&mut ways) {
                for block in convolution.blocks().iter().filter(|block| !block.output(size).contains(&0)) {
                    ways.entry(block.output(size))
                        .or_default()
                        .extend(earlier.iter().map(|way| way.then(block, convolution.room)));
                }
            }
            ways.values_mut().for_each(|ways| keep_commonest(ways, MOST));
        }
        let (mut exact, mut averaged) = (Vec::new(), Vec::new());
        for ([height, width], ways) in ways {
            if channels * height * width == inputs {
                exact.extend(ways);
            } else if channels == inputs {
                averaged.extend(ways.into_iter().map(|way| Self {
                    ends_in_average: true,
                    rarity: way.rarity + 1,
                    ..way
                }));
            }
        }
        // Any geometry fits before a global average, so those must not crowd out the others.
        keep_commonest(&mut averaged, MOST / 4);
        let mut all = [exact, averaged].concat();
        keep_commonest(&mut all, MOST);
        let twins: Vec<Self> = all
            .iter()
            .map(Self::with_averages)
            .filter(|way| way.conv().contains(&ConvLayer::AvgPool))
            .collect();
        all.extend(twins);
        all.sort_by_key(|way| way.rarity);
        all
    }

    fn with_averages(&self) -> Self {
        let mut other = Self { rarity: self.rarity + 1, ..self.clone() };
        other.blocks.iter_mut().for_each(|block| block.pools.fill(ConvLayer::AvgPool));
        other
    }

    fn then(&self, block: &Block, room: Option<u32>) -> Self {
        let rarity = self.rarity + block.rarity(self.blocks.last(), room);
        Self { blocks: [&self.blocks[..], std::slice::from_ref(block)].concat(), rarity, ..*self }
    }

    /// What `--conv` says, if it agrees with the shapes of `parts`.
    pub fn given(conv: &[ConvLayer], parts: &[&Part], image_size: [usize; 2]) -> Option<Self> {
        let (convolutions, inputs) = known(parts);
        let mut blocks: Vec<Block> = Vec::new();
        for &layer in conv {
            if layer.filters(1).is_none() {
                blocks.last_mut()?.pools.push(layer);
                continue;
            }
            let own = convolutions.get(blocks.len())?;
            let filters = layer.filters(own.kernel).filter(|given| {
                (given.count, given.kernel) == (own.filters, own.kernel) && given.padding < own.kernel
            })?;
            blocks.push(Block { filters, stride: 1, pools: Vec::new() });
        }
        let [height, width] = blocks.iter().fold(image_size, |size, block| block.output(size));
        let fits = blocks.len() == convolutions.len()
            && blocks.last().is_none_or(|last| last.filters.count * height * width == inputs);
        fits.then(|| Self { blocks, ..Self::default() })
    }

    /// As `--conv` takes it.
    pub fn conv(&self) -> Vec<ConvLayer> {
        self.blocks
            .iter()
            .flat_map(|block| [block.filters.into()].into_iter().chain(block.pools.clone()))
            .collect()
    }

    /// The modules of parts that each come with whether the activation follows them.
    pub fn modules(&self, parts: &[(&Part, bool)]) -> Vec<Module> {
        let (mut modules, mut blocks) =
            (Vec::from_iter(self.is_resized.then_some(Module::Resize(RESIZED))), self.blocks.iter());
        // A block's pools wait until its norm and its activation have come.
        let mut waiting: Vec<Module> = Vec::new();
        for &(part, is_activated) in parts {
            if !part.is_norm() {
                modules.append(&mut waiting);
            }
            modules.push(
                match (&part.kind, matches!(part.kind, Kind::Conv { .. }).then(|| blocks.next()).flatten()) {
                    (
                        Kind::Conv { filters, .. },
                        Some(Block { filters: Filters { kernel, padding, .. }, stride, pools }),
                    ) => {
                        waiting.extend(pools.iter().map(|&pool| {
                            if pool == ConvLayer::AvgPool { Module::AvgPool } else { Module::MaxPool }
                        }));
                        waiting.extend(
                            (self.ends_in_average && blocks.len() == 0).then_some(Module::GlobalAverage),
                        );
                        Module::Conv {
                            filters: filters.clone(),
                            kernel: *kernel,
                            padding: *padding,
                            stride: *stride,
                        }
                    }
                    (Kind::Linear(layer) | Kind::Conv { filters: layer, .. }, _) => {
                        Module::Linear(layer.clone())
                    }
                    (Kind::Norm(norm), _) => Module::Norm(norm.clone()),
                },
            );
            modules.extend(is_activated.then_some(Module::Activation));
        }
        modules
    }
}

fn keep_commonest(ways: &mut Vec<Geometry>, most: usize) {
    ways.sort_by_key(|way| way.rarity);
    ways.truncate(most);
}
