//! From a state dict's named tensors to a model. What neither the file nor a flag says is established
//! from labelled samples, or the file is refused.

use std::path::Path;

use super::Loaded;
use super::arrangement::{Chain, Choices};
use super::evidence::{self, MOST_SAMPLES, Nonlinearity, Reading, Verdict};
use super::part::{self, ONLY_MLPS};
use crate::config::{Activation, Config, DataFlags, ImportFlags, Prepare};
use crate::data::{Data, Normalisation, Notes, classes, shape_of};
use crate::device::Device;
use crate::network::{BurnModel, Model, NamedTensor, Network, Pair, Tensors};
use crate::scoring::{shows_skill, wilson_interval};
use crate::text::{count, list, quoted};
use crate::{Error, Result};

/// The means and deviations that tutorials use, the commonest first: none, MNIST's, one half, and
/// pixels from 0 to 255.
const USUAL_NORMALISATIONS: [(f64, f64); 4] = [(0.0, 1.0), (0.1307, 0.3081), (0.5, 0.5), (0.0, 1.0 / 255.0)];
/// A reading that fits so many samples needs no second opinion from other data.
const ENOUGH_SAMPLES: usize = 500;

struct StateDict<'a> {
    path: &'a Path,
    flags: &'a ImportFlags,
    choices: Choices<'a>,
    /// The layers of each arrangement.
    layers: Vec<Vec<Pair>>,
    /// The model under its first arrangement, with what the flags say and nothing else.
    given: Model,
    /// The names of its outputs, if they are given.
    class_names: Option<Vec<String>>,
}

pub fn read(path: &Path, tensors: Vec<NamedTensor>, flags: &ImportFlags, data: &DataFlags) -> Result<Loaded> {
    let chain = Chain::of(part::modules(tensors), flags.layers.as_deref())
        .map_err(|error| error.about(path.display()))?;
    let choices = chain.choices(flags.activation).map_err(|error| error.about(path.display()))?;
    let normalisation = Normalisation {
        mean: flags.input_mean.unwrap_or(0.0) as f32,
        std: flags.input_std.unwrap_or(1.0) as f32,
    };
    let given = model(path, choices.all[0].tensors(), flags.activation.unwrap_or_default(), normalisation)?;
    let class_names =
        data.class_names.as_deref().map(|names| classes::named(&given.classes, &classes::given_names(names)));
    let cpu = Device::cpu().burn();
    let layers = choices.all.iter().map(|each| BurnModel::upload(&each.tensors(), &cpu).collect()).collect();
    let mut loaded = StateDict { path, flags, choices, layers, given, class_names: class_names.transpose()? }
        .establish(data)?;
    if !chain.left_out.is_empty() {
        loaded.notes.warn(format!(
            "--layers leaves out these of {}: {}",
            path.display(),
            list(&chain.left_out)
        ));
    }
    Ok(loaded)
}

fn model(
    path: &Path,
    weights: Tensors,
    activation: Activation,
    normalisation: Normalisation,
) -> Result<Model> {
    let network = weights
        .0
        .first()
        .and_then(|first| Network::of_tensors(&weights, &[], shape_of(first.shape[1]), activation));
    let network = network.ok_or_else(|| Error::file(path, "holds no Linear layer").fix(ONLY_MLPS))?;
    let model = Model::new(network, weights, normalisation);
    model.check().map(|()| model).map_err(|problem| Error::file(path, problem))
}

/// The best reading on one data set.
struct Trial<'a> {
    verdict: Verdict<'a>,
    data: Data,
}

impl Trial<'_> {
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

