//! The order of a state dict's layers, which the file does not record.
//!
//! Not even `torch.save` does: it keeps the order in which they were made, not that of `forward`.

use super::part::{Kind, Part};
use crate::data::numbers_in;

/// A search that takes more steps than this has too many choices to be sure.
const MOST_STEPS: usize = 200_000;
const MOST_ORDERS: usize = 6;

pub enum Order {
    /// Each order that fits, as indices in the list of parts.
    Among(Vec<Vec<usize>>),
    /// Too many would fit to try them all.
    Open,
    Impossible,
}

/// Each layer must feed the next, and names that differ only in their numbers go by those.
pub fn find(parts: &[Part]) -> Order {
    let stem = |part: &Part| part.name.replace(|c: char| c.is_ascii_digit(), "");
    let keys: Vec<_> = parts.iter().map(|part| (stem(part), numbers_in(&part.name))).collect();
    let predecessor = |own: &(String, Vec<u64>)| {
        (0..parts.len())
            .filter(|&other| keys[other].0 == own.0 && keys[other].1 < own.1)
            .max_by_key(|&other| &keys[other].1)
    };
    match Search::run(parts, keys.iter().map(predecessor).collect()) {
        // The shapes may still leave only one way.
        Order::Impossible => Search::run(parts, vec![None; parts.len()]),
        order => order,
    }
}

/// Whether `next` can follow these layers, which are in the order of the forward pass.
pub fn can_follow(earlier: &[&Part], next: &Part) -> bool {
    let Some(last) = earlier.last() else { return true };
    let gives_maps = earlier.iter().rfind(|part| !part.is_norm()).is_some_and(|part| part.is_convolution());
    match next.kind {
        Kind::Linear(_) if gives_maps => next.inputs.is_multiple_of(last.outputs),
        Kind::Linear(_) => next.inputs == last.outputs,
        Kind::Conv { .. } => next.inputs == last.outputs && gives_maps,
        Kind::Norm(_) => next.inputs == last.outputs && !last.is_norm(),
    }
}

struct Search<'a> {
    parts: &'a [Part],
    predecessors: Vec<Option<usize>>,
    is_placed: Vec<bool>,
    found: Vec<Vec<usize>>,
    steps: usize,
}

impl<'a> Search<'a> {
    fn run(parts: &'a [Part], predecessors: Vec<Option<usize>>) -> Order {
        let mut search =
            Self { parts, predecessors, is_placed: vec![false; parts.len()], found: Vec::new(), steps: 0 };
        search.extend(&mut Vec::new());
        match (search.found.len(), search.steps < MOST_STEPS) {
            (0, true) => Order::Impossible,
            (..=MOST_ORDERS, true) => Order::Among(search.found),
            _ => Order::Open,
        }
    }

    fn extend(&mut self, order: &mut Vec<usize>) {
        self.steps += 1;
        if order.len() == self.parts.len() {
            self.found.push(order.clone());
        }
        let earlier: Vec<&Part> = order.iter().map(|&at| &self.parts[at]).collect();
        for next in 0..self.parts.len() {
            let is_due = !self.is_placed[next]
                && self.predecessors[next].is_none_or(|earlier| self.is_placed[earlier]);
            if is_due
                && can_follow(&earlier, &self.parts[next])
                && self.found.len() <= MOST_ORDERS
                && self.steps < MOST_STEPS
            {
                order.push(next);
                self.is_placed[next] = true;
                self.extend(order);
                self.is_placed[next] = false;
                order.pop();
            }
        }
    }
}
