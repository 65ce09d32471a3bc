//! Finds the reading of an imported model that fits labelled samples best. There are too many to try them
//! all, so the outline is chosen first, and then the rest.

use super::candidate::Candidate;
use super::evidence::{self, MOST_SAMPLES, Verdict};
use super::lookalikes;
use super::module::Module;
use super::reading::{Nonlinearity, Reading};
use crate::config::{Activation, ImportFlags};
use crate::data::{Dataset, Normalisation};

/// The means and deviations that tutorials use, the commonest first: none, MNIST's, one half, and
/// pixels from 0 to 255.
const USUAL_NORMALISATIONS: [(f64, f64); 4] = [(0.0, 1.0), (0.1307, 0.3081), (0.5, 0.5), (0.0, 1.0 / 255.0)];
/// The choice of an outline begins with the commonest candidates and activations.
const COMMON_CANDIDATES: usize = 24;
const COMMON_NONLINEARITIES: usize = 3;
/// A CNN is slow to try. So only its first finalists get every activation, and it sees fewer samples than an MLP.
const COMMON_FINALISTS: usize = 6;
const CNN_SAMPLES: usize = 2048;

pub struct Search<'a> {
    pub candidates: &'a [Candidate],
    pub image_size: [usize; 2],
    /// The one that the file or a flag gives.
    pub activation: Option<Activation>,
    pub flags: &'a ImportFlags,
    /// The orders in which the outputs may stand for the classes, the commonest first.
    pub orders: Vec<Vec<String>>,
    pub samples: &'a Dataset,
    /// The mean and the deviation of those samples.
    pub measured: Normalisation,
}

impl Search<'_> {
    pub fn best(&self) -> Option<Verdict> {
        let outline = self.candidates[self.best_outline()?].outline();
        let is_cnn = self.candidates[0].modules.iter().any(|module| matches!(module, Module::Conv { .. }));
        let finalists: Vec<usize> =
            (0..self.candidates.len()).filter(|&at| self.candidates[at].outline() == outline).collect();
        let (common, rare) =
            finalists.split_at(finalists.len().min(if is_cnn { COMMON_FINALISTS } else { usize::MAX }));
        let mut readings =
            [self.readings(common, Nonlinearity::ALL.len()), self.readings(rare, COMMON_NONLINEARITIES)]
                .concat();
        readings.extend(self.lookalikes(common[0]));
        if common[0] > 0 {
            // A model that is no plain chain may have led to the wrong outline.
            readings.extend(self.lookalikes(0));
        }
        self.weigh(readings, if is_cnn { CNN_SAMPLES } else { MOST_SAMPLES })
    }

    fn weigh(&self, readings: Vec<Reading>, samples: usize) -> Option<Verdict> {
        evidence::weigh(readings, self.orders.clone(), &self.samples.scattered(samples))
    }

    /// The index of a candidate whose feature maps have the right sizes.
    fn best_outline(&self) -> Option<usize> {
        let all = self.candidates;
        if all.iter().all(|other| other.outline() == all[0].outline()) {
            return Some(0);
        }
        let common =
            self.readings(&Vec::from_iter(0..all.len().min(COMMON_CANDIDATES)), COMMON_NONLINEARITIES);
        let leader = self.weigh(common, CNN_SAMPLES)?.reading;
        if all.len() <= COMMON_CANDIDATES {
            return Some(leader.candidate);
        }
        // The rarer candidates are tried only with the leader's layers, activation and normalisation.
        let rarer =
            (COMMON_CANDIDATES..all.len()).filter(|&at| all[at].layers == all[leader.candidate].layers);
        let readings = [leader.candidate].into_iter().chain(rarer).map(|candidate| Reading {
            candidate,
            modules: all[candidate].modules.clone(),
            ..leader
        });
        Some(self.weigh(readings.collect(), CNN_SAMPLES)?.reading.candidate)
    }

    /// The models that cannot be run and could be mistaken for a candidate, unless the file or a flag rules them out.
    fn lookalikes(&self, candidate: usize) -> Vec<Reading> {
        // Only a state dict has `layers`. An ONNX file records all of this.
        let Candidate { modules, layers: Some(_), .. } = &self.candidates[candidate] else {
            return Vec::new();
        };
        let all = [
            self.activation.is_none().then(|| lookalikes::with_two_activations(modules)),
            self.flags.layers.is_none().then(|| lookalikes::with_a_skip_connection(modules)),
            self.flags.conv.is_none().then(|| lookalikes::with_a_dilation(modules)),
        ];
        let plain = self.readings(&[candidate], 1);
        let varied = |modules: Vec<Module>| {
            plain.iter().map(move |plain| Reading { modules: modules.clone(), ..*plain })
        };
        all.into_iter().flatten().flatten().flat_map(varied).collect()
    }

    /// The usual ones and the samples' own, as far as the flags allow them.
    fn normalisations(&self) -> Vec<Normalisation> {
        let (own, rounded) = (self.measured, |value: f32| (f64::from(value) * 1e4).round() / 1e4);
        let mut all: Vec<Normalisation> = Vec::new();
        for (mean, std) in USUAL_NORMALISATIONS.into_iter().chain([(rounded(own.mean), rounded(own.std))]) {
            let (mean, std) =
                (self.flags.input_mean.unwrap_or(mean) as f32, self.flags.input_std.unwrap_or(std) as f32);
            let is_alike =
                |known: &Normalisation| (known.mean - mean).abs().max((known.std - std).abs()) < 0.02;
            if std > 0.0 && !all.iter().any(is_alike) {
                all.push(Normalisation { mean, std });
            }
        }
        all
    }

    /// All that the flags allow for some candidates and the commonest nonlinearities, the commonest first.
    fn readings(&self, candidates: &[usize], nonlinearities: usize) -> Vec<Reading> {
        let nonlinearities = self
            .activation
            .map_or(Nonlinearity::ALL[..nonlinearities].into(), |given| vec![Nonlinearity::Supported(given)]);
        let (normalisations, mut readings) = (self.normalisations(), Vec::new());
        for &candidate in candidates {
            let modules = &self.candidates[candidate].modules;
            let is_linear = !modules.iter().any(|module| matches!(module, Module::Activation));
            for &nonlinearity in &nonlinearities[..if is_linear { 1 } else { nonlinearities.len() }] {
                readings.extend(normalisations.iter().map(|&normalisation| Reading {
                    candidate,
                    modules: modules.clone(),
                    image_size: self.image_size,
                    nonlinearity,
                    normalisation,
                }));
            }
        }
        readings
    }
}
