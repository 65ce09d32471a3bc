//! Reductions: a tree in shared memory, plane shuffles, and the sums built on them.
//!
//! `Team` is how a cube's units combine their values; softmax, the loss and the accuracy all use
//! it. [`sum`] is the ladder of `bench reduce`.

mod columns;
mod ladder;
mod shuffle;
mod tally;
pub(crate) mod tree;

use cubecl::prelude::*;

pub use columns::column_sums;
pub(crate) use columns::{COLUMN_STRIP, sum_columns, sum_columns_in_plane};
pub use ladder::{Rung, sum};
pub use tally::tally;

use crate::{Capabilities, PlaneSize, Quad};
use shuffle::shuffles;

/// The units of a cube, a power of two, and how they talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Team {
    pub units: usize,
    /// The plane size if planes shuffle, or `None` for the tree.
    pub plane: Option<PlaneSize>,
}

impl Team {
    /// A team for `items` items of work: one unit each, within sensible bounds.
    pub fn new(capabilities: &Capabilities, items: usize) -> Self {
        Self {
            units: items
                .next_power_of_two()
                .min(128)
                .max(capabilities.plane.map_or(16, |plane| plane.largest)),
            plane: capabilities.plane,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Sum,
    Max,
}

#[cube]
fn combine(a: Quad<f32>, b: Quad<f32>, #[comptime] operation: Operation) -> Quad<f32> {
    match operation {
        Operation::Sum => a + b,
        Operation::Max => a.max(b),
    }
}

/// Gives every unit of the cube the four results over all units.
#[cube]
pub(crate) fn across_team(
    value: Quad<f32>,
    #[comptime] team: Team,
    #[comptime] operation: Operation,
) -> Quad<f32> {
    if comptime![team.plane.is_some()] {
        shuffles(value, team.units, comptime![team.plane.unwrap_or(PlaneSize::fixed(1))], operation)
    } else {
        tree::tree(value, team.units, 1usize, operation)
    }
}
