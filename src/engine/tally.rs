//! Sums of losses and right answers.

use serde::{Deserialize, Serialize};

use crate::network::{argmax, log_softmax};

/// How some samples did. The loss is plain cross-entropy, without label smoothing, so that
/// training, validation and test losses can be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub loss_sum: f64,
    pub correct: usize,
    pub samples: usize,
}

impl Tally {
    /// Scores a row of logits for each label.
    pub fn of_logits(logits: &[f32], labels: &[u32]) -> Self {
        let rows = logits.chunks(logits.len() / labels.len()).zip(labels.iter().map(|&label| label as usize));
        rows.map(|(row, label)| Self {
            loss_sum: -log_softmax(row)(label),
            correct: usize::from(argmax(row) == label),
            samples: 1,
        })
        .sum()
    }

    pub fn loss(&self) -> f64 {
        self.loss_sum / self.samples.max(1) as f64
    }

    pub fn accuracy(&self) -> f64 {
        self.correct as f64 / self.samples.max(1) as f64
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.loss_sum += other.loss_sum;
        self.correct += other.correct;
        self.samples += other.samples;
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut total = Self::default();
        tallies.for_each(|tally| total += tally);
        total
    }
}
