//! What a sweep keeps on the disk: its plan, and its finished trials.
//!
//! `sweep.json` holds both, and is written when the sweep starts and stops. In between, each trial
//! adds a line to a log, so that its cost does not grow with the trials before it.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Setting;
use crate::checkpoint::{FORMAT_VERSION, Fingerprint, JOURNAL_FILE};
use crate::engine::Tally;
use crate::files::{self, Folder};
use crate::{Error, Result};

const LOG_FILE: &str = "trials.jsonl";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Score {
    pub best: Tally,
    pub by_epoch: Vec<Tally>,
    pub seconds: f64,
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
    data_fingerprint: Option<u32>,
    pub(super) trials: Vec<Trial>,
}

impl Journal {
    pub fn new(settings: Vec<Setting>, seeds: usize) -> Self {
        Self { format_version: FORMAT_VERSION, settings, seeds, data_fingerprint: None, trials: Vec::new() }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(JOURNAL_FILE);
        if folder.is_dir() && !path.exists() {
            return Err(Error::file(folder, format!("is not a sweep: it has no {JOURNAL_FILE}"))
                .fix("Give the folder that `sweep` wrote. A single run goes on with `train --resume`."));
        }
        let mut journal: Self = files::read_json(&path)?;
        if journal.format_version > FORMAT_VERSION {
            return Err(Error::file(&path, "is of a newer format").fix("Update mnist-gpu."));
        }
        journal.read_log(&folder.join(LOG_FILE))?;
        let in_order = journal.seeds > 0
            && journal.trials.iter().enumerate().all(|(index, trial)| trial.setting == index / journal.seeds);
        if !in_order || journal.settings.is_empty() || journal.trials.len() > journal.total() {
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

    pub fn total(&self) -> usize {
        self.settings.len().saturating_mul(self.seeds)
    }

    /// Writes all of it, and clears the log.
    pub(super) fn write(&mut self, folder: &Folder, fingerprint: &Fingerprint) -> Result<()> {
        self.data_fingerprint = Some(fingerprint.train);
        files::write_json(&folder.join(JOURNAL_FILE), self)?;
        fingerprint.write(folder.path())?;
        let log = folder.join(LOG_FILE);
        if log.exists() {
            std::fs::remove_file(&log).map_err(|cause| Error::writing(&log, cause))
        } else {
            Ok(())
        }
    }

    /// Puts the last trial on the disk.
    pub(super) fn log_last(&self, folder: &Folder) -> Result<()> {
        let (path, index) = (folder.join(LOG_FILE), self.trials.len() - 1);
        let append = || {
            let mut log = File::options().create(true).append(true).open(&path)?;
            log.write_all((serde_json::to_string(&(index, &self.trials[index]))? + "\n").as_bytes())?;
            log.sync_data()
        };
        append().map_err(|cause| Error::writing(&path, cause))
    }
}
