//! Settings ranked by validation accuracy, and whether their differences mean anything.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use super::{Journal, Trial};

/// Seeds agree closely if the standard deviation of their accuracies is at most this.
const STEADY_SPREAD: f64 = 0.01;

#[derive(Clone, Debug, Serialize)]
pub struct Rank {
    #[serde(skip)]
    pub setting: usize,
    pub rank: usize,
    /// The mean and the standard deviation over the seeds that did not diverge.
    pub validation_accuracy: Option<f64>,
    pub validation_accuracy_spread: Option<f64>,
    pub validation_loss: Option<f64>,
    /// In the epochs that were kept.
    pub train_accuracy: Option<f64>,
    pub train_seconds: Option<f64>,
    pub seeds: usize,
    pub diverged: usize,
    /// Whether Welch's test cannot tell it from the winner, although the seeds of both agree closely.
    pub tied_with_winner: bool,
    /// Whether that test fails because the seeds are too few or too scattered.
    pub too_noisy: bool,
}

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.mean())
}

pub fn deviation(values: &[f64]) -> Option<f64> {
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
        let accuracies: Vec<f64> =
            scores().filter_map(|score| Some(score.validation()?.accuracy())).collect();
        Self {
            setting: trials[0].setting,
            rank: 0,
            validation_accuracy: mean(&accuracies),
            validation_accuracy_spread: deviation(&accuracies),
            validation_loss: mean(
                &scores().filter_map(|score| Some(score.validation()?.loss())).collect::<Vec<_>>(),
            ),
            train_accuracy: scores()
                .map(|score| Some(score.train?.accuracy()))
                .collect::<Option<Vec<_>>>()
                .and_then(|all| mean(&all)),
            train_seconds: mean(&scores().map(|score| score.seconds).collect::<Vec<_>>()),
            seeds: trials.len(),
            diverged: trials.len() - scores().count(),
            tied_with_winner: false,
            too_noisy: false,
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

/// The settings that have trials, best first. The trials are in the order of the grid.
pub fn rank(trials: &[Trial]) -> Vec<Rank> {
    let mut ranks: Vec<Rank> = trials.chunk_by(|a, b| a.setting == b.setting).map(Rank::of).collect();
    ranks.sort_by(Rank::order);
    for index in 0..ranks.len() {
        ranks[index].rank = index + 1;
        let is_undecided = index > 0 && ranks[index].cannot_be_told_from(&ranks[0]);
        let are_steady = [index, 0]
            .iter()
            .all(|&at| ranks[at].validation_accuracy_spread.is_some_and(|spread| spread <= STEADY_SPREAD));
        ranks[index].tied_with_winner = is_undecided && are_steady;
        ranks[index].too_noisy = is_undecided && !are_steady;
    }
    ranks
}

/// Follows the trials as they finish, to know whose weights are worth keeping. Trials go by their numbers
/// in the journal. Of equals, the first in the grid wins.
#[derive(Default)]
pub struct Standing {
    /// The first among the finished settings, and its best trial.
    leader: Option<(Rank, Option<usize>)>,
    /// The trials of each setting that is under way.
    open: BTreeMap<usize, Vec<usize>>,
}

fn best(journal: &Journal, trials: &[usize]) -> Option<usize> {
    let merit = |number: usize| {
        let trial = &journal.trials[number];
        Some((trial.score.as_ref()?.best.correct, Reverse(journal.place(trial))))
    };
    trials.iter().copied().filter(|&number| merit(number).is_some()).max_by_key(|&number| merit(number))
}

impl Standing {
    pub fn of(journal: &Journal) -> Self {
        let mut standing = Self::default();
        standing.add_from(0, journal);
        standing
    }

    pub fn add_from(&mut self, first: usize, journal: &Journal) {
        for (number, Trial { setting, .. }) in journal.trials.iter().enumerate().skip(first) {
            let numbers = self.open.entry(*setting).or_default();
            numbers.push(number);
            if numbers.len() == journal.seeds {
                let mut trials: Vec<Trial> =
                    numbers.iter().map(|&number| journal.trials[number].clone()).collect();
                trials.sort_by_key(|trial| journal.place(trial));
                let finished =
                    self.leader.take().into_iter().chain([(Rank::of(&trials), best(journal, numbers))]);
                self.leader = finished.min_by(|a, b| a.0.order(&b.0).then(a.0.setting.cmp(&b.0.setting)));
                self.open.remove(setting);
            }
        }
    }

    /// The trials that may yet be the winner; first the leader's.
    pub fn contenders(&self, journal: &Journal) -> Vec<usize> {
        let open = self.open.values().filter_map(|trials| best(journal, trials));
        self.leader.as_ref().and_then(|leader| leader.1).into_iter().chain(open).collect()
    }
}