impl StateDict<'_> {
    /// The flags that are not given, and without which there is no reading.
    fn open_flags(&self) -> Vec<String> {
        let flags = [
            ("--activation", self.flags.activation.is_none() && self.given.activation().is_some()),
            ("--input-mean", self.flags.input_mean.is_none()),
            ("--input-std", self.flags.input_std.is_none()),
        ];
        flags.into_iter().filter(|&(_, is_open)| is_open).map(|(flag, _)| flag.into()).collect()
    }

    fn establish(&self, flags: &DataFlags) -> Result<Loaded> {
        let is_all_given = self.open_flags().is_empty() && self.choices.doubt.is_none();
        let (best, problem) = self.best_trial(flags, is_all_given)?;
        if let Some(trial) = best.as_ref().filter(|trial| trial.is_clear()) {
            return self.take(trial);
        }
        if is_all_given {
            let mut model = self.given.clone();
            self.name_classes(&mut model, self.class_names.clone());
            return Ok(self.loaded(model, 0, String::new()));
        }
        if let Some(doubt) = self.choices.doubt.clone().filter(|_| self.open_flags().is_empty()) {
            return Err(doubt.about(self.path.display()));
        }
        let reason = match (best, problem) {
            (Some(trial), _) => format!("no usual reading fits: the best {}", trial.outcome()),
            (None, Some(problem)) => format!("there are no labelled samples to try it on: {}", problem.cause),
            (None, None) => "there are no labelled samples of its size and classes to try it on".into(),
        };
        let open =
            [self.open_flags(), self.choices.doubt.iter().map(|_| "--layers".into()).collect()].concat();
        Err(Error::usage(format!("{} does not record how it was trained, and {reason}", self.path.display()))
            .fix(format!("Name labelled data that it knows with --data, or give {}.", open.join(", "))))
    }

    /// Tries the named data, the same with its pictures left as they are, and MNIST. Also gives the reason
    /// why the named data could not be used.
    fn best_trial(
        &self,
        flags: &DataFlags,
        is_all_given: bool,
    ) -> Result<(Option<Trial<'_>>, Option<Error>)> {
        let path = flags.data.clone().or(flags.test_data.clone());
        let named =
            DataFlags { data: path.clone(), test_data: None, class_names: None, ..flags.clone() }.config()?;
        let raw = Config { prepare: Some(Prepare::Raw), ..named.clone() };
        let has_pictures = flags.prepare.is_none() && path.as_ref().is_some_and(|path| path.is_dir());
        let sources =
            [path.map(|_| named), has_pictures.then_some(raw), (!is_all_given).then(Config::default)];
        let (mut best, mut problem) = (None::<Trial>, None);
        for config in sources.into_iter().flatten() {
            let fitting = |data: Data| self.given.check_image_size(data.train.size).map(|()| data);
            match Data::load_for(&config, Some((self.given.image_size(), None))).and_then(fitting) {
                Ok(data) => {
                    let trial = self.trial(data)?;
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

    fn trial(&self, mut data: Data) -> Result<Option<Trial<'_>>> {
        let orders = match &self.class_names {
            // The data's labels are those names, or else the numbers that they are given to.
            Some(names) if classes::indices(names, &data.train.classes).is_ok() => vec![names.clone()],
            _ => self.class_orders(&data),
        };
        data.test = None;
        let verdict = evidence::weigh(
            &self.readings(data.train.normalisation()),
            orders,
            &data.train.scattered(MOST_SAMPLES),
        )?;
        Ok(verdict.map(|verdict| Trial { verdict, data }))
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

    /// All that the flags allow, the commonest first. `measured` is the data's own normalisation.
    fn readings(&self, measured: Normalisation) -> Vec<Reading<'_>> {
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
            .flags
            .activation
            .map_or(Nonlinearity::ALL.into(), |given| vec![Nonlinearity::Supported(given)]);
        let mut readings = Vec::new();
        for (arrangement, layers) in self.layers.iter().enumerate() {
            for &nonlinearity in nonlinearities.iter().take(if layers.len() > 1 { usize::MAX } else { 1 }) {
                readings.extend(normalisations.iter().map(|&normalisation| Reading {
                    arrangement,
                    layers,
                    nonlinearity,
                    normalisation,
                }));
            }
        }
        readings
    }

    fn take(&self, trial: &Trial) -> Result<Loaded> {
        let Trial { verdict: Verdict { reading, classes, .. }, data } = trial;
        let activation = reading.nonlinearity.supported().map_err(|name| {
            Error::usage(format!(
                "{} seems to use {name}, which cannot be run here: with that it {}",
                self.path.display(),
                trial.outcome()
            ))
            .fix("If it has relu, gelu, tanh or sigmoid after all, say so with --activation.")
        })?;
        let mut model = model(
            self.path,
            self.choices.all[reading.arrangement].tensors(),
            activation,
            reading.normalisation,
        )?;
        model.preparation = data.preparation;
        if data.train.size[0] > 1 {
            model.network.image_size = data.train.size;
        }
        self.name_classes(&mut model, Some(self.class_names.clone().unwrap_or(classes.clone())));
        Ok(self.loaded(model, reading.arrangement, format!(", with which it {}", trial.outcome())))
    }

    /// Names that are words stand for the numbers of the outputs too.
    fn name_classes(&self, model: &mut Model, names: Option<Vec<String>>) {
        if let Some(names) = names {
            model.class_numbers = (!classes::are_numbers(&names)).then(|| self.given.classes.clone());
            model.classes = names;
        }
    }

    fn loaded(&self, model: Model, arrangement: usize, evidence: String) -> Loaded {
        let (layers, Normalisation { mean, std }) =
            (self.choices.all[arrangement].to_string(), model.normalisation);
        let activation =
            model.activation().map_or(String::new(), |activation| format!(" --activation {activation}"));
        let order = match model.classes == self.given.classes {
            true => String::new(),
            false => format!(" --class-names {}", quoted(&model.classes.join(","))),
        };
        let mut notes = Notes::default();
        notes.tell(format!(
            "{} is a state dict, read with --layers {layers}{activation} --input-mean {mean} --input-std {std}{order}{evidence}",
            self.path.display()
        ));
        // The shortest decimal that gives the same f32, so that 0.1307 is stored as that.
        let [input_mean, input_std] = [mean, std].map(|value| value.to_string().parse().ok());
        let reading =
            ImportFlags { activation: model.activation(), layers: Some(layers), input_mean, input_std };
        Loaded { model, reading: Some(reading), notes }
    }
}
