//! Settings ranked by validation accuracy, and whether their differences mean anything.

use std::cmp::Ordering;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use super::Trial;

#[derive(Clone, Debug, Serialize)]
pub struct Rank {
    #[serde(skip)]
    pub setting: usize,
    pub rank: usize,
    /// The mean and the standard deviation over the seeds that did not diverge.
    pub validation_accuracy: Option<f64>,
    pub validation_accuracy_spread: Option<f64>,
    pub validation_loss: Option<f64>,
    pub train_seconds: Option<f64>,
    pub seeds: usize,
    pub diverged: usize,
    /// Whether the seeds are too few or too scattered to tell it from the winner.
    pub tied_with_winner: bool,
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.mean())
}

fn deviation(values: &[f64]) -> Option<f64> {
    (values.len() > 1).then(|| values.std_dev())
}

/// Student's t that is exceeded, either way, one time in twenty. Welch's degrees of freedom are not whole.
fn critical_t(freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom.max(1.0)).map_or(f64::INFINITY, |t| t.inverse_cdf(0.975))
}

impl Rank {
    /// From the trials of one setting.
    fn of(trials: &[Trial]) -> Self {
        let scores = || trials.iter().filter_map(|trial| trial.score.as_ref());
        let accuracies: Vec<f64> = scores().map(|score| score.best.accuracy()).collect();
        Self {
            setting: trials[0].setting,
            rank: 0,
            validation_accuracy: mean(&accuracies),
            validation_accuracy_spread: deviation(&accuracies),
            validation_loss: mean(&scores().map(|score| score.best.loss()).collect::<Vec<_>>()),
            train_seconds: mean(&scores().map(|score| score.seconds).collect::<Vec<_>>()),
            seeds: trials.len(),
            diverged: trials.len() - accuracies.len(),
            tied_with_winner: false,
        }
    }

    /// The better comes first. One that ever diverged comes after all that never did.
    fn order(&self, other: &Self) -> Ordering {
        let accuracy = |rank: &Self| rank.validation_accuracy.unwrap_or(-1.0);
        (self.diverged > 0).cmp(&(other.diverged > 0)).then(accuracy(other).total_cmp(&accuracy(self)))
    }

    /// Welch's test at 5%. One seed shows no spread, so it tells nothing apart.
    fn cannot_be_told_from(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (self.validation_accuracy, other.validation_accuracy) else {
            return false;
        };
        let variance = |rank: &Self| {
            Some((rank.validation_accuracy_spread?.powi(2), (rank.seeds - rank.diverged) as f64))
                .map(|(variance, count)| (variance / count, count - 1.0))
        };
        let (Some(a), Some(b)) = (variance(self), variance(other)) else { return true };
        let freedom = (a.0 + b.0).powi(2) / (a.0 * a.0 / a.1 + b.0 * b.0 / b.1).max(f64::MIN_POSITIVE);
        (own - others).abs() <= critical_t(freedom) * (a.0 + b.0).sqrt()
    }
}

/// The settings that have trials, best first.
pub fn rank(trials: &[Trial]) -> Vec<Rank> {
    let mut ranks: Vec<Rank> = trials.chunk_by(|a, b| a.setting == b.setting).map(Rank::of).collect();
    ranks.sort_by(Rank::order);
    for index in 0..ranks.len() {
        ranks[index].rank = index + 1;
        ranks[index].tied_with_winner = index > 0 && ranks[index].cannot_be_told_from(&ranks[0]);
    }
    ranks
}

/// Follows the trials as they finish, to know whose weights are worth keeping.
#[derive(Default)]
pub struct Standing {
    /// The first among the finished settings, and its best trial.
    leader: Option<(Rank, Option<usize>)>,
    /// The best trial of the setting under way.
    best: Option<usize>,
}

impl Standing {
    pub fn add_last(&mut self, trials: &[Trial], seeds: usize) {
        let correct = |trial: usize| trials[trial].score.as_ref().map(|score| score.best.correct);
        if correct(trials.len() - 1) > self.best.and_then(correct) {
            self.best = Some(trials.len() - 1);
        }
        if trials.len().is_multiple_of(seeds) {
            let finished = (Rank::of(&trials[trials.len() - seeds..]), self.best.take());
            self.leader = self.leader.take().into_iter().chain([finished]).min_by(|a, b| a.0.order(&b.0));
        }
    }

    /// The trials that may yet be the winner.
    pub fn contenders(&self) -> Vec<usize> {
        self.leader.as_ref().and_then(|leader| leader.1).into_iter().chain(self.best).collect()
    }
}
