//! Which sample each row of each batch gets.

use cubecl::prelude::*;

use super::recipe::{Chosen, RecipeList};
use crate::error::{Result, expect_at_least};
use crate::{Recorder, random};

/// Which samples go where: from position `first` of the epoch on, `batch` of them at the top of
/// every `batch_rows` rows. Other rows, and those past the end of the epoch, are padding. With several
/// recipes, each has its batch in turn before the epoch goes on.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub first: usize,
    pub batch: usize,
    pub batch_rows: usize,
}

#[derive(CubeLaunch, CubeType)]
pub(super) struct Order {
    half_bits: u32,
    pub count: usize,
    first: usize,
    batch: usize,
    batch_rows: usize,
    pub rows: usize,
}

impl Window {
    /// For so many rows, of an epoch of `count` samples.
    pub(super) fn arg(self, count: usize, rows: usize) -> Result<OrderLaunch<Recorder>> {
        expect_at_least("rows of a batch", self.batch.max(1), self.batch_rows)?;
        let half_bits = random::host::half_bits(count as u32);
        Ok(OrderLaunch::new(half_bits, count, self.first, self.batch, self.batch_rows, rows))
    }
}

#[cube]
impl Order {
    /// A row's recipe and its sample, which is `count` if the row is padding.
    pub fn of_row(&self, row: usize, recipes: &RecipeList) -> (Chosen, usize) {
        let (batch, place) = (row / self.batch_rows, row % self.batch_rows);
        let position = self.first + batch / recipes.count * self.batch + place;
        let recipe = recipes.get(batch % recipes.count);
        let mut sample = select(place < self.batch, position.min(self.count), self.count);
        if recipe.shuffles && sample < self.count {
            sample = random::shuffle(recipe.order_key, position as u32, self.count as u32, self.half_bits)
                as usize;
        }
        (recipe, sample)
    }
}
