//! What there is to train: the data, and perhaps a model to start from.

use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::checkpoint::{self, Fingerprint, MODEL_FILE};
use crate::config::{Config, Overrides};
use crate::data::{Data, Notes, hold_out};
use crate::device::{Device, Remarks};
use crate::engine::{Plan, Sets};
use crate::interchange::{self, Loaded};
use crate::network::Model;
use crate::{Error, Result};

pub struct Task {
    pub data: Data,
    pub init: Option<Model>,
    /// How that model was read.
    pub notes: Notes,
    /// The last split of the data, by `--limit` and `--validation`.
    last_split: Mutex<Option<([Option<usize>; 2], Sets)>>,
    fingerprint: OnceLock<Fingerprint>,
}

impl Task {
    pub fn new(data: Data, init: Option<Model>, notes: Notes) -> Self {
        Self { data, init, notes, last_split: Mutex::default(), fingerprint: OnceLock::new() }
    }

    /// A run that is `resumed` has a model of its own, so the one that it started from may be gone.
    pub fn load(config: &Config, resumed: Option<&Path>) -> Result<Self> {
        let Some(init) = &config.init else {
            return Ok(Self::new(Data::load(config)?, None, Notes::default()));
        };
        let Loaded { model, mut notes, foreign } =
            match resumed.filter(|folder| folder.join(MODEL_FILE).exists()) {
                Some(folder) => {
                    Loaded { model: checkpoint::load(folder)?, foreign: true, notes: Notes::default() }
                }
                None => interchange::open(init, &config.import_flags())?,
            };
        if !foreign && (config.layers.is_some() || config.input_mean.or(config.input_std).is_some()) {
            notes.warn(format!(
                "{} states its own layers and normalisation, so those flags do not apply to it",
                init.display()
            ));
        }
        Ok(Self::new(model.read_data(config)?, Some(model), notes))
    }

    /// Loads it while the device starts. The device stays on this thread, which is its stream.
    pub fn open(config: &Config, resumed: Option<&Path>) -> Result<(Self, Device, Remarks)> {
        config.check()?;
        let (task, device) = std::thread::scope(|scope| {
            // A split that fails is reported when it is asked for.
            let look_ahead = |task: &Self| drop(rayon::join(|| task.sets(config), || task.fingerprint()));
            let task = scope.spawn(move || Self::load(config, resumed).inspect(look_ahead));
            let device = Device::open(config.backend, config.device);
            (task.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), device)
        });
        let (device, remarks) = device?;
        Ok((task?, device, remarks))
    }

    /// The settings of a new run, now that the model and the size of the data are known.
    pub fn settle(&self, flags: &Overrides) -> Result<Config> {
        let Some(model) = &self.init else { return flags.resolve() };
        let (given, hidden) = (flags.given()?, model.network.hidden());
        let config =
            flags.resolve_for_fine_tuning(self.data.train.len().min(given.limit.unwrap_or(usize::MAX)))?;
        let activation = model.activation().unwrap_or(config.activation);
        let kernel = model.network.kernel().unwrap_or(config.kernel);
        let contradictions = [
            ("conv", given.conv.is_some_and(|given| given.0 != model.conv())),
            ("kernel", given.kernel.is_some_and(|given| given != kernel)),
            ("hidden", given.hidden.is_some_and(|given| given.0 != hidden)),
            ("activation", given.activation.is_some_and(|given| given != activation)),
        ];
        if let Some((flag, _)) = contradictions.iter().find(|(_, contradicts)| *contradicts) {
            return Err(Error::usage(format!(
                "--{flag} contradicts the model of --init, which is {} with {activation}",
                model.network
            ))
            .fix("Leave it out: the network is taken from that model."));
        }
        Config { conv: model.conv(), kernel, hidden, activation, ..config }.with_absolute_init()
    }

    pub fn fingerprint(&self) -> &Fingerprint {
        self.fingerprint.get_or_init(|| Fingerprint::of(&self.data))
    }

    /// Runs that split the data alike get the same samples, so a device need not be given them again.
    pub fn sets(&self, config: &Config) -> Result<Sets> {
        let (key, mut last) = (
            [config.limit, config.validation],
            self.last_split.lock().unwrap_or_else(PoisonError::into_inner),
        );
        // With no validation set, `--patience` is for `split` to refuse.
        let kept = last
            .take()
            .filter(|(own, sets)| *own == key && (sets.validation.is_some() || config.patience.is_none()));
        Ok(last.insert(kept.map_or_else(|| split(&self.data, config).map(|sets| (key, sets)), Ok)?).1.clone())
    }

    pub fn plan(&self, config: &Config) -> Result<(Plan, Sets)> {
        let sets = self.sets(config)?;
        let plan = match &self.init {
            Some(model) => Plan::starting_from(model, config, &sets),
            None => Plan::new(config, &sets.train),
        };
        Ok((plan?, sets))
    }
}

pub fn split(data: &Data, config: &Config) -> Result<Sets> {
    let (train, validation) = hold_out(&data.train, config)?;
    if config.patience.is_some() && validation.is_none() {
        return Err(Error::usage("--patience goes by validation accuracy, and there is no validation set")
            .fix("Give --validation a number above 0."));
    }
    Ok(Sets::new(train, validation))
}
