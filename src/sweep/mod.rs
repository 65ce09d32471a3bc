//! `sweep`: a grid of settings times several seeds, in one process.

mod charts;
mod grid;
pub mod groups;
mod journal;
mod ranking;
mod results;
mod seeds;

use std::path::{Path, PathBuf};
use std::time::Instant;

pub use grid::{Setting, repeated_settings, settings};
pub use journal::Journal;

use crate::checkpoint::settings::write_config;
use crate::checkpoint::{self, CONFIG_FILE, History, MODEL_FILE};
use crate::device::Device;
use crate::document::{Findings, Notify};
use crate::engine::{Plan, Resident, Start, Tally};
use crate::error::Kind;
use crate::files::Folder;
use crate::scoring::Evaluation;
use crate::text::time_left;
use crate::train::{self, Ending, Task, Watcher};
use crate::{Error, Result};
use groups::Group;
use journal::{Score, Trial};
use ranking::Standing;

fn trial_file(folder: &Folder, trial: usize) -> PathBuf {
    folder.join(&format!("trial-{trial}.safetensors"))
}

fn remove(file: &Path) -> Result<()> {
    if file.exists() {
        std::fs::remove_file(file).map_err(|cause| Error::writing(file, cause))
    } else {
        Ok(())
    }
}

pub struct Sweep<'a> {
    journal: Journal,
    device: &'a Device,
    task: &'a Task,
    groups: Vec<Group>,
    resident: Resident,
    /// The trial that the folder's model is of, if the sweep had finished before it got more seeds.
    former_winner: Option<usize>,
}

impl<'a> Sweep<'a> {
    /// Refuses, before the first trial, what would fail in a later one. `seeds` is no less than the journal's.
    pub fn new(mut journal: Journal, seeds: usize, device: &'a Device, task: &'a Task) -> Result<Self> {
        let is_extended = journal.trials.len() == journal.total() && seeds > journal.seeds;
        let former_winner =
            Standing::of(&journal).contenders(&journal).first().copied().filter(|_| is_extended);
        journal.seeds = seeds;
        let groups = groups::groups(&journal, device, task)?;
        Ok(Self { journal, device, task, groups, resident: Resident::new(device), former_winner })
    }

    /// Runs the trials that the journal lacks, then scores the winner alone on the test set.
    pub fn run(mut self, folder: &Folder, watcher: &mut dyn Watcher, notify: Notify) -> Result<Findings> {
        let model_file = folder.join(MODEL_FILE);
        if model_file.exists() {
            checkpoint::load(folder.path())?;
        }
        if let Some(winner) = self.former_winner.filter(|_| model_file.exists()) {
            std::fs::rename(&model_file, trial_file(folder, winner))
                .map_err(|cause| Error::writing(&model_file, cause))?;
        }
        let fingerprint = self.task.fingerprint();
        self.journal.write(folder, fingerprint)?;
        let (mut standing, first, started) =
            (Standing::of(&self.journal), self.journal.trials.len(), Instant::now());
        for group in std::mem::take(&mut self.groups) {
            let (done, total) = (self.journal.trials.len(), self.journal.total());
            notify(&(self.name(&group) + &time_left(started.elapsed(), done - first, total - done)));
            if !self.train(&group, &mut standing, folder, watcher)? {
                self.journal.write(folder, fingerprint)?;
                return Err(self.interrupted());
            }
        }
        self.journal.write(folder, fingerprint)?;
        let winner = standing.contenders(&self.journal).first().copied();
        let test = winner.map(|winner| self.finish(winner, folder, watcher, notify)).transpose()?.flatten();
        let journal = self.journal.sorted();
        // A spreadsheet on Windows locks the file while it is open, and `sweep.json` holds the same.
        results::write_trials(&journal, folder).err().iter().for_each(|problem| watcher.warn(problem));
        let mut findings = if journal.selects() {
            results::findings(&journal, self.device, &self.task.data, test.as_ref())?
        } else {
            seeds::findings(&journal, self.device, &self.task.data)?
        };
        findings.document.blocks.splice(1..1, results::warnings(&journal, self.task)?);
        Ok(findings)
    }

    fn interrupted(&self) -> Error {
        let (done, total) = (self.journal.trials.len(), self.journal.total());
        Error::new(format!("interrupted with {done} of {total} trials finished and saved"))
            .of_kind(Kind::Interrupted)
    }

