//! Another framework's file leaves things unsaid. What no flag says either is established from labelled
//! samples, or the file is refused.

use std::path::Path;
use std::sync::Arc;

use super::evidence::{self, MOST_SAMPLES, Verdict};
use super::loaded::Loaded;
use super::module::{Module, assemble};
use super::reading::{Nonlinearity, Reading, Runnable};
use crate::config::{Activation, Config, ConvLayers, DataFlags, Filters, ImportFlags, Prepare};
use crate::data::{Data, Dataset, Normalisation, Notes, classes};
use crate::network::Model;
use crate::scoring::{shows_skill, wilson_interval};
use crate::text::{count, quoted};
use crate::{Error, Result};

/// The means and deviations that tutorials use, the commonest first: none, MNIST's, one half, and
/// pixels from 0 to 255.
const USUAL_NORMALISATIONS: [(f64, f64); 4] = [(0.0, 1.0), (0.1307, 0.3081), (0.5, 0.5), (0.0, 1.0 / 255.0)];
/// A reading that fits so many samples needs no second opinion from other data.
const ENOUGH_SAMPLES: usize = 500;
/// A CNN is slow to try. So many of its candidates meet on so many samples, with the three commonest
/// activations. Those with the winner's outline go on to the last number of samples.
const HEAT_CANDIDATES: usize = 32;
const HEAT_SAMPLES: usize = 512;
const HEAT_NONLINEARITIES: usize = 3;
const CNN_SAMPLES: usize = 2048;

/// One list of modules that a file may stand for, with the values of the flags that name it.
pub struct Candidate {
    pub modules: Vec<Module>,
    pub layers: Option<String>,
    pub conv: Option<ConvLayers>,
}

impl Candidate {
    pub fn obstacle(&self) -> Option<String> {
        self.modules.iter().find_map(Module::obstacle)
    }

    /// What decides the sizes of its feature maps. The kind of its pools is not part of that.
    fn outline(&self) -> (Vec<Option<Filters>>, Option<String>) {
        (self.conv.iter().flat_map(|conv| &conv.0).map(|layer| layer.filters(1)).collect(), self.obstacle())
    }
}

/// What a file says, and what it leaves open.
pub struct Unsettled {
    /// It continues "is".
    pub format: &'static str,
    /// The commonest first. There is at least one.
    pub candidates: Vec<Candidate>,
    pub image_size: [usize; 2],
    pub activation: Option<Activation>,
    /// The flags without which the first candidate cannot be taken on trust, each with the reason.
    pub doubts: Vec<(&'static str, Error)>,
    pub warning: Option<String>,
}

struct Import<'a> {
    path: &'a Path,
    flags: &'a ImportFlags,
    file: Unsettled,
    /// The first candidate that can be run, with what the flags say and nothing else.
    given: Model,
    /// The names of its outputs, if they are given.
    class_names: Option<Vec<String>>,
}

pub fn settle(path: &Path, file: Unsettled, flags: &ImportFlags, data: &DataFlags) -> Result<Loaded> {
    let first = file.candidates.iter().find(|each| each.obstacle().is_none()).unwrap_or(&file.candidates[0]);
    let given = assemble(
        &first.modules,
        file.image_size,
        file.activation.unwrap_or_default(),
        given_normalisation(flags),
    );
    let given = given.map_err(|problem| Error::file(path, problem))?;
    let class_names =
        data.class_names.as_deref().map(|names| classes::named(&given.classes, &classes::given_names(names)));
    Import { path, flags, file, given, class_names: class_names.transpose()? }.establish(data)
}

fn given_normalisation(flags: &ImportFlags) -> Normalisation {
    Normalisation { mean: flags.input_mean.unwrap_or(0.0) as f32, std: flags.input_std.unwrap_or(1.0) as f32 }
}

