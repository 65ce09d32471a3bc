//! `sweep`: a grid of settings times several seeds, in one process.

mod grid;
mod journal;
mod ranking;
mod results;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::HumanDuration;

pub use grid::{Setting, settings};
pub use journal::Journal;

use crate::checkpoint::settings::write_config;
use crate::checkpoint::{self, CONFIG_FILE, Fingerprint, MODEL_FILE};
use crate::data::Data;
use crate::device::Device;
use crate::document::{Findings, Notify};
use crate::engine::{Plan, Resident, Sets};
use crate::error::Kind;
use crate::files::Folder;
use crate::scoring::Evaluation;
use crate::train::{self, Watcher};
use crate::{Config, Error, Result};
use journal::{Score, Trial};
use ranking::Standing;

impl Journal {
    /// Refuses, before the first trial, what would fail in a later one.
    pub fn check(&self, device: &Device, data: &Data) -> Result<()> {
        let mut splits = Splits::default();
        self.settings.iter().try_for_each(|Setting { config, .. }| {
            let sets = splits.of(data, config)?;
            if sets.validation.is_none() {
                return Err(Error::usage(
                    "a sweep ranks by validation accuracy, and there is no validation set",
                )
                .fix("Give --validation a number above 0."));
            }
            train::checked_mode(device, &Plan::new(config, &sets.train)?).map(drop)
        })
    }
}

/// The last split of the data, which most trials share.
#[derive(Default)]
struct Splits(Option<([Option<usize>; 2], Sets)>);

impl Splits {
    fn of(&mut self, data: &Data, config: &Config) -> Result<&Sets> {
        let key = [config.limit, config.validation];
        let kept = self.0.take().filter(|(own, _)| *own == key);
        Ok(&self.0.insert(kept.map_or_else(|| train::split(data, config).map(|sets| (key, sets)), Ok)?).1)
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
    let fingerprint = Fingerprint::of(data);
    journal.write(folder, &fingerprint)?;
    let mut standing = Standing::default();
    (1..=journal.trials.len()).for_each(|done| standing.add_last(&journal.trials[..done], journal.seeds));
    let (mut splits, first, started) = (Splits::default(), journal.trials.len(), Instant::now());
    let mut resident = Resident::new(device);
    for index in first..journal.total() {
        let (setting, earlier) = (index / journal.seeds, standing.contenders());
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
        let plan = Plan::new(&config, &sets.train)?;
        let trained = match train::in_memory(&mut resident, &plan, sets, watcher) {
            Ok((_, history)) if !history.is_complete(&plan) => {
                journal.write(folder, &fingerprint)?;
                return Err(Error::new(format!(
                    "interrupted with {index} of {} trials finished and saved",
                    journal.total()
                ))
                .of_kind(Kind::Interrupted));
            }
            Err(error) if error.kind == Kind::Diverged => None,
            other => Some(other?),
        };
        let score = trained.as_ref().and_then(|(_, history)| {
            Some(Score {
                best: history.best()?.1,
                by_epoch: history.epochs.iter().filter_map(|epoch| epoch.validation).collect(),
                seconds: history.seconds,
            })
        });
        journal.trials.push(Trial { setting, seed: config.seed, score });
        standing.add_last(&journal.trials, journal.seeds);

        // Weights reach the disk before the journal names them, and leave it after it has stopped.
        let contenders = standing.contenders();
        if let Some((model, _)) = trained.filter(|_| contenders.contains(&index)) {
            checkpoint::save(&model.trained_on(data), &trial_file(folder, index))?;
        }
        journal.log_last(folder)?;
        for beaten in earlier
            .into_iter()
            .filter(|trial| !contenders.contains(trial))
            .map(|trial| trial_file(folder, trial))
        {
            std::fs::remove_file(&beaten).map_err(|cause| Error::writing(&beaten, cause))?;
        }
    }

    journal.write(folder, &fingerprint)?;

    drop(resident);
    let mut test = None;
    if let Some(&winner) = standing.contenders().first() {
        let (Trial { setting, seed, .. }, file) = (&journal.trials[winner], trial_file(folder, winner));
        let config = Config { seed: *seed, ..journal.settings[*setting].config.clone() };
        write_config(&config, &folder.join(CONFIG_FILE))?;
        if file.exists() {
            let model =
                train::calibrated(device, &config, splits.of(data, &config)?, checkpoint::load(&file)?)?;
            checkpoint::save(&model, &folder.join(MODEL_FILE))?;
            std::fs::remove_file(&file).map_err(|cause| Error::writing(&file, cause))?;
        }
        let model = checkpoint::load(folder.path())?;
        let mode = device.scoring_mode(config.engine)?;
        test = data.test.as_ref().map(|test| Evaluation::of(device, mode, &model, test)).transpose()?;
    }
    results::findings(&journal, folder, device, test.as_ref())
}
