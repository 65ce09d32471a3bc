//! A run with a folder: started or resumed, checkpointed, and scored at the end.

use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{History, Watcher, fit, sound_state};
use crate::checkpoint::settings::{check_same, fixed_settings, write_config};
use crate::checkpoint::{self, CONFIG_FILE, JOURNAL_FILE, MODEL_FILE, STATE_FILE};
use crate::config::{Backend, Config, Engine as Kind};
use crate::data::Data;
use crate::device::{Device, Mode};
use crate::engine::{self, Plan, Sets, State, Strategy};
use crate::eval::Evaluation;
use crate::files::{self, Folder};
use crate::model::parameter_count;
use crate::{Error, Result, error};

pub const SUMMARY_FILE: &str = "summary.json";
pub const DETAILS_FILE: &str = "details.json";
pub const METRICS_FILE: &str = "metrics.csv";

/// `summary.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub backend: Backend,
    pub device: String,
    pub engine: Kind,
    pub precision: String,
    /// The type that the products read: `f32`, `bf16` or `f16`.
    pub operands: String,
    #[serde(flatten)]
    pub strategy: Strategy,
    pub parameters: usize,
    pub train_samples: usize,
    pub epochs: usize,
    pub steps: usize,
    pub setup_seconds: f64,
    pub train_seconds: f64,
    /// Of the last epoch.
    pub train_loss: f64,
    /// The epoch whose weights are the result, counted from 1.
    pub best_epoch: usize,
    pub validation_accuracy: Option<f64>,
    pub test_accuracy: Option<f64>,
    pub test_loss: Option<f64>,
}

/// `details.json`: what a report shows beyond the summary, so that it can be drawn without the data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Details {
    pub history: History,
    /// On the test set, or else on the validation set.
    pub evaluation: Option<Evaluation>,
}

/// What is stored with the state.
#[derive(Serialize, Deserialize)]
struct Progress {
    data_fingerprint: u32,
    /// The settings that may not change, in case `config.toml` is edited.
    settings: Vec<(String, String)>,
    history: History,
}

/// A sweep's folder looks like a run that has not begun, and resuming it would replace the winner.
pub fn check_not_a_sweep(folder: &Path) -> Result<()> {
    if folder.join(JOURNAL_FILE).exists() {
        return Err(Error::file(folder, "is a sweep, not a run")
            .fix("`sweep --resume` finishes it, or draws its page again."));
    }
    Ok(())
}

/// Whether a folder holds the checkpoint of a run that was stopped, or is still going.
pub fn is_unfinished(folder: &Path) -> bool {
    folder.join(STATE_FILE).exists() && !folder.join(SUMMARY_FILE).exists()
}

pub struct Run {
    pub plan: Plan,
    pub sets: Sets,
    pub mode: Mode,
    pub history: History,
    pub folder: Folder,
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
        let fingerprint = data.train.fingerprint();
        let folder = match place {
            Place::Resume(path) => Folder::open(path)?,
            Place::New(path) => {
                let folder = Folder::create(path, "train")?;
                write_config(config, &folder.join(CONFIG_FILE))?;
                folder
            }
        };
        let file = folder.join(STATE_FILE);
        if !file.exists() {
            return Ok(Self {
                state: plan.initial_state(),
                history: History::default(),
                plan,
                sets,
                mode,
                folder,
                fingerprint,
            });
        }
        let (state, progress): (State, Progress) = checkpoint::state::load(&file)?;
        check_same(folder.path(), &progress.settings, config)?;
        if progress.data_fingerprint != fingerprint {
            return Err(Error::usage(format!(
                "--data is not the data that the run in {} was trained on",
                folder.path().display()
            ))
            .fix("Give the same samples, in the same order."));
        }
        let history = progress.history;
        let consistent = state.step == history.step
            && state.step <= plan.total_steps()
            && history.epochs.len() == plan.epoch_of(state.step);
        if state.weights.widths() != plan.widths || !consistent {
            return Err(
                Error::file(&file, "does not belong to these settings and classes").fix("Start a new run.")
            );
        }
        Ok(Self { state, history, plan, sets, mode, folder, fingerprint })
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
        let result_of = |state: &State| plan.model(state.result());
        let save = |state: &State, history: &History| {
            let progress = Progress {
                data_fingerprint: self.fingerprint,
                settings: fixed_settings(&plan.config),
                history: history.clone(),
            };
            let save_results = || {
                checkpoint::save(&result_of(state), &folder.join(MODEL_FILE))
                    .and_then(|()| history.write_csv(&folder.join(METRICS_FILE)))
            };
            let (results, state) = rayon::join(save_results, || {
                checkpoint::state::save(&folder.join(STATE_FILE), state, &progress)
            });
            results.and(state)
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
