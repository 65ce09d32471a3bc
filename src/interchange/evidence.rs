//! Chooses among the readings of a state dict by how well each predicts labelled samples.
//!
//! Training made a model's loss small under its true reading. A similar reading can come close, or even
//! slightly ahead, so a rarer one must win by a margin. The readings run on ever more samples, and one
//! drops out when its loss is clearly above the leader's. Of those that fit alike, the commonest is taken.

use burn::tensor::{Tensor, TensorData, activation};
use rayon::prelude::*;
use statrs::statistics::Statistics;

use crate::Result;
use crate::config::Activation;
use crate::data::{Dataset, Normalisation, classes};
use crate::device::Device;
use crate::network::{Pair, activate, argmax, log_softmax};
use crate::scoring::temperature;

/// How many samples the readings have seen after each round.
const ROUNDS: [usize; 4] = [128, 512, 2048, MOST_SAMPLES];
pub const MOST_SAMPLES: usize = 8192;
/// A reading drops out if its loss is so many standard errors above the leader's, and in the end it must be
/// within the second number of them.
const CLEARLY_WORSE: f64 = 3.0;
const ALIKE: f64 = 1.0;
/// Label smoothing and short training leave a model unsure, so the loss is mostly taken at the best
/// temperature. This share of it is taken as it is, because a wrong deviation scales the logits.
const UNCALIBRATED_SHARE: f64 = 0.25;

/// An activation that people use. Those that cannot be run are tried so that none is taken for another.
#[derive(Clone, Copy, PartialEq)]
pub enum Nonlinearity {
    Supported(Activation),
    LeakyRelu,
    Elu,
    Silu,
}

impl Nonlinearity {
    /// The commonest first.
    pub const ALL: [Self; 7] = [
        Self::Supported(Activation::Relu),
        Self::Supported(Activation::Tanh),
        Self::Supported(Activation::Sigmoid),
        Self::Supported(Activation::Gelu),
        Self::LeakyRelu,
        Self::Elu,
        Self::Silu,
    ];

    /// The activation, or else its name in PyTorch.
    pub fn supported(self) -> std::result::Result<Activation, &'static str> {
        match self {
            Self::Supported(activation) => Ok(activation),
            Self::LeakyRelu => Err("LeakyReLU"),
            Self::Elu => Err("ELU or SELU"),
            Self::Silu => Err("SiLU or Mish"),
        }
    }

    /// The share by which its loss must be lower than ReLU's. Smooth relatives of ReLU often do up to 4%
    /// better than ReLU itself in a model that was trained with it.
    fn margin(self) -> f64 {
        match self {
            Self::Supported(Activation::Relu) => 0.0,
            Self::Supported(Activation::Tanh | Activation::Sigmoid) => 0.02,
            Self::Supported(Activation::Gelu) => 0.04,
            Self::LeakyRelu | Self::Elu | Self::Silu => 0.1,
        }
    }

    fn apply(self, x: Tensor<2>) -> Tensor<2> {
        match self {
            Self::Supported(kind) => activate(kind, x),
            Self::LeakyRelu => activation::leaky_relu(x, 0.2),
            Self::Elu => activation::elu(x, 1.0),
            Self::Silu => activation::silu(x),
        }
    }
}

/// One way to read a state dict.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    /// The index of its arrangement, and that arrangement's layers on the CPU.
    pub arrangement: usize,
    pub layers: &'a [Pair],
    pub nonlinearity: Nonlinearity,
    pub normalisation: Normalisation,
}

impl Reading<'_> {
    /// The factor by which its loss is raised for being uncommon.
    fn handicap(&self) -> f64 {
        let is_normalised = self.normalisation != Normalisation { mean: 0.0, std: 1.0 };
        1.0 + self.nonlinearity.margin()
            + 0.01 * f64::from(is_normalised)
            + 0.03 * f64::from(self.arrangement > 0)
    }

    fn logits(&self, images: Tensor<2>) -> Result<Vec<f32>> {
        let mut x = (images - self.normalisation.mean) / self.normalisation.std;
        for (depth, (weight, bias)) in self.layers.iter().enumerate() {
            let input = if depth == 0 { x } else { self.nonlinearity.apply(x) };
            x = input.matmul(weight.clone()) + bias.clone().unsqueeze();
        }
        Ok(Device::cpu().read([x])?.concat())
    }
}

