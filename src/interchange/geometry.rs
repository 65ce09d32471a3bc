//! The paddings and pools of a CNN, which its state dict does not record. Only the number of inputs of its
//! first `Linear` limits them, so this lists those that fit, the commonest first.

use std::collections::BTreeMap;

use super::module::Module;
use super::part::{Kind, Part};
use super::pool::{Pool, Window};
use crate::config::{ConvLayer, Filters};

/// This many are tried, each with max pools and with average pools.
const MOST: usize = 64;
/// With more pools than this, all are taken to be of one kind.
const MOST_MIXED_POOLS: usize = 3;
/// The other windows that tutorials use.
const RARE_WINDOWS: [Window; 6] = [
    Window::Sliding { size: 2, stride: 2, padding: 1 },
    Window::Sliding { size: 3, stride: 2, padding: 1 },
    Window::Sliding { size: 3, stride: 2, padding: 0 },
    Window::Sliding { size: 3, stride: 3, padding: 0 },
    Window::Sliding { size: 2, stride: 1, padding: 0 },
    Window::RoundedUp,
];
/// LeNet-5's input, to which tutorials resize their images.
const RESIZED: [usize; 2] = [32, 32];

/// What one convolution does to the size of its input.
#[derive(Clone, PartialEq)]
pub struct Block {
    filters: Filters,
    stride: usize,
    pools: Vec<Pool>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Geometry {
    blocks: Vec<Block>,
    is_resized: bool,
    /// It grows with each choice that few models make.
    rarity: u32,
}

/// The commonest ways to reach each size of feature map.
type Ways = BTreeMap<[usize; 2], Vec<Geometry>>;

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
        self.pools.iter().fold(size.map(side), |size, pool| pool.window.output(size))
    }

    /// Whether it is worth trying: it leaves something, and a plainer block does not do the same.
    fn suits(&self, size: [usize; 2]) -> bool {
        let unpooled = Self { pools: Vec::new(), ..*self }.output(size);
        let rounds_nothing_up =
            self.pools == [Pool::maximum(Window::RoundedUp)] && unpooled.iter().all(|side| side % 2 == 0);
        !unpooled.contains(&0) && !self.output(size).contains(&0) && !rounds_nothing_up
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
        let has_rare_pools = !self.pools.is_empty() && self.pools != [Pool::MAXIMUM];
        let begins_rare_pools = has_rare_pools && before.is_none_or(|before| before.pools != self.pools);
        let against_numbering = match (room, self.pools.is_empty()) {
            (Some(1), false) => 6,
            (Some(2..), true) => 2,
            _ => 0,
        };
        2 * u32::from(is_odd)
            + u32::from(changes_padding)
            + 2 * u32::from(begins_strides)
            + u32::from(self.stride > 1)
            + 3 * u32::from(begins_rare_pools)
            + against_numbering
    }
}

impl Known {
    /// Adds this convolution, in each of its forms, to the ways that lead to it.
    fn extend(&self, ways: &Ways) -> Ways {
        let (blocks, mut steps) = (self.blocks(), BTreeMap::<_, Vec<_>>::new());
        for (&size, earlier) in ways {
            for block in blocks.iter().filter(|block| block.suits(size)) {
                let rarity = |way: &Geometry| way.rarity + block.rarity(way.blocks.last(), self.room);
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

    fn blocks(&self) -> Vec<Block> {
        let mut paddings = vec![self.kernel / 2, 0];
        paddings.extend(
            [1, 2].into_iter().filter(|&padding| padding < self.kernel && padding != self.kernel / 2),
        );
        paddings.dedup();
        let mut shrinkings =
            vec![(1, vec![Pool::MAXIMUM]), (1, Vec::new()), (2, Vec::new()), (1, vec![Pool::MAXIMUM; 2])];
        shrinkings.extend(RARE_WINDOWS.map(|window| (1, vec![Pool::maximum(window)])));
        let block = |padding, (stride, pools)| Block {
            filters: Filters { count: self.filters, kernel: self.kernel, padding },
            stride,
            pools,
        };
        paddings
            .into_iter()
            .flat_map(|padding| {
                shrinkings.clone().into_iter().map(move |shrinking| block(padding, shrinking))
            })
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
        let mut ways = Ways::from([(image_size, vec![Self::default()])]);
        if image_size == [28, 28] {
            ways.insert(RESIZED, vec![Self { is_resized: true, rarity: 2, ..Self::default() }]);
        }
        let ways = convolutions.iter().fold(ways, |ways, convolution| convolution.extend(&ways));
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

    /// The same, ending in an average or a maximum that leaves this many rows and columns.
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

    /// Itself, and the same with averages in place of all or some of its 2×2 max pools.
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

fn keep_commonest(ways: &mut Vec<Geometry>, most: usize) {
    ways.sort_by_key(|way| way.rarity);
    ways.truncate(most);
}
