//! A run with a folder: started or resumed, checkpointed, and scored at the end.

use std::cell::Cell;
use std::path::Path;
use std::time::Instant;

use super::live::Publisher;
use super::resume::stored_progress;
use super::{Task, Watcher, calibrated, checked_mode, fit, sound_state};
use crate::checkpoint::original::{Lineage, Original};
use crate::checkpoint::results::{DETAILS_FILE, Details, METRICS_FILE, OriginalTest, SUMMARY_FILE, Summary};
use crate::checkpoint::settings::{fixed_settings, write_config};
use crate::checkpoint::state::{self, Progress};
use crate::checkpoint::{self, CONFIG_FILE, History, MODEL_FILE, STATE_FILE};
use crate::config::Config;
use crate::data::hold_out;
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
    /// What the model knew before, if this run fine-tunes it.
    lineage: Option<Lineage>,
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
        let lineage = task
            .original()
            .map(|original| lineage(task, original, config, device, folder.path()))
            .transpose()?;
        lineage.iter().try_for_each(|lineage| lineage.write(folder.path()))?;
        fingerprint.write(folder.path())?;
        write_config(config, &folder.join(CONFIG_FILE))?;
        Ok(Self { state, history, plan, sets, mode, folder, has_new_test_set, lineage })
    }

    /// Takes over from training that was done in memory.
    pub fn standing_at(self, state: State, history: History) -> Self {
        Self { state: Some(state), history, ..self }
    }

    /// Trains to the end and writes the results. `started` is when the setting up began. `meanwhile`
    /// gets the whole history, on a thread of its own, while the model is scored.
    pub fn finish(
        &mut self,
        task: &Task,
        device: &Device,
        started: Instant,
        watcher: &mut dyn Watcher,
        meanwhile: impl FnOnce(&History) + Send,
    ) -> Result<Summary> {
        let Self { plan, sets, folder, history, .. } = self;
        let data = &task.data;
        let start = self.state.as_ref().map_or(Start::afresh(plan), |state| Start::From(plan, state));
        let mut engine = engine::start(device, self.mode, sets, start)?;
        let (setup_seconds, strategy) = (started.elapsed().as_secs_f64(), engine.strategy());
        // A spreadsheet on Windows locks `metrics.csv` while it is open, and nothing depends on that file.
        let metrics_problem = Cell::new(None);
        let save_state = |state: &State, history: &History| {
            let progress = Progress { settings: fixed_settings(&plan.config), history: history.clone() };
            metrics_problem.set(history.write_csv(&folder.join(METRICS_FILE)).err());
            state::save(&folder.join(STATE_FILE), state, plan, &progress)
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
        drop(publisher);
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
            if !scored.into_iter().chain(&sets.calibration).all(|set| is_for_the_cpu(&plan.network, set)) {
                return keep().and_then(|()| score());
            }
            let scorer = scope.spawn(score);
            keep().and(scorer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        checkpoint::save(&model, &folder.join(MODEL_FILE))?;
        task.fingerprint().with_model(&model).write(folder.path())?;
        metrics_problem.take().iter().for_each(|problem| watcher.warn(problem));
        let before = self.lineage.as_ref().and_then(|lineage| lineage.accuracy_before);
        let original_test =
            task.original().and_then(Original::unseen).zip(before).map(|(unseen, accuracy_before)| {
                Evaluation::after_training(device, self.mode, &model, &unseen.samples).map(|after| {
                    OriginalTest {
                        data: unseen.name,
                        samples: after.samples,
                        left_out: unseen.left_out,
                        accuracy_before,
                        accuracy_after: after.accuracy,
                    }
                })
            });
        let replayed_samples = task.replayed(&plan.config)?.len();
        let test = evaluation.as_ref().filter(|_| data.test.is_some());
        let summary = Summary {
            backend: device.backend,
            device: device.name.clone(),
            engine: self.mode.engine,
            precision: self.mode.precision,
            operands: format!("{:?}", self.mode.element).to_lowercase(),
            strategy,
            parameters: plan.network.parameter_count(),
            train_samples: match replayed_samples {
                0 => plan.samples,
                _ => replayed_samples + hold_out(&data.train, &plan.config)?.0.len(),
            },
            replayed_samples,
            validation_samples: sets.validation.as_ref().map(|set| set.len()),
            test_samples: test.map(|test| test.samples),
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
            original_test: original_test.transpose()?,
        };
        let details = Details { history: history.clone(), data: Some(data.origin.clone()), evaluation };
        files::write_json(&folder.join(DETAILS_FILE), &details)?;
        files::write_json(&folder.join(SUMMARY_FILE), &summary)?;
        Ok(summary)
    }
}

/// The record of what a model knew. A new run scores the model now, and a resumed one must replay the same samples.
fn lineage(
    task: &Task,
    original: &Original,
    config: &Config,
    device: &Device,
    folder: &Path,
) -> Result<Lineage> {
    let mut lineage = original.lineage.clone();
    let replayed = task.replayed(config)?.fingerprint();
    if *lineage.replayed.get_or_insert(replayed) != replayed {
        return Err(Error::new(format!(
            "{} has changed since the run in {} began to replay it",
            original.name,
            folder.display()
        ))
        .fix("Restore it, or give its new path with --replay-data."));
    }
    if let (Some(model), Some(unseen), false) =
        (task.model(), original.unseen(), folder.join(MODEL_FILE).exists())
    {
        let before = Evaluation::after_training(device, device.mode_of(config)?, model, &unseen.samples)?;
        lineage.accuracy_before = Some(before.accuracy);
    }
    Ok(lineage)
}