/// The settings that read the labelled data that the user named, if any.
pub fn named_data(flags: &DataFlags) -> Result<Option<Config>> {
    let data = flags.data.clone().or(flags.test_data.clone());
    data.is_some()
        .then(|| DataFlags { data, test_data: None, class_names: None, ..flags.clone() }.config())
        .transpose()
}

/// The best reading on one data set.
struct Trial {
    verdict: Verdict,
    data: Data,
}

impl Trial {
    fn is_clear(&self) -> bool {
        shows_skill(self.verdict.accuracy, &self.verdict.samples)
    }

    fn least_accuracy(&self) -> f64 {
        wilson_interval(self.verdict.accuracy, self.verdict.samples.len())[0]
    }

    fn outcome(&self) -> String {
        let (Verdict { accuracy, samples, .. }, origin) = (&self.verdict, &self.data.origin);
        let correct = (accuracy * samples.len() as f64).round() as usize;
        format!("gets {} of {} samples of {origin} right", count(correct), count(samples.len()))
    }
}

impl Import<'_> {
    /// The flags that are not given, and without which there is no reading.
    fn open_flags(&self) -> Vec<String> {
        let flags = [
            ("--activation", self.file.activation.is_none() && self.given.activation().is_some()),
            ("--input-mean", self.flags.input_mean.is_none()),
            ("--input-std", self.flags.input_std.is_none()),
        ];
        flags.into_iter().filter(|&(_, is_open)| is_open).map(|(flag, _)| flag.into()).collect()
    }

    fn establish(&self, flags: &DataFlags) -> Result<Loaded> {
        let is_all_given = self.open_flags().is_empty() && self.file.doubts.is_empty();
        let (best, problem) = self.best_trial(flags, is_all_given)?;
        if let Some(trial) = best.as_ref().filter(|trial| trial.is_clear()) {
            return self.take(trial);
        }
        if is_all_given {
            let mut model = self.given.clone();
            self.name_classes(&mut model, self.class_names.clone());
            return Ok(self.loaded(model, 0, given_normalisation(self.flags), String::new()));
        }
        if let Some((_, doubt)) = self.file.doubts.first().filter(|_| self.open_flags().is_empty()) {
            return Err(doubt.clone().about(self.path.display()));
        }
        let reason = match (best, problem) {
            (Some(trial), _) => format!("no usual reading fits: the best {}", trial.outcome()),
            (None, Some(problem)) => format!("there are no labelled samples to try it on: {}", problem.cause),
            (None, None) => "there are no labelled samples of its size and classes to try it on".into(),
        };
        let doubts = || self.file.doubts.iter();
        let open = [self.open_flags(), doubts().map(|&(flag, _)| flag.into()).collect()].concat().join(", ");
        let conv: String = doubts()
            .filter(|(flag, _)| *flag == "--conv")
            .flat_map(|(_, doubt)| &doubt.fix)
            .map(|fix| format!(" {fix}"))
            .collect();
        Err(Error::usage(format!("{} does not record how it was trained, and {reason}", self.path.display()))
            .fix(format!("Name labelled data that it knows with --data, or give {open}.{conv}")))
    }

    /// Tries the named data, the same with its pictures left as they are, and MNIST. Also gives the reason
    /// why the named data could not be used.
    fn best_trial(&self, flags: &DataFlags, is_all_given: bool) -> Result<(Option<Trial>, Option<Error>)> {
        let named = named_data(flags)?;
        let has_pictures =
            |named: &Config| flags.prepare.is_none() && named.data.as_ref().is_some_and(|path| path.is_dir());
        let raw =
            named.clone().filter(has_pictures).map(|named| Config { prepare: Some(Prepare::Raw), ..named });
        let sources = [named, raw, (!is_all_given).then(Config::default)];
        let (mut best, mut problem) = (None::<Trial>, None);
        for config in sources.into_iter().flatten() {
            let fitting = |data: Data| self.given.check_image_size(data.train.size).map(|()| data);
            match Data::load_for(&config, Some((self.given.image_size(), None))).and_then(fitting) {
                Ok(data) => {
                    let trial = self.trial(data);
                    best = trial.into_iter().chain(best).max_by(|a, b| {
                        a.is_clear()
                            .cmp(&b.is_clear())
                            .then(a.least_accuracy().total_cmp(&b.least_accuracy()))
                    });
                }
                Err(why) => problem = problem.or(config.data.map(|_| why)),
            }
            if best
                .as_ref()
                .is_some_and(|best| best.is_clear() && best.verdict.samples.len() >= ENOUGH_SAMPLES)
            {
                break;
            }
        }
        Ok((best, problem))
    }

    fn trial(&self, mut data: Data) -> Option<Trial> {
        let orders = match &self.class_names {
            // The data's labels are those names, or else the numbers that they are given to.
            Some(names) if classes::indices(names, &data.train.classes).is_ok() => vec![names.clone()],
            _ => self.class_orders(&data),
        };
        data.test = None;
        let (measured, all) = (data.train.normalisation(), &self.file.candidates);
        let weigh = |candidates: Vec<usize>, nonlinearities: usize, set: &Dataset| {
            evidence::weigh(self.readings(candidates, nonlinearities, measured), orders.clone(), set)
        };
        let mut finalists: Vec<usize> = (0..all.len()).collect();
        if all.iter().any(|other| other.outline() != all[0].outline()) {
            let heat = (0..all.len().min(HEAT_CANDIDATES)).collect();
            let verdict = weigh(heat, HEAT_NONLINEARITIES, &data.train.scattered(HEAT_SAMPLES))?;
            let winner = &all[verdict.reading.candidate];
            finalists.retain(|&at| all[at].outline() == winner.outline());
        }
        let samples = if self.given.network.is_mlp() { MOST_SAMPLES } else { CNN_SAMPLES };
        let verdict = weigh(finalists, Nonlinearity::ALL.len(), &data.train.scattered(samples))?;
        Some(Trial { verdict, data })
    }

    /// The orders in which its outputs may stand for the data's classes, the commonest first.
    fn class_orders(&self, data: &Data) -> Vec<Vec<String>> {
        let (own, outputs) = (&data.train.classes, self.given.classes.len());
        let numbered = classes::numbered(outputs);
        let all = if classes::indices(&numbered, own).is_ok() { &numbered } else { own };
        // torchvision sorts the names of folders as text: 0, 1, 10, 11, 2.
        let mut as_text = all.clone();
        as_text.sort();
        // SVHN and MATLAB write 10 for the digit 0, and EMNIST's letters leave output 0 unused.
        let last_first = [&all[all.len() - 1..], &all[..all.len() - 1]].concat();
        let from_one = [&["unused".into()], &all[..]].concat();
        let starts_at_one = all[0] == "1";
        let orders = [Some(all.clone()), Some(as_text), starts_at_one.then_some(last_first), Some(from_one)];
        orders.into_iter().flatten().filter(|order| order.len() == outputs).collect()
    }

    /// All that the flags allow for some candidates and the commonest nonlinearities, the commonest first.
    /// `measured` is the data's own normalisation.
    fn readings(
        &self,
        candidates: Vec<usize>,
        nonlinearities: usize,
        measured: Normalisation,
    ) -> Vec<Reading> {
        let rounded = |value: f32| (f64::from(value) * 1e4).round() / 1e4;
        let mut normalisations: Vec<Normalisation> = Vec::new();
        for (mean, std) in
            USUAL_NORMALISATIONS.into_iter().chain([(rounded(measured.mean), rounded(measured.std))])
        {
            let (mean, std) =
                (self.flags.input_mean.unwrap_or(mean) as f32, self.flags.input_std.unwrap_or(std) as f32);
            if std > 0.0
                && !normalisations
                    .iter()
                    .any(|known| (known.mean - mean).abs().max((known.std - std).abs()) < 0.02)
            {
                normalisations.push(Normalisation { mean, std });
            }
        }
        let nonlinearities = self
            .file
            .activation
            .map_or(Nonlinearity::ALL[..nonlinearities].into(), |given| vec![Nonlinearity::Supported(given)]);
        let mut readings = Vec::new();
        for candidate in candidates {
            let modules = &self.file.candidates[candidate].modules;
            let runnable = Arc::new(Runnable::new(modules, self.file.image_size));
            let is_linear = !modules.iter().any(|module| matches!(module, Module::Activation));
            for &nonlinearity in &nonlinearities[..if is_linear { 1 } else { nonlinearities.len() }] {
                let reading = |&normalisation| Reading {
                    candidate,
                    runnable: runnable.clone(),
                    nonlinearity,
                    normalisation,
                };
                readings.extend(normalisations.iter().map(reading));
            }
        }
        readings
    }

    fn take(&self, trial: &Trial) -> Result<Loaded> {
        let Trial { verdict: Verdict { reading, classes, .. }, data } = trial;
        let candidate = &self.file.candidates[reading.candidate];
        let refusal = |name: &str, fix: &str| {
            let (path, outcome) = (self.path.display(), trial.outcome());
            Error::usage(format!(
                "{path} seems to use {name}, which cannot be run here: with that it {outcome}"
            ))
            .fix(fix)
        };
        let activation = reading.nonlinearity.supported().map_err(|name| {
            refusal(name, "If it has relu, gelu, tanh or sigmoid after all, say so with --activation.")
        })?;
        if let Some(obstacle) = candidate.obstacle() {
            return Err(refusal(
                &obstacle,
                "If it has only padding and 2×2 pools after all, give them with --conv.",
            ));
        }
        let image_size = if data.train.size[0] > 1 { data.train.size } else { self.file.image_size };
        let mut model = assemble(&candidate.modules, image_size, activation, reading.normalisation)
            .map_err(|problem| Error::file(self.path, problem))?;
        model.preparation = data.preparation;
        self.name_classes(&mut model, Some(self.class_names.clone().unwrap_or(classes.clone())));
        Ok(self.loaded(
            model,
            reading.candidate,
            reading.normalisation,
            format!(", with which it {}", trial.outcome()),
        ))
    }

    /// Names that are words stand for the numbers of the outputs too.
    fn name_classes(&self, model: &mut Model, names: Option<Vec<String>>) {
        if let Some(names) = names {
            model.class_numbers = (!classes::are_numbers(&names)).then(|| self.given.classes.clone());
            model.classes = names;
        }
    }

    fn loaded(
        &self,
        model: Model,
        candidate: usize,
        Normalisation { mean, std }: Normalisation,
        evidence: String,
    ) -> Loaded {
        let Candidate { layers, conv, .. } = &self.file.candidates[candidate];
        let flags = [
            layers.as_ref().map(|layers| format!("--layers {layers}")),
            conv.as_ref().map(|conv| format!("--conv {conv}")),
            layers.as_ref().and(model.activation()).map(|activation| format!("--activation {activation}")),
            Some(format!("--input-mean {mean} --input-std {std}")),
            (model.classes != self.given.classes)
                .then(|| format!("--class-names {}", quoted(&model.classes.join(",")))),
        ];
        let (flags, mut notes) =
            (flags.into_iter().flatten().collect::<Vec<_>>().join(" "), Notes::default());
        notes.tell(format!("{} is {}, read with {flags}{evidence}", self.path.display(), self.file.format));
        self.file.warning.iter().for_each(|warning| notes.warn(warning.clone()));
        // The shortest decimal that gives the same f32, so that 0.1307 is stored as that.
        let [input_mean, input_std] = [mean, std].map(|value| value.to_string().parse().ok());
        let reading = ImportFlags {
            activation: model.activation(),
            layers: layers.clone(),
            conv: conv.clone(),
            input_mean,
            input_std,
        };
        Loaded { model, reading: Some(reading), notes }
    }
}