pub struct Verdict<'a> {
    pub reading: Reading<'a>,
    /// The classes in the order of the outputs.
    pub classes: Vec<String>,
    pub accuracy: f64,
    /// The samples that the accuracy is of.
    pub samples: Dataset,
}

struct Contender<'a> {
    reading: Reading<'a>,
    logits: Vec<f32>,
}

impl Contender<'_> {
    fn correct(&self, labels: &[u32]) -> usize {
        let rows = self.logits.chunks(self.logits.len() / labels.len());
        rows.zip(labels).filter(|&(row, &label)| argmax(row) == label as usize).count()
    }

    /// Each sample's loss, with the handicap.
    fn losses(&self, labels: &[u32]) -> Vec<f64> {
        let temperature = temperature(&self.logits, labels) as f32;
        let loss = |(row, &label): (&[f32], &u32)| {
            let scaled: Vec<f32> = row.iter().map(|logit| logit / temperature).collect();
            let [plain, calibrated] = [row, &scaled].map(|row| -log_softmax(row)(label as usize));
            (calibrated + UNCALIBRATED_SHARE * (plain - calibrated)) * self.reading.handicap()
        };
        self.logits.chunks(self.logits.len() / labels.len()).zip(labels).map(loss).collect()
    }
}

/// The reading that fits a set best. `readings` and `orders` of classes each have the commonest first.
/// `None` if no order has the set's classes, or no reading gives finite logits.
pub fn weigh<'a>(
    readings: &[Reading<'a>],
    orders: Vec<Vec<String>>,
    set: &Dataset,
) -> Result<Option<Verdict<'a>>> {
    let labelled = |order: Vec<String>| {
        let outputs = classes::indices(&order, &set.classes).ok()?;
        Some((order, set.labels.iter().map(|&label| outputs[label as usize]).collect::<Vec<u32>>()))
    };
    let mut orders: Vec<_> = orders.into_iter().filter_map(labelled).collect();
    let mut contenders: Vec<_> =
        readings.iter().map(|&reading| Contender { reading, logits: Vec::new() }).collect();
    let mut seen = 0;
    for end in ROUNDS.map(|end| end.min(set.len())) {
        if end == seen || contenders.len() == 1 && seen >= ROUNDS[1] {
            break;
        }
        let pixels = set.pixels[seen * set.pixels_each()..end * set.pixels_each()]
            .iter()
            .map(|&grey| f32::from(grey) / 255.0);
        let images = TensorData::new(pixels.collect(), [end - seen, set.pixels_each()]);
        let images = Tensor::<2>::from_data(images, &Device::cpu().burn());
        contenders
            .par_iter_mut()
            .try_for_each(|own| own.reading.logits(images.clone()).map(|logits| own.logits.extend(logits)))?;
        contenders.retain(|contender| contender.logits.iter().all(|logit| logit.is_finite()));
        seen = end;

        // The sort is stable, so the commoner of two orders that do equally well stays ahead.
        orders.sort_by_cached_key(|(_, labels)| {
            std::cmp::Reverse(contenders.iter().map(|contender| contender.correct(&labels[..seen])).max())
        });
        let Some((_, labels)) = orders.first() else { return Ok(None) };
        let losses: Vec<Vec<f64>> =
            contenders.par_iter().map(|contender| contender.losses(&labels[..seen])).collect();
        let Some(leader) = losses.iter().min_by(|a, b| a.iter().sum::<f64>().total_cmp(&b.iter().sum()))
        else {
            return Ok(None);
        };
        let bound = if seen == set.len().min(MOST_SAMPLES) { ALIKE } else { CLEARLY_WORSE };
        let mut are_beaten = losses.iter().map(|own| is_higher(own, leader, bound));
        contenders.retain(|_| are_beaten.next() == Some(false));
    }
    let (winner, (classes, labels)) = (contenders.remove(0), orders.remove(0));
    let accuracy = winner.correct(&labels[..seen]) as f64 / seen as f64;
    Ok(Some(Verdict { reading: winner.reading, classes, accuracy, samples: set.select(0..seen) }))
}

/// A paired test, since both are losses of the same samples.
fn is_higher(losses: &[f64], others: &[f64], standard_errors: f64) -> bool {
    let gaps: Vec<f64> = losses.iter().zip(others).map(|(loss, other)| loss - other).collect();
    gaps.iter().mean() > standard_errors * gaps.iter().std_dev() / (gaps.len() as f64).sqrt()
}
