//! A run with a folder: started or resumed, checkpointed, and scored at the end.

use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Watcher, fit, sound_state};
use crate::checkpoint::results::{DETAILS_FILE, Details, METRICS_FILE, SUMMARY_FILE, Summary};
use crate::checkpoint::settings::{check_same, fixed_settings, write_config};
use crate::checkpoint::{
    self, Assumptions, CONFIG_FILE, Change, Fingerprint, History, MODEL_FILE, STATE_FILE,
};
use crate::config::Config;
use crate::data::Data;
use crate::device::{Device, Mode};
use crate::engine::{self, Plan, Sets, State};
use crate::files::{self, Folder};
use crate::network::parameter_count;
use crate::scoring::Evaluation;
use crate::{Error, Result, error};

/// What is stored with the state.
#[derive(Serialize, Deserialize)]
struct Progress {
    data_fingerprint: u32,
    /// The settings that may not change, in case `config.toml` is edited.
    settings: Vec<(String, String)>,
    history: History,
}

/// Where the run in a folder stands; at the start if it has saved nothing.
fn stored_progress(folder: &Path, plan: &Plan, data: &Data) -> Result<(State, History)> {
    let (file, has_model) = (folder.join(STATE_FILE), folder.join(MODEL_FILE).exists());
    match (file.exists(), has_model) {
        (false, false) => return Ok((plan.initial_state(), History::default())),
        (false, true) => {
            return Err(Error::file(folder, format!("has a model, but no {STATE_FILE} to go on from")).fix(
                "The model is kept. `train --config` with its config.toml repeats the run in a new folder.",
            ));
        }
        (true, _) => {}
    }
    let (state, Progress { settings, history, .. }) = checkpoint::state::load(&file)?;
    check_same(folder, &settings, &plan.config)?;
    let consistent = state.step == history.step
        && state.step <= plan.total_steps()
        && history.epochs.len() == plan.epoch_of(state.step);
    if state.weights.widths() != plan.widths || !consistent {
        return Err(
            Error::file(&file, "does not belong to these settings and classes").fix("Start a new run.")
        );
    }
    // The state does not name the classes, and not every run has a fingerprint that does.
    let model = checkpoint::load(folder, &Assumptions::default());
    if model.is_ok_and(|loaded| loaded.model.classes != data.train.classes) {
        return Err(Change::Classes.error(folder).fix("Give them the names that they had."));
    }
    Ok((state, history))
}

/// Stores the new place of a finished run's data, which must be the same data.
pub fn relocate(folder: &Path, config: &Config) -> Result<()> {
    let fix = "A finished run keeps its data. `eval --data` scores it on another set.";
    if Fingerprint::read(folder)?.is_none() {
        return Err(
            Error::usage(format!("{} has no record to check other data against", folder.display())).fix(fix)
        );
    }
    match Fingerprint::of(&Data::load(config)?).change_from(folder)? {
        Some(change) => Err(change.error(folder).fix(fix)),
        None => write_config(config, &Folder::open(folder)?.join(CONFIG_FILE)),
    }
}

pub struct Run {
    pub plan: Plan,
    pub sets: Sets,
    pub mode: Mode,
    pub history: History,
    pub folder: Folder,
    /// Whether it was begun with another test set.
    pub has_new_test_set: bool,
    state: State,
    fingerprint: u32,
}

/// Where a run's files go.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    New(Option<&'a Path>),
    Resume(&'a Path),
}

impl Run {
    /// Checks all that can be checked before it takes a folder.
    pub fn new(config: &Config, data: &Data, device: &Device, place: Place) -> Result<Self> {
        let (mode, sets) = (device.mode_of(config)?, super::split(data, config)?);
        let plan = Plan::new(config, &sets.train)?;
        engine::check_fit(device, mode, &plan)?;
        let fingerprint = Fingerprint::of(data);
        let folder = match place {
            Place::Resume(path) => Folder::open(path)?,
            Place::New(path) => Folder::create(path, "train")?,
        };
        let has_new_test_set = fingerprint.check_resumable(folder.path())?;
        let (state, history) = stored_progress(folder.path(), &plan, data)?;
        write_config(config, &folder.join(CONFIG_FILE))?;
        fingerprint.write(folder.path())?;
        Ok(Self {
            state,
            history,
            plan,
            sets,
            mode,
            folder,
            has_new_test_set,
            fingerprint: fingerprint.train,
        })
    }

    /// Trains to the end and writes the results. `started` is when the setting up began.
    pub fn finish(
        &mut self,
        data: &Data,
        device: &Device,
        started: Instant,
        watcher: &mut dyn Watcher,
    ) -> Result<Summary> {
        let Self { plan, sets, folder, history, .. } = self;
        let mut engine = engine::start(device, self.mode, plan, sets, &self.state)?;
        let (setup_seconds, strategy) = (started.elapsed().as_secs_f64(), engine.strategy());
        let result_of = |state: &State| plan.model(state.result()).trained_on(data);
        let save = |state: &State, history: &History| {
            let progress = Progress {
                data_fingerprint: self.fingerprint,
                settings: fixed_settings(&plan.config),
                history: history.clone(),
            };
            // The state comes first, since a model without one cannot be resumed.
            checkpoint::state::save(&folder.join(STATE_FILE), state, &progress)?;
            checkpoint::save(&result_of(state), &folder.join(MODEL_FILE))?;
            history.write_csv(&folder.join(METRICS_FILE))
        };
        let finished = fit(engine.as_mut(), plan, history, watcher, &mut |engine, history| {
            save(&sound_state(engine, plan)?, history)
        })?;
        let state = sound_state(engine.as_mut(), plan)?;
        drop(engine);
        if !finished {
            save(&state, history)?;
            return Err(Error::new(format!(
                "interrupted at step {} of {}; the run is saved",
                history.step,
                plan.total_steps()
            ))
            .of_kind(error::Kind::Interrupted));
        }

        let scored = data.test.as_ref().or(sets.validation.as_ref());
        let (mut saved, history) = (Ok(()), &*history);
        let evaluation = std::thread::scope(|scope| {
            scope.spawn(|| saved = save(&state, history));
            scored
                .map(|set| Evaluation::after_training(device, self.mode, &result_of(&state), set))
                .transpose()
        });
        let evaluation = saved.and(evaluation)?;
        let test = evaluation.as_ref().filter(|_| data.test.is_some());
        let summary = Summary {
            backend: device.backend,
            device: device.name.clone(),
            engine: self.mode.engine,
            precision: self.mode.precision.into(),
            operands: format!("{:?}", self.mode.element).to_lowercase(),
            strategy,
            parameters: parameter_count(&plan.widths),
            train_samples: plan.samples,
            epochs: plan.config.epochs,
            steps: history.step,
            setup_seconds,
            train_seconds: history.seconds,
            train_loss: history.epochs.last().map_or(0.0, |epoch| epoch.train.loss()),
            best_epoch: history.best().map_or(history.epochs.len(), |(index, _)| index + 1),
            validation_accuracy: history.best().map(|(_, tally)| tally.accuracy()),
            test_accuracy: test.map(|test| test.accuracy),
            test_loss: test.map(|test| test.loss),
        };
        files::write_json(&folder.join(DETAILS_FILE), &Details { history: history.clone(), evaluation })?;
        files::write_json(&folder.join(SUMMARY_FILE), &summary)?;
        Ok(summary)
    }
}
