//! What there is to train: the data, and perhaps a model to start from with the data that it knew.

use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::replay::{self, Mixed};
use crate::checkpoint::original::{Lineage, Original};
use crate::checkpoint::{self, Fingerprint, MODEL_FILE};
use crate::config::{Config, ConvLayer, ImportFlags, Overrides};
use crate::data::{Data, Dataset, Notes, hold_out, without_a_handful};
use crate::device::{Device, Remarks};
use crate::engine::{Plan, Sets};
use crate::interchange::{self, Loaded};
use crate::network::Model;
use crate::text::list;
use crate::{Error, Result};

pub struct Task {
    pub data: Data,
    pub init: Option<Loaded>,
    /// If that model keeps its classes: the data that it knew, or why that cannot be had.
    pub original: Option<Result<Original>>,
    /// The last split of the data, by `--limit`, `--validation` and `--replay`.
    last_split: Mutex<Option<([Option<usize>; 3], Mixed)>>,
    fingerprint: OnceLock<Fingerprint>,
}

/// How a run comes by the model of its `--init`.
#[derive(Clone, Copy)]
pub enum Beginning<'a> {
    /// It opens that model, with these flags if it is a state dict.
    New(&'a ImportFlags),
    /// It is resumed from this folder. It may have a model of its own there, and the first may be gone.
    Resumed(&'a Path),
}

impl Task {
    pub fn new(data: Data) -> Self {
        Self { data, init: None, original: None, last_split: Mutex::default(), fingerprint: OnceLock::new() }
    }

    /// Fine-tuning on data that has been [fitted](Model::fitted) to the model.
    pub fn fine_tuning(data: Data, init: Loaded, lineage: Lineage, config: &Config) -> Result<Self> {
        let mut original = (init.model.classes == data.train.classes)
            .then(|| Original::find(&init.model, lineage, config.replay_data.as_deref()));
        match &mut original {
            Some(Ok(original)) => {
                let config = without_a_handful(config.clone(), data.train.len());
                original.note_training_on(&hold_out(&data.train, &config)?.0);
            }
            Some(Err(why)) if config.replay_data.is_some() => return Err(why.clone()),
            _ => {}
        }
        Ok(Self { init: Some(init), original, ..Self::new(data) })
    }

    pub fn load(config: &Config, beginning: Beginning) -> Result<Self> {
        let Some(path) = &config.init else { return Data::load(config).map(Self::new) };
        let open = |flags: &ImportFlags| interchange::open(path, flags, &config.evidence());
        let (init, lineage) = match beginning {
            Beginning::New(flags) => (open(flags)?, None),
            Beginning::Resumed(folder) if folder.join(MODEL_FILE).exists() => {
                (checkpoint::load(folder)?.into(), Some(Lineage::before(folder)?))
            }
            Beginning::Resumed(folder) => {
                (Loaded { notes: Notes::default(), ..open(&config.import_flags())? }, Lineage::read(folder)?)
            }
        };
        let lineage = lineage.unwrap_or_else(|| Lineage::of(&init.model));
        Self::fine_tuning(init.model.read_data(config)?, init, lineage, config)
    }

    /// Loads it while the device starts. The device stays on this thread, which is its stream.
    pub fn open(config: &Config, beginning: Beginning) -> Result<(Self, Device, Remarks)> {
        config.check()?;
        let (task, device) = std::thread::scope(|scope| {
            // A split that fails is reported when it is asked for.
            let look_ahead = |task: &Self| drop(rayon::join(|| task.sets(config), || task.fingerprint()));
            let task = scope.spawn(move || Self::load(config, beginning).inspect(look_ahead));
            let device = Device::open(config.backend, config.device);
            (task.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), device)
        });
        let (device, remarks) = device?;
        Ok((task?, device, remarks))
    }

    pub fn model(&self) -> Option<&Model> {
        self.init.as_ref().map(|init| &init.model)
    }

    pub fn original(&self) -> Option<&Original> {
        self.original.as_ref()?.as_ref().ok()
    }

    /// Decides what the settings of a new run leave to the data: the validation set, and what is replayed.
    pub fn complete(&self, config: Config) -> Result<Config> {
        let config = without_a_handful(config, self.data.train.len());
        let (Some(original), None) = (&self.original, config.replay) else { return Ok(config) };
        let train = hold_out(&self.data.train, &config)?.0;
        let missing = train.classes.iter().zip(train.class_counts()).filter(|&(_, count)| count == 0);
        let missing: Vec<String> = missing.map(|(class, _)| class.clone()).collect();
        match original {
            Ok(original) => Ok(Config { replay: Some(replay::usual_count(&train, original)), ..config }),
            Err(_) if missing.is_empty() => Ok(config),
            Err(why) => Err(Error::usage(format!(
                "fine-tuning would make the model forget the classes that have no samples here ({}), and its own training data cannot be mixed in: {}",
                list(&missing),
                why.cause
            ))
            .fix("Name that data with --replay-data, or add samples of every class. To accept that it forgets them, give --replay 0.")),
        }
    }

    /// The settings of a new run, now that the model and the size of the data are known.
    pub fn settle(&self, flags: &Overrides) -> Result<Config> {
        let Config { validation, replay, .. } = self.complete(flags.resolve()?)?;
        let completed = |config: Config| Config { validation, replay, ..config };
        let Some(Loaded { model, reading, .. }) = &self.init else { return flags.resolve().map(completed) };
        let (given, hidden) = (flags.given()?, model.network.hidden());
        let has_replay = replay.is_some_and(|count| count > 0);
        let samples = match has_replay {
            true => self.sets(&completed(flags.resolve()?))?.train.len(),
            false => self.data.train.len().min(given.limit.unwrap_or(usize::MAX)),
        };
        let mut config = completed(flags.resolve_for_fine_tuning(samples, has_replay)?);
        let activation = model.activation().unwrap_or(config.activation);
        let kernel = model.network.kernel().unwrap_or(config.kernel);
        let norm = model.network.norm();
        // A state dict's `--conv` has been held against its shapes already, and may leave out the kernel sizes.
        let is_imported = reading.as_ref().is_some_and(|reading| reading.conv.is_some());
        let spelled_out =
            |conv: &[ConvLayer]| conv.iter().map(|layer| layer.spelled_out(kernel)).collect::<Vec<_>>();
        let contradictions = [
            (
                "conv",
                given
                    .conv
                    .is_some_and(|given| !is_imported && spelled_out(&given.0) != spelled_out(&model.conv())),
            ),
            ("norm", given.norm.is_some_and(|given| given != norm)),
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
        if let Some(ImportFlags { layers, input_mean, input_std, .. }) = reading.clone() {
            config = Config { layers, input_mean, input_std, ..config };
        }
        Config { conv: model.conv(), kernel, hidden, activation, norm, ..config }.with_absolute_init()
    }

    pub fn fingerprint(&self) -> &Fingerprint {
        self.fingerprint.get_or_init(|| Fingerprint::of(&self.data))
    }

    /// Runs that split the data alike get the same samples, so a device need not be given them again.
    fn mixed(&self, config: &Config) -> Result<Mixed> {
        let key = [config.limit, config.validation, config.replay];
        let mut last = self.last_split.lock().unwrap_or_else(PoisonError::into_inner);
        // With no validation set, `--patience` is for `split` to refuse.
        let kept = last.take().filter(|(own, mixed)| {
            *own == key && (mixed.sets.validation.is_some() || config.patience.is_none())
        });
        let mixed = kept.map_or_else(|| self.mix(config), |(_, mixed)| Ok(mixed))?;
        Ok(last.insert((key, mixed)).1.clone())
    }

    fn mix(&self, config: &Config) -> Result<Mixed> {
        let sets = split(&self.data, config)?;
        let refuse =
            |why: &str| Error::usage(format!("--replay needs the model's own training data, but {why}"));
        match (config.replay.unwrap_or(0), &self.original) {
            (0, _) => Ok(Mixed { replayed: sets.train.select(0..0), sets }),
            (count, Some(Ok(original))) => Ok(replay::mixed(&sets, self.data.test.as_ref(), original, count)),
            (_, Some(Err(why))) => Err(refuse(&why.cause).fix("Name that data with --replay-data.")),
            (_, None) => {
                Err(refuse("--init does not name a model with this data's classes").fix("Leave it out."))
            }
        }
    }

    pub fn sets(&self, config: &Config) -> Result<Sets> {
        self.mixed(config).map(|mixed| mixed.sets)
    }

    /// The samples of the original data that are mixed into [`Self::sets`].
    pub fn replayed(&self, config: &Config) -> Result<Dataset> {
        self.mixed(config).map(|mixed| mixed.replayed)
    }

    pub fn plan(&self, config: &Config) -> Result<(Plan, Sets)> {
        let sets = self.sets(config)?;
        let plan = match self.model() {
            Some(model) => Plan::starting_from(model, config, &sets),
            None => Plan::new(config, &sets.train),
        };
        Ok((plan?, sets))
    }
}

pub fn split(data: &Data, config: &Config) -> Result<Sets> {
    let (train, validation) = hold_out(&data.train, config)?;
    if config.patience.is_some() && validation.is_none() {
        return Err(Error::usage("--patience needs a validation accuracy, and there is no validation set")
            .fix("Give --validation a number above 0."));
    }
    Ok(Sets::new(train, validation))
}
