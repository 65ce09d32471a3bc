//! The training loop, which is the same for every engine.

pub mod resume;
pub mod run;
mod task;

use std::time::{Duration, Instant};

pub use task::{Task, split};

use crate::checkpoint::History;
use crate::device::{Device, Mode};
use crate::engine::{self, Engine, Plan, Resident, Sets, State};
use crate::error::Kind;
use crate::network::Model;
use crate::{Config, Error, Result, scoring};

/// The loop looks up from its work about this often, to report progress and to heed Ctrl-C.
const BURST: Duration = Duration::from_millis(100);

/// Follows a run, and may stop it.
pub trait Watcher {
    fn advanced(&mut self, _plan: &Plan, _history: &History) {}

    fn wants_to_stop(&self) -> bool {
        false
    }
}

/// Nobody is watching.
impl Watcher for () {}

/// Trains from where `history` stands to the end, or until the watcher stops it; says whether it
/// reached the end. `save` is called whenever a checkpoint is due.
pub fn fit(
    engine: &mut dyn Engine,
    plan: &Plan,
    history: &mut History,
    watcher: &mut dyn Watcher,
    save: &mut dyn FnMut(&dyn Engine, &History) -> Result<()>,
) -> Result<bool> {
    let (start, earlier_seconds, per_epoch) = (Instant::now(), history.seconds, plan.steps_per_epoch());
    let (mut saved, mut strides) = (start, 1);
    while !history.is_complete(plan) {
        if watcher.wants_to_stop() {
            return Ok(false);
        }
        let (first, began) = (history.step, Instant::now());
        let end = (first + strides * engine.stride()).min((plan.epoch_of(first) + 1) * per_epoch);
        for tally in engine.advance(first..end)? {
            if !tally.loss_sum.is_finite() {
                return Err(diverged(plan, history.step + 1));
            }
            if tally.samples != plan.positions(history.step).len() {
                return Err(skipped(history.step + 1));
            }
            history.add_step(plan, tally);
        }
        let each = began.elapsed().as_secs_f64() / (end - first) as f64;
        strides = ((BURST.as_secs_f64() / each) as usize / engine.stride()).clamp(1, per_epoch);

        if end.is_multiple_of(per_epoch) {
            let validation = engine.validate()?;
            if validation.is_some_and(|tally| !tally.loss_sum.is_finite()) {
                return Err(diverged(plan, end));
            }
            history.end_epoch(plan, validation);
            if history.best().is_some_and(|(best, _)| best + 1 == history.epochs.len()) {
                engine.keep_best()?;
            }
        }
        history.seconds = earlier_seconds + start.elapsed().as_secs_f64();
        watcher.advanced(plan, history);
        if !history.is_complete(plan) && saved.elapsed().as_secs_f64() >= plan.config.checkpoint_every {
            save(engine, history)?;
            saved = Instant::now();
        }
    }
    Ok(true)
}

/// The engine's state, unless the last step has spoiled it.
pub fn sound_state(engine: &dyn Engine, plan: &Plan) -> Result<State> {
    let state = engine.state()?;
    if state.moments.iter().chain([&state.weights]).all(|weights| weights.is_finite()) {
        Ok(state)
    } else {
        Err(diverged(plan, state.step))
    }
}

fn diverged(plan: &Plan, step: usize) -> Error {
    Error::new(format!(
        "training diverged: the loss or the weights are not finite at step {step}, in epoch {}",
        plan.epoch_of(step.max(1) - 1) + 1
    ))
    .fix(format!("Lower --lr, which is {:?}.", plan.config.lr))
    .of_kind(Kind::Diverged)
}

/// The kernels count the samples that they score, so a wrong count means that some never ran.
fn skipped(step: usize) -> Error {
    Error::new(format!("the device reported no error, but did not compute step {step}"))
        .fix("Update its driver, or choose another --backend.")
}

/// Trains without touching the disk, until the end or until the watcher stops it. Gives the best weights.
pub fn in_memory(
    resident: &mut Resident,
    plan: &Plan,
    sets: &Sets,
    watcher: &mut dyn Watcher,
) -> Result<(Model, History)> {
    let (mode, mut history) = (resident.device().mode_of(&plan.config)?, History::default());
    let engine = resident.start(mode, plan, sets, &plan.initial_state())?;
    fit(engine, plan, &mut history, watcher, &mut |_, _| Ok(()))?;
    Ok((plan.model(sound_state(engine, plan)?.result()), history))
}

/// The mode of a plan on a device, if the device has room for it.
pub fn checked_mode(device: &Device, plan: &Plan) -> Result<Mode> {
    let mode = device.mode_of(&plan.config)?;
    engine::check_fit(device, mode, plan).map(|()| mode)
}

/// A trained model, calibrated if the settings want that and there is a validation set.
pub fn calibrated(device: &Device, config: &Config, sets: &Sets, model: Model) -> Result<Model> {
    match sets.validation.as_ref().filter(|_| !config.no_calibrate) {
        Some(validation) => scoring::calibrated(device, device.mode_of(config)?, model, validation),
        None => Ok(model),
    }
}
