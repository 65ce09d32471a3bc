//! `sweep`: a grid of settings times several seeds, in one process.

mod grid;
mod ranking;
mod results;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::HumanDuration;
use serde::{Deserialize, Serialize};

pub use grid::{Setting, settings};

use crate::bench::{Findings, Notify};
use crate::checkpoint::settings::write_config;
use crate::checkpoint::{self, Assumptions, CONFIG_FILE, FORMAT_VERSION, JOURNAL_FILE, MODEL_FILE};
use crate::data::Data;
use crate::device::Device;
use crate::engine::{self, Plan, Sets, Tally};
use crate::error::Kind;
use crate::eval::Evaluation;
use crate::files::{self, Folder};
use crate::train::{self, Watcher};
use crate::{Config, Engine, Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Score {
    best: Tally,
    by_epoch: Vec<Tally>,
    seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Trial {
    setting: usize,
    seed: u32,
    /// `None` if it diverged.
    score: Option<Score>,
}

/// The plan of a sweep and its finished trials, rewritten after each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Journal {
    format_version: u32,
    pub settings: Vec<Setting>,
    pub seeds: usize,
    data_fingerprint: Option<u32>,
    trials: Vec<Trial>,
}

impl Journal {
    pub fn new(mut settings: Vec<Setting>, seeds: usize) -> Result<Self> {
        for setting in &mut settings {
            setting.config = setting.config.with_absolute_paths()?;
        }
        Ok(Self {
            format_version: FORMAT_VERSION,
            settings,
            seeds,
            data_fingerprint: None,
            trials: Vec::new(),
        })
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(JOURNAL_FILE);
        if folder.is_dir() && !path.exists() {
            return Err(Error::file(folder, format!("is not a sweep: it has no {JOURNAL_FILE}"))
                .fix("Give the folder that `sweep` wrote. A single run goes on with `train --resume`."));
        }
        let journal: Self = files::read_json(&path)?;
        let in_order = journal.seeds > 0
            && journal.trials.iter().enumerate().all(|(index, trial)| trial.setting == index / journal.seeds);
        if journal.format_version > FORMAT_VERSION {
            return Err(Error::file(&path, "is of a newer format").fix("Update mnist-gpu."));
        }
        if !in_order || journal.settings.is_empty() || journal.trials.len() > journal.total() {
            return Err(Error::file(&path, "is damaged: its trials do not fit its settings"));
        }
        Ok(journal)
    }

    pub fn total(&self) -> usize {
        self.settings.len().saturating_mul(self.seeds)
    }

    /// The trial with a setting's best validation accuracy.
    fn best_of(&self, setting: usize) -> Option<usize> {
        let scored = self.trials.iter().enumerate().filter(|(_, trial)| trial.setting == setting);
        scored
            .filter_map(|(index, trial)| Some((trial.score.as_ref()?.best.correct, std::cmp::Reverse(index))))
            .max()
            .map(|(_, index)| index.0)
    }

    /// The trials that may yet be the winner: the best of the leader among finished settings, and
    /// the best of the setting under way.
    fn contenders(&self) -> Vec<usize> {
        let current = self.trials.len() / self.seeds;
        let leader = ranking::rank(&self.trials[..current * self.seeds]).first().map(|rank| rank.setting);
        leader.into_iter().chain([current]).filter_map(|setting| self.best_of(setting)).collect()
    }

    /// Refuses, before the first trial, what would fail in a later one.
    pub fn check(&self, device: &Device, data: &Data) -> Result<()> {
        if self.data_fingerprint.is_some_and(|stored| stored != data.train.fingerprint()) {
            return Err(Error::new("the data has changed since this sweep began")
                .fix("Restore it, or start a new sweep."));
        }
        let mut splits = Splits::default();
        self.settings.iter().try_for_each(|Setting { config, .. }| {
            let sets = splits.of(data, config)?;
            if sets.validation.is_none() {
                return Err(Error::usage(
                    "a sweep ranks by validation accuracy, and there is no validation set",
                )
                .fix("Give --validation a number above 0."));
            }
            engine::check_fit(device, device.mode_of(config)?, &Plan::new(config, &sets.train)?)
        })
    }
}

/// The last split of the data, which most trials share.
#[derive(Default)]
struct Splits(Option<([Option<usize>; 2], Sets)>);

impl Splits {
    fn of(&mut self, data: &Data, config: &Config) -> Result<&mut Sets> {
        let key = [config.limit, config.validation];
        let kept = self.0.take().filter(|(own, _)| *own == key);
        Ok(&mut self.0.insert(kept.map_or_else(|| train::split(data, config).map(|sets| (key, sets)), Ok)?).1)
    }
}

fn trial_file(folder: &Folder, trial: usize) -> PathBuf {
    folder.join(&format!("trial-{trial}.safetensors"))
}

/// For a line of progress, if the wait is long enough to be worth telling.
fn time_left(spent: Duration, done: usize, to_do: usize) -> String {
    let left = spent.checked_div(done as u32).unwrap_or_default() * to_do as u32;
    if left.as_secs() < 10 { String::new() } else { format!(" (about {} left)", HumanDuration(left)) }
}

/// Runs the trials that the journal lacks, then scores the winner alone on the test set.
pub fn run(
    mut journal: Journal,
    folder: &Folder,
    device: &Device,
    data: &Data,
    watcher: &mut dyn Watcher,
    notify: Notify,
) -> Result<Findings> {
    journal.data_fingerprint = Some(data.train.fingerprint());
    files::write_json(&folder.join(JOURNAL_FILE), &journal)?;
    let (mut splits, first, started) = (Splits::default(), journal.trials.len(), Instant::now());
    for index in first..journal.total() {
        let (setting, earlier) = (index / journal.seeds, journal.contenders());
        let Setting { config, .. } = &journal.settings[setting];
        let config =
            Config { seed: config.seed.wrapping_add((index % journal.seeds) as u32), ..config.clone() };
        let left = time_left(started.elapsed(), index - first, journal.total() - index);
        notify(&format!(
            "trial {} of {}: {}, seed {}{left}",
            index + 1,
            journal.total(),
            journal.settings[setting].name(),
            config.seed
        ));
        let sets = splits.of(data, &config)?;
        if device.mode_of(&config)?.engine == Engine::Fused {
            sets.keep_on(device)?;
        }
        let trained = match train::in_memory(device, &Plan::new(&config, &sets.train)?, sets, watcher) {
            Ok(None) => {
                return Err(Error::new(format!(
                    "interrupted with {index} of {} trials finished and saved",
                    journal.total()
                ))
                .of_kind(Kind::Interrupted));
            }
            Err(error) if error.kind == Kind::Diverged => None,
            other => other?,
        };
        let score = trained.as_ref().and_then(|(_, history)| {
            Some(Score {
                best: history.best()?.1,
                by_epoch: history.epochs.iter().filter_map(|epoch| epoch.validation).collect(),
                seconds: history.seconds,
            })
        });
        journal.trials.push(Trial { setting, seed: config.seed, score });

        // Weights reach the disk before the journal names them, and leave it after it has stopped.
        let contenders = journal.contenders();
        if let Some((model, _)) = trained.filter(|_| contenders.contains(&index)) {
            checkpoint::save(&model, &trial_file(folder, index))?;
        }
        files::write_json(&folder.join(JOURNAL_FILE), &journal)?;
        for beaten in earlier
            .into_iter()
            .filter(|trial| !contenders.contains(trial))
            .map(|trial| trial_file(folder, trial))
        {
            std::fs::remove_file(&beaten).map_err(|cause| Error::writing(&beaten, cause))?;
        }
    }

    let mut test = None;
    if let Some(&winner) = journal.contenders().first() {
        let (Trial { setting, seed, .. }, file) = (&journal.trials[winner], trial_file(folder, winner));
        let config = Config { seed: *seed, ..journal.settings[*setting].config.clone() };
        write_config(&config, &folder.join(CONFIG_FILE))?;
        if file.exists() {
            std::fs::rename(&file, folder.join(MODEL_FILE)).map_err(|cause| Error::writing(&file, cause))?;
        }
        let model = checkpoint::load(folder.path(), &Assumptions::default())?.model;
        let mode = device.scoring_mode(config.engine)?;
        test = data.test.as_ref().map(|test| Evaluation::of(device, mode, &model, test)).transpose()?;
    }
    results::findings(&journal, folder, device, test.as_ref())
}
