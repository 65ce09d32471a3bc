//! Training under a program's control.

use std::ops::ControlFlow;

use super::Samples;
use crate::checkpoint::History;
use crate::data::{Data, Notes};
use crate::device::Device;
use crate::engine::{Plan, Resident};
use crate::train::{self, Task, Watcher};
use crate::{Config, Model, Result, interchange};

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
    /// If the data has classes that it lacks, the last layer starts afresh. See [`Config::fine_tuning`].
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
        let config = self.config;
        config.check()?;
        let init = match (self.init, &config.init) {
            (None, Some(path)) => Some(interchange::open(path, &config.import_flags())?.model),
            (init, _) => init,
        };
        let data = match (self.samples, &init) {
            (Some(samples), Some(model)) => model.fitted(samples.into_data(config)),
            (Some(samples), None) => samples.into_data(config).with_two_classes(),
            (None, Some(model)) => model.read_data(config),
            (None, None) => Data::load(config),
        }?;
        let (task, (device, _)) =
            (Task::new(data, init, Notes::default()), Device::open(config.backend, config.device)?);
        let (plan, sets) = task.plan(config)?;
        train::checked_mode(&device, &plan)?;
        let mut caller = Caller { on_epoch: self.on_epoch, history: Vec::new(), has_stopped: false };
        let (model, _) = train::in_memory(&mut Resident::new(&device), &plan, &sets, &mut caller)?;
        let model = train::calibrated(&device, config, &sets, model)?.trained_on(&task.data);
        Ok(Trained { model, history: caller.history })
    }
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
