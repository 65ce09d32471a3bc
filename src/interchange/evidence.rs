//! Chooses among the readings of an imported model by how well each predicts labelled samples.
//!
//! Training made a model's loss small under its true reading. A similar reading can come close, or even
//! slightly ahead, so a rarer one must win by a margin. The readings run on ever more samples, and one
//! drops out when its loss is clearly above the leader's. Of those that fit alike, the commonest is taken.

use rayon::prelude::*;
use statrs::statistics::Statistics;

use super::reading::Reading;
use crate::data::{Dataset, classes};
use crate::network::{argmax, log_softmax};
use crate::scoring::temperature;

/// How many samples the readings have seen after each round.
const ROUNDS: [usize; 5] = [32, 128, 512, 2048, MOST_SAMPLES];
pub const MOST_SAMPLES: usize = 8192;
/// The first round has too few samples for a test. It only drops readings whose mean loss is this much higher.
const HOPELESS: f64 = 0.4;
/// A reading drops out if its loss is so many standard errors above the leader's, and in the end it must be
/// within the second number of them.
const CLEARLY_WORSE: f64 = 3.0;
const ALIKE: f64 = 1.0;
/// Label smoothing and short training leave a model unsure, and its last batches leave it partial to some classes.
/// So the loss is mostly taken at the best temperature and biases. This share of it is taken as it is, because a
/// wrong normalisation scales and shifts the logits.
const UNCALIBRATED_SHARE: f64 = 0.25;
const BIAS_STEPS: usize = 3;

pub struct Verdict {
    pub reading: Reading,
    /// The classes in the order of the outputs.
    pub classes: Vec<String>,
    pub accuracy: f64,
    /// The samples that the accuracy is of.
    pub samples: Dataset,
}

struct Contender {
    reading: Reading,
    logits: Vec<f32>,
}

impl Contender {
    fn correct(&self, labels: &[u32]) -> usize {
        let rows = self.logits.chunks(self.logits.len() / labels.len());
        rows.zip(labels).filter(|&(row, &label)| argmax(row) == label as usize).count()
    }

    /// About what one wrong answer would add to the sum of its losses.
    fn cost_of_a_mistake(&self, samples: usize) -> f64 {
        let lead = |row: &[f32]| f64::from(row[argmax(row)] - row.iter().sum::<f32>() / row.len() as f32);
        UNCALIBRATED_SHARE * self.logits.chunks(self.logits.len() / samples).map(lead).mean()
    }

    /// Each sample's loss, with the handicap.
    fn losses(&self, labels: &[u32]) -> Vec<f64> {
        let temperature = temperature(&self.logits, labels) as f32;
        let classes = self.logits.len() / labels.len();
        let mut calibrated: Vec<f32> = self.logits.iter().map(|logit| logit / temperature).collect();
        (0..BIAS_STEPS).for_each(|_| step_biases(&mut calibrated, labels));
        let handicap = self.reading.handicap();
        let loss = |((plain, calibrated), &label): ((&[f32], &[f32]), &u32)| {
            let [plain, calibrated] = [plain, calibrated].map(|row| -log_softmax(row)(label as usize));
            (calibrated + UNCALIBRATED_SHARE * (plain - calibrated)) * handicap
        };
        self.logits.chunks(classes).zip(calibrated.chunks(classes)).zip(labels).map(loss).collect()
    }
}

/// Shifts each class's logits towards a lower loss, by a damped step of Newton's method.
fn step_biases(logits: &mut [f32], labels: &[u32]) {
    let classes = logits.len() / labels.len();
    let (mut slopes, mut curvatures) = (vec![0.0; classes], vec![1.0; classes]);
    for (row, &label) in logits.chunks(classes).zip(labels) {
        for (class, probability) in (0..classes).map(log_softmax(row)).map(f64::exp).enumerate() {
            slopes[class] += probability - f64::from(class == label as usize);
            curvatures[class] += 2.0 * probability * (1.0 - probability);
        }
    }
    for (logit, (slope, curvature)) in logits.iter_mut().zip(slopes.iter().zip(&curvatures).cycle()) {
        *logit -= (slope / curvature).clamp(-1.0, 1.0) as f32;
    }
}

/// The reading that fits a set best. `readings` and `orders` of classes each have the commonest first.
/// `None` if no order has the set's classes, or no reading gives finite logits.
pub fn weigh(readings: Vec<Reading>, orders: Vec<Vec<String>>, set: &Dataset) -> Option<Verdict> {
    let labelled = |order: Vec<String>| {
        let outputs = classes::indices(&order, &set.classes).ok()?;
        Some((order, set.labels.iter().map(|&label| outputs[label as usize]).collect::<Vec<u32>>()))
    };
    let mut orders: Vec<_> = orders.into_iter().filter_map(labelled).collect();
    let mut contenders: Vec<_> =
        readings.into_iter().map(|reading| Contender { reading, logits: Vec::new() }).collect();
    let mut seen = 0;
    for end in ROUNDS.map(|end| end.min(set.len())) {
        if end == seen || contenders.len() == 1 && seen >= ROUNDS[2] {
            break;
        }
        let pixels = &set.pixels[seen * set.pixels_each()..end * set.pixels_each()];
        contenders.par_iter_mut().for_each(|own| own.logits.extend(own.reading.logits(pixels)));
        contenders.retain(|contender| contender.logits.iter().all(|logit| logit.is_finite()));
        seen = end;

        // The sort is stable, so the commoner of two orders that do equally well stays ahead.
        orders.sort_by_cached_key(|(_, labels)| {
            std::cmp::Reverse(contenders.iter().map(|contender| contender.correct(&labels[..seen])).max())
        });
        let (_, labels) = orders.first()?;
        let losses: Vec<Vec<f64>> =
            contenders.par_iter().map(|contender| contender.losses(&labels[..seen])).collect();
        let is_last_round = seen == set.len().min(MOST_SAMPLES);
        // A reading with far too large logits has no loss at all until its first mistake. It must not lead by that.
        let total = |(contender, losses): &(&Contender, &Vec<f64>)| {
            losses.iter().sum::<f64>() + if is_last_round { 0.0 } else { contender.cost_of_a_mistake(seen) }
        };
        let (_, leader) = contenders.iter().zip(&losses).min_by(|a, b| total(a).total_cmp(&total(b)))?;
        let bound = if is_last_round { ALIKE } else { CLEARLY_WORSE };
        let is_too_early = seen == ROUNDS[0] && seen < set.len();
        let is_beaten = |own: &Vec<f64>| {
            is_higher(own, leader, bound) && !(is_too_early && own.mean() < leader.mean() + HOPELESS)
        };
        let mut are_beaten = losses.iter().map(is_beaten);
        contenders.retain(|_| are_beaten.next() == Some(false));
    }
    let (winner, (classes, labels)) = (contenders.remove(0), orders.remove(0));
    let accuracy = winner.correct(&labels[..seen]) as f64 / seen as f64;
    Some(Verdict { reading: winner.reading, classes, accuracy, samples: set.select(0..seen) })
}

/// A paired test, since both are losses of the same samples.
fn is_higher(losses: &[f64], others: &[f64], standard_errors: f64) -> bool {
    let gaps: Vec<f64> = losses.iter().zip(others).map(|(loss, other)| loss - other).collect();
    gaps.iter().mean() > standard_errors * gaps.iter().std_dev() / (gaps.len() as f64).sqrt()
}