    fn name(&self, Group { plan, places }: &Group) -> String {
        let (journal, first) = (&self.journal, self.journal.trials.len() + 1);
        match places[..] {
            [place] => {
                let (setting, seed) =
                    (journal.settings[place / journal.seeds].name(), journal.config(place).seed);
                format!("trial {first} of {}: {setting}, seed {seed}", journal.total())
            }
            _ => format!(
                "trials {first} to {} of {}, at once: {}",
                first + places.len() - 1,
                journal.total(),
                plan.network
            ),
        }
    }

    /// Trains a group and records it, unless the watcher stops it.
    fn train(
        &mut self,
        group: &Group,
        standing: &mut Standing,
        folder: &Folder,
        watcher: &mut dyn Watcher,
    ) -> Result<bool> {
        let (journal, config) = (&mut self.journal, &group.plan.config);
        let plans: Vec<Plan> =
            group.places.iter().map(|&place| group.plan.with_config(journal.config(place))).collect();
        let (mode, sets) = (self.device.mode_of(config)?, &journal.sets(self.task, config)?);
        let engine = self.resident.start(mode, sets, Start::Afresh(&plans))?;
        let mut histories = vec![History::default(); plans.len()];
        let endings = train::fit_group(engine, &plans, &mut histories, watcher, &mut |_, _| Ok(()))?;
        if endings.contains(&Ending::Stopped) {
            return Ok(false);
        }
        let (first, earlier) = (journal.trials.len(), standing.contenders(journal));
        for (model, history) in histories.iter().enumerate() {
            let score = || -> Result<Score> {
                let (epoch, best) = history.best().unwrap_or((history.epochs.len() - 1, Tally::default()));
                let test = self.task.data.test.as_ref().filter(|_| !journal.selects()).map(|test| {
                    Evaluation::after_training(
                        self.device,
                        mode,
                        &plans[model].model(engine.result(model)?),
                        test,
                    )
                });
                Ok(Score {
                    best,
                    by_epoch: history.epochs.iter().filter_map(|epoch| epoch.validation).collect(),
                    seconds: history.seconds,
                    train: Some(history.epochs[epoch].train),
                    test_accuracy: test.transpose()?.map(|test| test.accuracy),
                })
            };
            let score = (endings[model] == Ending::Complete).then(score).transpose()?;
            journal.trials.push(Trial {
                setting: group.places[model] / journal.seeds,
                seed: plans[model].config.seed,
                score,
            });
        }
        standing.add_from(first, journal);

        // Weights reach the disk before the journal names them, and leave it after it has stopped.
        let contenders = standing.contenders(journal);
        for &trial in contenders.iter().filter(|&&trial| trial >= first) {
            let model = plans[trial - first].model(engine.result(trial - first)?);
            checkpoint::save(&model.trained_on(&self.task.data), &trial_file(folder, trial))?;
        }
        journal.log_from(first, folder)?;
        let mut beaten = earlier.into_iter().filter(|trial| !contenders.contains(trial));
        beaten.try_for_each(|trial| remove(&trial_file(folder, trial))).map(|()| true)
    }

    /// Makes the winner the folder's model, and scores it if there is a test set.
    fn finish(
        &mut self,
        winner: usize,
        folder: &Folder,
        watcher: &mut dyn Watcher,
        notify: Notify,
    ) -> Result<Option<Evaluation>> {
        let (Trial { setting, seed, .. }, file) = (&self.journal.trials[winner], trial_file(folder, winner));
        let config = crate::Config { seed: *seed, ..self.journal.settings[*setting].config.clone() };
        let (device, sets) = (self.device, self.journal.sets(self.task, &config)?);
        write_config(&config, &folder.join(CONFIG_FILE))?;
        let model = if !file.exists() && folder.join(MODEL_FILE).exists() {
            checkpoint::load(folder.path())?
        } else {
            let trained = if file.exists() {
                checkpoint::load(&file)?.at_temperature(None)
            } else {
                notify("the winner's weights were discarded while another trial led, so it is trained again");
                let plan = Plan::new(&config, &sets.train)?;
                let (model, history) = train::in_memory(&mut self.resident, &plan, &sets, watcher)?;
                history
                    .is_complete(&plan)
                    .then(|| model.trained_on(&self.task.data))
                    .ok_or_else(|| self.interrupted())?
            };
            self.resident = Resident::new(device);
            let model = train::calibrated(device, &config, &sets, trained)?;
            checkpoint::save(&model, &folder.join(MODEL_FILE))?;
            remove(&file).map(|()| model)?
        };
        self.task.fingerprint().with_model(&model).write(folder.path())?;
        let mode = device.mode_of(&config)?;
        self.task
            .data
            .test
            .as_ref()
            .map(|test| Evaluation::after_training(device, mode, &model, test))
            .transpose()
    }
}
