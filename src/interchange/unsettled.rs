//! Another framework's file leaves things unsaid. What no flag says either is established from labelled
//! samples, or the file is refused.

use std::path::Path;

use super::candidate::Candidate;
use super::evidence::Verdict;
use super::loaded::Loaded;
use super::module::{assemble, obstacle};
use super::search::Search;
use crate::config::{Activation, Config, DataFlags, ImportFlags, Prepare};
use crate::data::{Data, Normalisation, Notes, classes};
use crate::network::Model;
use crate::scoring::{shows_skill, wilson_interval};
use crate::text::{count, quoted};
use crate::{Error, Result};

/// A reading that fits so many samples needs no second opinion from other data.
const ENOUGH_SAMPLES: usize = 500;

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
            (Some(trial), _) => format!("none of the usual settings fits: the best {}", trial.outcome()),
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
            .fix(format!(
                "Give --data some labelled samples like those that it was trained on, or give {open}.{conv}"
            )))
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
        let Unsettled { ref candidates, image_size, activation, .. } = self.file;
        let search = Search {
            candidates,
            image_size,
            activation,
            flags: self.flags,
            orders,
            samples: &data.train,
            measured: data.train.normalisation(),
        };
        let verdict = search.best()?;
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

    fn take(&self, trial: &Trial) -> Result<Loaded> {
        let Trial { verdict: Verdict { reading, classes, .. }, data } = trial;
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
        if let Some(obstacle) = obstacle(&reading.modules) {
            return Err(refusal(
                &obstacle,
                "If it does not, describe it with --layers, --activation and, for a CNN, --conv.",
            ));
        }
        let image_size = if data.train.size[0] > 1 { data.train.size } else { self.file.image_size };
        let mut model = assemble(&reading.modules, image_size, activation, reading.normalisation)
            .map_err(|problem| Error::file(self.path, problem))?;
        model.preparation = data.preparation;
        self.name_classes(&mut model, Some(self.class_names.clone().unwrap_or(classes.clone())));
        let may_be_gelu = self.file.activation.is_none() && model.activation() == Some(Activation::Relu);
        let evidence = format!(", with which it {}", trial.outcome());
        let mut loaded = self.loaded(model, reading.candidate, reading.normalisation, evidence);
        if may_be_gelu {
            loaded.notes.tell("Samples seldom tell ReLU from GELU. If it has GELU, give --activation gelu.");
        }
        Ok(loaded)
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
