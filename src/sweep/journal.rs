//! What a sweep keeps on the disk: its plan, and its finished trials.
//!
//! `sweep.json` holds both, and is written when the sweep starts and stops. In between, each trial
//! adds a line to a log, so that its cost does not grow with the trials before it. Trials stand in the order
//! in which they finished.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Setting;
use super::ranking::rank;
use crate::checkpoint::{FORMAT_VERSION, Fingerprint, JOURNAL_FILE, format_version, migration};
use crate::engine::{Sets, Tally};
use crate::files::{self, Folder};
use crate::train::Task;
use crate::{Config, Error, Result, limits};

const LOG_FILE: &str = "trials.jsonl";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Score {
    /// The best epoch's score on the validation set. It has no samples if there is no such set.
    pub best: Tally,
    pub by_epoch: Vec<Tally>,
    pub seconds: f64,
    /// The score on the training batches of that epoch. `None` if it was stored without.
    #[serde(default)]
    pub train: Option<Tally>,
    /// Only a sweep that [selects](Journal::selects) nothing scores each trial on the test set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_accuracy: Option<f64>,
}

impl Score {
    pub fn validation(&self) -> Option<Tally> {
        Some(self.best).filter(|best| best.samples > 0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub setting: usize,
    pub seed: u32,
    /// `None` if it diverged.
    pub score: Option<Score>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Journal {
    format_version: u32,
    pub settings: Vec<Setting>,
    pub seeds: usize,
    /// The `--limit` beyond which all trials' validation samples are taken. Without one, each has its own.
    pub(super) common_limit: Option<usize>,
    pub(super) trials: Vec<Trial>,
}

impl Journal {
    pub fn new(settings: Vec<Setting>, seeds: usize) -> Self {
        let format_version = settings
            .iter()
            .map(|setting| format_version(&setting.config.conv, setting.config.norm))
            .max()
            .unwrap_or(1);
        let common_limit = settings.iter().filter_map(|setting| setting.config.limit).max();
        Self { format_version, settings, seeds, common_limit, trials: Vec::new() }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(JOURNAL_FILE);
        if folder.is_dir() && !path.exists() {
            return Err(Error::file(folder, format!("is not a sweep: it has no {JOURNAL_FILE}"))
                .fix("Give the folder that `sweep` wrote. A single run is resumed with `train --resume`."));
        }
        let mut stored = files::read_json(&path)?;
        migration::complete_journal(&mut stored);
        let mut journal: Self = serde_json::from_value(stored)
            .map_err(|cause| Error::file(&path, format!("is damaged: {cause}")))?;
        if journal.format_version > FORMAT_VERSION {
            return Err(Error::file(&path, "is of a newer format").fix("Update mnist-gpu."));
        }
        journal.read_log(&folder.join(LOG_FILE))?;
        let mut seen = HashSet::new();
        let fits = |trial| journal.place(trial).is_some_and(|place| seen.insert(place));
        if journal.total() == 0 || journal.total() > limits::TRIALS || !journal.trials.iter().all(fits) {
            return Err(Error::file(&path, "is damaged: its trials do not fit its settings"));
        }
        Ok(journal)
    }

    /// A kill may have torn the last line, or left lines that `sweep.json` has already.
    fn read_log(&mut self, path: &Path) -> Result<()> {
        let log = if path.exists() {
            std::fs::read(path).map_err(|cause| Error::reading(path, cause))?
        } else {
            Vec::new()
        };
        for (index, trial) in serde_json::Deserializer::from_slice(&log)
            .into_iter::<(usize, Trial)>()
            .map_while(|line| line.ok())
        {
            if index == self.trials.len() {
                self.trials.push(trial);
            }
        }
        Ok(())
    }

    /// Whether it chooses among settings, and does not merely repeat one with several seeds.
    pub fn selects(&self) -> bool {
        !self.settings[0].values.is_empty()
    }

    pub fn total(&self) -> usize {
        self.settings.len().saturating_mul(self.seeds)
    }

    /// The trials that have finished, and their seconds of training.
    pub fn progress(&self) -> (usize, f64) {
        let scores = self.trials.iter().filter_map(|trial| trial.score.as_ref());
        (self.trials.len(), scores.fold(0.0, |sum, score| sum + score.seconds))
    }

    /// The leading setting, and its mean validation accuracy.
    pub fn winner(&self) -> Option<(&Config, Option<f64>)> {
        let first = rank(&self.sorted().trials).into_iter().next()?;
        (first.diverged < first.seeds)
            .then(|| (&self.settings[first.setting].config, first.validation_accuracy))
    }

    /// A trial's place in the grid, setting by setting and seed by seed.
    pub(super) fn place(&self, trial: &Trial) -> Option<usize> {
        let nth_seed = trial.seed.wrapping_sub(self.settings.get(trial.setting)?.config.seed) as usize;
        (nth_seed < self.seeds).then(|| trial.setting * self.seeds + nth_seed)
    }

    /// The settings of the trial at a place.
    pub(super) fn config(&self, place: usize) -> Config {
        let config = &self.settings[place / self.seeds].config;
        Config { seed: config.seed.wrapping_add((place % self.seeds) as u32), ..config.clone() }
    }

    /// The samples of a setting. Those for validation are the same for all.
    pub fn sets(&self, task: &Task, config: &Config) -> Result<Sets> {
        let common = Config { limit: self.common_limit.or(config.limit), ..config.clone() };
        let sets = task.sets(&common)?;
        Ok(match config.limit.filter(|&limit| limit < sets.train.len()) {
            Some(limit) => Sets { train: sets.train.select(0..limit), ..sets },
            None => sets,
        })
    }

    /// Refuses a new sweep that would rank its settings by a handful of samples, unless `--validation` asks for that.
    pub fn check_validation(&self, task: &Task) -> Result<()> {
        let config = Config { limit: self.common_limit, ..self.settings[0].config.clone() };
        if config.validation.is_none() && task.complete(config)?.validation == Some(0) {
            return Err(Error::usage(format!(
                "a sweep ranks by validation accuracy, and fewer than {} samples would be held out",
                limits::HANDFUL
            ))
            .fix("Give more data, lower --limit, or choose their number with --validation."));
        }
        Ok(())
    }

    /// The places that have no trial yet.
    pub(super) fn pending(&self) -> impl Iterator<Item = usize> {
        let done: HashSet<usize> = self.trials.iter().filter_map(|trial| self.place(trial)).collect();
        (0..self.total()).filter(move |place| !done.contains(place))
    }

    /// With its trials in the order of the grid.
    pub(super) fn sorted(&self) -> Self {
        let mut sorted = self.clone();
        sorted.trials.sort_by_key(|trial| self.place(trial));
        sorted
    }

    /// Writes all of it, and clears the log.
    pub(super) fn write(&self, folder: &Folder, fingerprint: &Fingerprint) -> Result<()> {
        fingerprint.write(folder.path())?;
        files::write_json(&folder.join(JOURNAL_FILE), self)?;
        let log = folder.join(LOG_FILE);
        if log.exists() {
            std::fs::remove_file(&log).map_err(|cause| Error::writing(&log, cause))
        } else {
            Ok(())
        }
    }

    /// Puts the trials from number `first` on onto the disk.
    pub(super) fn log_from(&self, first: usize, folder: &Folder) -> Result<()> {
        let path = folder.join(LOG_FILE);
        let append = || {
            let line = |index| serde_json::to_string(&(index, &self.trials[index])).map(|line| line + "\n");
            let lines: String = (first..self.trials.len()).map(line).collect::<serde_json::Result<_>>()?;
            let mut log = File::options().create(true).append(true).open(&path)?;
            log.write_all(lines.as_bytes())?;
            log.sync_data()
        };
        append().map_err(|cause| Error::writing(&path, cause))
    }
}
