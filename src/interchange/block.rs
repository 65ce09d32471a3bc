//! The forms that one convolution of a state dict may have, with the pools after it, and how rare each is.

use super::part::{Kind, Part};
use super::pool::{Pool, Window};
use crate::config::Filters;

/// The other windows that tutorials use.
const RARE_WINDOWS: [Window; 6] = [
    Window::Sliding { size: 2, stride: 2, padding: 1 },
    Window::Sliding { size: 3, stride: 2, padding: 1 },
    Window::Sliding { size: 3, stride: 2, padding: 0 },
    Window::Sliding { size: 3, stride: 3, padding: 0 },
    Window::Sliding { size: 2, stride: 1, padding: 0 },
    Window::RoundedUp,
];

/// What one convolution does to the size of its input.
#[derive(Clone, PartialEq)]
pub struct Block {
    pub filters: Filters,
    pub stride: usize,
    pub pools: Vec<Pool>,
}

/// A convolution of the state dict.
pub struct Known {
    pub filters: usize,
    pub kernel: usize,
    /// In a `Sequential`: how many modules without tensors lie between it and the next layer.
    pub room: Option<u32>,
}

/// The convolutions among `parts`, and the number of inputs of the `Linear` after them.
pub fn known(parts: &[&Part]) -> (Vec<Known>, usize) {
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
    pub fn output(&self, size: [usize; 2]) -> [usize; 2] {
        let Filters { kernel, padding, .. } = self.filters;
        let side = |side: usize| (side + 2 * padding + 1).saturating_sub(kernel).div_ceil(self.stride);
        self.pools.iter().fold(size.map(side), |size, pool| pool.window.output(size))
    }

    /// Whether it is worth trying: it leaves something, and a plainer block does not do the same.
    pub fn suits(&self, size: [usize; 2]) -> bool {
        let unpooled = Self { pools: Vec::new(), ..*self }.output(size);
        let rounds_nothing_up =
            self.pools == [Pool::maximum(Window::RoundedUp)] && unpooled.iter().all(|side| side % 2 == 0);
        !unpooled.contains(&0) && !self.output(size).contains(&0) && !rounds_nothing_up
    }

    fn keeps_size(&self) -> bool {
        self.filters.padding == self.filters.kernel / 2
    }

    pub fn rarity(&self, before: Option<&Self>, room: Option<u32>) -> u32 {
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
    pub fn blocks(&self) -> Vec<Block> {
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
