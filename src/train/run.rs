//! A run with a folder: started or resumed, checkpointed, and scored at the end.

use std::path::Path;
use std::time::Instant;

use super::live::Publisher;
use super::resume::stored_progress;
use super::{Task, Watcher, calibrated, checked_mode, fit, sound_state};
use crate::checkpoint::results::{DETAILS_FILE, Details, METRICS_FILE, SUMMARY_FILE, Summary};
use crate::checkpoint::settings::{fixed_settings, write_config};
use crate::checkpoint::state::{self, Progress};
use crate::checkpoint::{self, CONFIG_FILE, History, MODEL_FILE, STATE_FILE};
use crate::config::Config;
use crate::data::Data;
use crate::device::{Device, Mode};
use crate::engine::{self, Plan, Sets, Start, State};
use crate::files::{self, Folder};
use crate::scoring::{Evaluation, is_for_the_cpu};
use crate::{Error, Result, error};

pub struct Run {
    pub plan: Plan,
    pub sets: Sets,
    pub mode: Mode,
    pub history: History,
    pub folder: Folder,
    /// Whether it was begun with another test set.
    pub has_new_test_set: bool,
    state: Option<State>,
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
    pub fn new(config: &Config, task: &Task, device: &Device, place: Place) -> Result<Self> {
        let (data, (plan, sets)) = (&task.data, task.plan(config)?);
        let mode = checked_mode(device, &plan)?;
        let fingerprint = task.fingerprint();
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

    /// Takes over from training that was done in memory.
    pub fn standing_at(self, state: State, history: History) -> Self {
        Self { state: Some(state), history, ..self }
    }

    /// Trains to the end and writes the results. `started` is when the setting up began. `meanwhile`
    /// gets the whole history, on a thread of its own, while the model is scored.
    pub fn finish(
        &mut self,
        data: &Data,
        device: &Device,
        started: Instant,
        watcher: &mut dyn Watcher,
        meanwhile: impl FnOnce(&History) + Send,
    ) -> Result<Summary> {
        let Self { plan, sets, folder, history, .. } = self;
        let start = self.state.as_ref().map_or(Start::afresh(plan), |state| Start::From(plan, state));
        let mut engine = engine::start(device, self.mode, sets, start)?;
        let (setup_seconds, strategy) = (started.elapsed().as_secs_f64(), engine.strategy());
        let save_state = |state: &State, history: &History| {
            let progress = Progress {
                data_fingerprint: self.fingerprint,
                settings: fixed_settings(&plan.config),
                history: history.clone(),
            };
            state::save(&folder.join(STATE_FILE), state, plan.config.optimizer, &progress)?;
            history.write_csv(&folder.join(METRICS_FILE))
        };
        // The state comes first, since a model without one cannot be resumed.
        let save = |state: &State, history: &History| {
            save_state(state, history).and_then(|()| {
                checkpoint::save(&plan.model(state.result()).trained_on(data), &folder.join(MODEL_FILE))
            })
        };
        let mut publisher = Publisher::new(watcher, folder);
        let finished = fit(engine.as_mut(), plan, history, &mut publisher, &mut |engine, history| {
            save(&sound_state(engine, plan)?, history)
        })?;
        if !finished {
            save(&sound_state(engine.as_ref(), plan)?, history)?;
            return Err(Error::new(format!(
                "interrupted at step {} of {}; the run is saved",
                history.step,
                plan.total_steps()
            ))
            .of_kind(error::Kind::Interrupted));
        }

        let scored = data.test.as_ref().or(sets.validation.as_ref());
        let (result, history) = (plan.model(engine.result(0)?).trained_on(data), &*history);
        let score = || -> Result<_> {
            let model = calibrated(device, &plan.config, sets, result)?;
            let evaluation = scored.map(|set| Evaluation::after_training(device, self.mode, &model, set));
            Ok((evaluation.transpose()?, model))
        };
        let keep = move || {
            let state = engine.state(0)?;
            drop(engine);
            save_state(&state, history)
        };
        let (evaluation, model) = std::thread::scope(|scope| {
            scope.spawn(|| meanwhile(history));
            // A GPU that is to score may need the engine's memory for it.
            if !scored.into_iter().chain(&sets.validation).all(|set| is_for_the_cpu(&plan.network, set)) {
                return keep().and_then(|()| score());
            }
            let scorer = scope.spawn(score);
            keep().and(scorer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        checkpoint::save(&model, &folder.join(MODEL_FILE))?;
        let test = evaluation.as_ref().filter(|_| data.test.is_some());
        let summary = Summary {
            backend: device.backend,
            device: device.name.clone(),
            engine: self.mode.engine,
            precision: self.mode.precision,
            operands: format!("{:?}", self.mode.element).to_lowercase(),
            strategy,
            parameters: plan.network.parameter_count(),
            train_samples: plan.samples,
            epochs: history.epochs.len(),
            stopped_early: history.step < plan.total_steps(),
            steps: history.step,
            setup_seconds,
            train_seconds: history.seconds,
            train_loss: history.epochs.last().map_or(0.0, |epoch| epoch.train.loss()),
            best_epoch: history.kept_epoch().unwrap_or(history.epochs.len()),
            validation_accuracy: history.best().map(|(_, tally)| tally.accuracy()),
            test_accuracy: test.map(|test| test.accuracy),
            test_loss: test.map(|test| test.loss),
            test_calibration_error: test.and_then(|test| test.calibration_error),
            temperature: model.temperature,
        };
        let details = Details { history: history.clone(), data: Some(data.origin.clone()), evaluation };
        files::write_json(&folder.join(DETAILS_FILE), &details)?;
        files::write_json(&folder.join(SUMMARY_FILE), &summary)?;
        Ok(summary)
    }
}
