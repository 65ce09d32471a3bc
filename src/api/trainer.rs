//! Training under a program's control.

use std::ops::ControlFlow;

use super::Samples;
use crate::checkpoint::History;
use crate::checkpoint::original::{Lineage, Original, Unseen};
use crate::data::Data;
use crate::device::Device;
use crate::engine::{Plan, Resident};
use crate::network::Provenance;
use crate::scoring::Evaluation;
use crate::train::{self, Task, Watcher};
use crate::{Config, Model, Result, interchange};

/// A model that is trained on samples in memory keeps so many bytes of them, to replay if it is fine-tuned.
const REMEMBERED_BYTES: usize = 4 << 20;

/// How an epoch went. Losses are plain cross-entropy, and accuracies run from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Epoch {
    /// From 1.
    pub number: usize,
    /// The mean over its batches, as they were distorted.
    pub train_loss: f64,
    /// Over the same batches.
    pub train_accuracy: f64,
    /// At its end, if there is a validation set.
    pub validation_loss: Option<f64>,
    /// Likewise.
    pub validation_accuracy: Option<f64>,
}

/// What [`Trainer::run`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// With the weights that did best on the validation set, or without one the last.
    pub model: Model,
    /// The epochs that were run.
    pub history: Vec<Epoch>,
    /// After fine-tuning: the accuracy before and after, on the test set of the data that the model first knew.
    pub original_accuracy: Option<[f64; 2]>,
}

type Callback<'a> = Box<dyn FnMut(&Epoch) -> ControlFlow<()> + 'a>;

/// Trains in memory: on your own arrays, from a model of yours, and under your eyes.
#[must_use = "nothing is trained until it is run"]
pub struct Trainer<'a> {
    config: &'a Config,
    samples: Option<Samples>,
    init: Option<Model>,
    on_epoch: Callback<'a>,
}

impl<'a> Trainer<'a> {
    /// As [`train`](crate::train()) would go about it.
    pub fn new(config: &'a Config) -> Self {
        Self { config, samples: None, init: None, on_epoch: Box::new(|_| ControlFlow::Continue(())) }
    }

    /// Trains on these in place of [`Config::data`]. The validation set is held out of them.
    pub fn samples(self, samples: Samples) -> Self {
        Self { samples: Some(samples), ..self }
    }

    /// Starts from this model, in place of [`Config::init`], and takes its network and normalisation.
    /// If the data has classes that it lacks, the last layer starts afresh. Otherwise, if the data is small
    /// or lacks classes, samples of the model's own training data are mixed in. See [`Config::fine_tuning`]
    /// and [`Config::replay`].
    pub fn init(self, model: &Model) -> Self {
        Self { init: Some(model.clone()), ..self }
    }

    /// Is called after each epoch, and may end the training there.
    pub fn on_epoch(self, callback: impl FnMut(&Epoch) -> ControlFlow<()> + 'a) -> Self {
        Self { on_epoch: Box::new(callback), ..self }
    }

    /// # Errors
    ///
    /// If the settings or the data are unusable, the backend is missing, or the loss diverges.
    pub fn run(self) -> Result<Trained> {
        let given = self.config;
        given.check()?;
        let init = match (self.init, &given.init) {
            (None, Some(path)) => Some(interchange::open(path, &given.import_flags(), &given.evidence())?),
            (model, _) => model.map(Into::into),
        };
        let samples = self.samples.map(|samples| samples.into_data(given));
        let is_in_memory = samples.is_some();
        let task = match init {
            Some(init) => {
                let data =
                    samples.map_or_else(|| init.model.read_data(given), |data| init.model.fitted(data))?;
                let lineage = Lineage::of(&init.model);
                Task::fine_tuning(data, init, lineage, given)?
            }
            None => Task::new(samples.map_or_else(|| Data::load(given), Data::with_two_classes)?),
        };
        let config = &fitted_to_replay(task.complete(given.clone())?, &task)?;
        let (device, _) = Device::open(config.backend, config.device)?;
        let (plan, sets) = task.plan(config)?;
        let mode = train::checked_mode(&device, &plan)?;
        let mut caller = Caller { on_epoch: self.on_epoch, history: Vec::new(), has_stopped: false };
        let (model, _) = train::in_memory(&mut Resident::new(&device), &plan, &sets, &mut caller)?;
        let model = train::calibrated(&device, config, &sets, model)?.trained_on(&task.data);

        let compare = |(before, unseen): (&Model, Unseen)| -> Result<_> {
            let score = |model| Evaluation::after_training(&device, mode, model, &unseen.samples);
            Ok([score(before)?.accuracy, score(&model)?.accuracy])
        };
        let original_accuracy =
            task.model().zip(task.original().and_then(Original::unseen)).map(compare).transpose()?;
        let mut sources = task.original().map_or(Vec::new(), |original| original.lineage.sources.clone());
        let provenance = if is_in_memory && sources.is_empty() {
            Provenance::Memory(sets.train.scattered(REMEMBERED_BYTES / sets.train.pixels_each()))
        } else {
            sources.extend((!is_in_memory).then(|| config.clone()));
            Provenance::Files(sources)
        };
        Ok(Trained { model: Model { provenance, ..model }, history: caller.history, original_accuracy })
    }
}

/// [`Config::fine_tuning`] gives a few samples hundreds of epochs, which would take hours beside replayed ones.
fn fitted_to_replay(config: Config, task: &Task) -> Result<Config> {
    let pace = |config: &Config| (config.lr, config.batch_size, config.epochs);
    if config.replay.unwrap_or(0) == 0 || pace(&config) != pace(&Config::fine_tuning(task.data.train.len())) {
        return Ok(config);
    }
    let (lr, batch_size, epochs) =
        pace(&Config::fine_tuning_recipe(task.sets(&config)?.train.len(), true, None));
    Ok(Config { lr, batch_size, epochs, ..config })
}

struct Caller<'a> {
    on_epoch: Callback<'a>,
    history: Vec<Epoch>,
    has_stopped: bool,
}

impl Watcher for Caller<'_> {
    fn advanced(&mut self, _: &Plan, history: &History) {
        if let Some(ended) = history.epochs.get(self.history.len()) {
            let epoch = Epoch {
                number: self.history.len() + 1,
                train_loss: ended.train.loss(),
                train_accuracy: ended.train.accuracy(),
                validation_loss: ended.validation.map(|tally| tally.loss()),
                validation_accuracy: ended.validation.map(|tally| tally.accuracy()),
            };
            self.has_stopped = (self.on_epoch)(&epoch).is_break();
            self.history.push(epoch);
        }
    }

    fn wants_to_stop(&self) -> bool {
        self.has_stopped
    }
}
