//! Whether one model is really better than another: McNemar's exact test on the samples that both were given.

use serde::Serialize;
use statrs::distribution::{Binomial, DiscreteCDF};

use super::scores::Scored;
use crate::document::figure;
use crate::text::{count, counted};

const SIGNIFICANCE: f64 = 0.05;

/// How a model did against the first one.
#[derive(Clone, Copy, Serialize)]
pub struct Paired {
    only_this_wrong: usize,
    only_first_wrong: usize,
    /// The two-sided p-value.
    p: f64,
}

/// The samples that exactly one of the two models gets wrong.
pub fn disagreements<'a>(this: &'a Scored, first: &'a Scored) -> impl Iterator<Item = usize> + 'a {
    (0..this.set.samples.len()).filter(|&sample| this.is_right(sample) != first.is_right(sample))
}

impl Paired {
    /// `None` unless both were scored on the same samples.
    pub fn of(this: &Scored, first: &Scored) -> Option<Self> {
        this.set.has_samples_of(&first.set).then_some(())?;
        let differing = disagreements(this, first).count();
        let only_first_wrong = disagreements(this, first).filter(|&sample| this.is_right(sample)).count();
        let only_this_wrong = differing - only_first_wrong;
        // If the models were equally good, each disagreement would be a toss of a fair coin.
        let tail =
            Binomial::new(0.5, differing as u64).ok()?.cdf(only_this_wrong.min(only_first_wrong) as u64);
        Some(Self { only_this_wrong, only_first_wrong, p: (2.0 * tail).min(1.0) })
    }

    pub fn verdict(self, this: &str, first: &str) -> String {
        let Self { only_this_wrong, only_first_wrong, p } = self;
        if only_this_wrong + only_first_wrong == 0 {
            return format!("{this} and {first} get exactly the same samples right.");
        }
        let conclusion = match (p < SIGNIFICANCE, only_this_wrong < only_first_wrong) {
            (true, true) => format!("{this} is significantly more accurate than {first}"),
            (true, false) => format!("{this} is significantly less accurate than {first}"),
            (false, _) => format!("{this} and {first} do not differ significantly in accuracy"),
        };
        let p = if p < 1e-30 { "< 1e-30".into() } else { format!("= {}", figure(p, 2)) };
        format!(
            "{conclusion} (McNemar's exact test, p {p}). Only {this} is wrong on {}, and only {first} on {}.",
            counted(only_this_wrong, "sample"),
            count(only_first_wrong)
        )
    }
}
