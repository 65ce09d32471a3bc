//! The paddings and pools of a CNN, which its state dict does not record. Only the number of inputs of its
//! first `Linear` limits them, so this lists those that fit, the commonest first.

use std::collections::BTreeMap;

use super::block::{Block, Known, known};
use super::module::Module;
use super::part::{Kind, Part};
use super::pool::{Pool, Window};
use crate::config::{ConvLayer, Filters};

/// This many are tried, each with max pools and with average pools.
const MOST: usize = 64;
/// With more pools than this, all are taken to be of one kind.
const MOST_MIXED_POOLS: usize = 3;
/// LeNet-5's input, to which tutorials resize their images.
const RESIZED: [usize; 2] = [32, 32];

#[derive(Clone, Default, PartialEq)]
pub struct Geometry {
    blocks: Vec<Block>,
    is_resized: bool,
    /// It grows with each choice that few models make.
    rarity: u32,
}

/// The commonest ways to reach each size of feature map.
type Ways = BTreeMap<[usize; 2], Vec<Geometry>>;

impl Geometry {
    /// Those that take images of this size to the first `Linear` of `parts`. An MLP has the empty one.
    pub fn fitting(parts: &[&Part], image_size: [usize; 2]) -> Vec<Self> {
        let (convolutions, inputs) = known(parts);
        let Some(channels) = convolutions.last().map(|last| last.filters) else {
            return vec![Self::default()];
        };
        let mut ways = Ways::from([(image_size, vec![Self::default()])]);
        if image_size == [28, 28] {
            ways.insert(RESIZED, vec![Self { is_resized: true, rarity: 2, ..Self::default() }]);
        }
        let ways = convolutions.iter().fold(ways, |ways, convolution| extended(&ways, convolution));
        let (mut exact, mut adaptive) = (Vec::new(), Vec::new());
        let side = (inputs / channels).isqrt();
        for ([height, width], ways) in ways {
            if channels * height * width == inputs {
                exact.extend(ways);
            } else if channels * side * side == inputs && (1..height.min(width)).contains(&side) {
                adaptive.extend(ways.iter().flat_map(|way| way.with_adaptive_pools(side)));
            }
        }
        // Any geometry fits before an adaptive pool, so those must not crowd out the others.
        keep_commonest(&mut adaptive, MOST / 4);
        keep_commonest(&mut exact, MOST);
        let mut all: Vec<Self> =
            exact.iter().chain(&adaptive).flat_map(Self::with_each_kind_of_pool).collect();
        all.sort_by_key(|way| way.rarity);
        all
    }

    /// Two copies of this geometry, which end in an adaptive average pool and an adaptive max pool to `side`×`side`.
    fn with_adaptive_pools(&self, side: usize) -> [Self; 2] {
        [true, false].map(|is_average| {
            let rarity = self.rarity + if side == 1 { 1 } else { 3 } + u32::from(!is_average);
            let mut other = Self { rarity, ..self.clone() };
            if let Some(last) = other.blocks.last_mut() {
                last.pools.push(Pool { is_average, window: Window::Adaptive(side) });
            }
            other
        })
    }

    /// This geometry, and copies of it with average pools in place of all or some of its 2×2 max pools.
    fn with_each_kind_of_pool(&self) -> Vec<Self> {
        let places: Vec<usize> = (0..self.blocks.len())
            .filter(|&at| self.blocks[at].pools.first() == Some(&Pool::MAXIMUM))
            .collect();
        let everywhere = (1 << places.len()) - 1;
        let may_mix = places.len() <= MOST_MIXED_POOLS && self.rarity <= 2;
        let with_averages = |chosen: usize| {
            let mut other = self.clone();
            other.rarity += u32::from(chosen > 0) + 2 * u32::from(chosen > 0 && chosen < everywhere);
            for (_, &at) in places.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1) {
                other.blocks[at]
                    .pools
                    .iter_mut()
                    .for_each(|pool| pool.is_average |= pool.window == Window::HALVING);
            }
            other
        };
        (0..=everywhere).step_by(if may_mix { 1 } else { everywhere.max(1) }).map(with_averages).collect()
    }

    /// What `--conv` says, if it agrees with the shapes of `parts`.
    pub fn given(conv: &[ConvLayer], parts: &[&Part], image_size: [usize; 2]) -> Option<Self> {
        let (convolutions, inputs) = known(parts);
        let mut blocks: Vec<Block> = Vec::new();
        for &layer in conv {
            if layer.filters(1).is_none() {
                blocks
                    .last_mut()?
                    .pools
                    .push(Pool { is_average: layer == ConvLayer::AvgPool, ..Pool::MAXIMUM });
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
        let layer = |pool: &Pool| if pool.is_average { ConvLayer::AvgPool } else { ConvLayer::Pool };
        self.blocks
            .iter()
            .flat_map(|block| [block.filters.into()].into_iter().chain(block.pools.iter().map(layer)))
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
                        waiting.extend(pools.iter().copied().map(Module::Pool));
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

/// Adds a convolution, in each of its forms, to the ways that lead to it.
fn extended(ways: &Ways, convolution: &Known) -> Ways {
    let (blocks, mut steps) = (convolution.blocks(), BTreeMap::<_, Vec<_>>::new());
    for (&size, earlier) in ways {
        for block in blocks.iter().filter(|block| block.suits(size)) {
            let rarity = |way: &Geometry| way.rarity + block.rarity(way.blocks.last(), convolution.room);
            steps
                .entry(block.output(size))
                .or_default()
                .extend(earlier.iter().map(|way| (rarity(way), way, block)));
        }
    }
    let joined = |(rarity, way, block): (u32, &Geometry, &Block)| Geometry {
        blocks: way.blocks.iter().chain([block]).cloned().collect(),
        rarity,
        ..*way
    };
    steps.values_mut().for_each(|steps| steps.sort_by_key(|&(rarity, ..)| rarity));
    steps
        .into_iter()
        .map(|(size, steps)| (size, steps.into_iter().take(MOST).map(joined).collect()))
        .collect()
}

fn keep_commonest(ways: &mut Vec<Geometry>, most: usize) {
    ways.sort_by_key(|way| way.rarity);
    ways.truncate(most);
}
