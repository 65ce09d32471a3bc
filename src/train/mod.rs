//! Training, which is the same for every engine.

mod fit;
mod live;
mod replay;
pub mod resume;
pub mod run;
mod task;

pub use fit::{Ending, Watcher, fit, fit_group, sound_state};
pub use task::{Beginning, Task, split};

use crate::checkpoint::History;
use crate::device::{Device, Mode};
use crate::engine::{self, Plan, Resident, Sets, Start};
use crate::network::Model;
use crate::text::counted;
use crate::{Config, Result, scoring};

/// Trains without touching the disk, until the end or until the watcher stops it. Gives the best weights.
pub fn in_memory(
    resident: &mut Resident,
    plan: &Plan,
    sets: &Sets,
    watcher: &mut dyn Watcher,
) -> Result<(Model, History)> {
    let (mode, mut history) = (resident.device().mode_of(&plan.config)?, History::default());
    let engine = resident.start(mode, sets, Start::afresh(plan))?;
    let is_complete = fit(engine, plan, &mut history, watcher, &mut |_, _| Ok(()))?;
    let weights = if is_complete { engine.result(0)? } else { sound_state(engine, plan)?.result() };
    Ok((plan.model(weights), history))
}

/// Advice for a run that keeps the default length, and has so few samples that it learns little.
pub fn few_steps(config: &Config, samples: usize) -> Option<String> {
    const FEW: usize = 50;
    let usual = Config::default();
    let steps = usual.epochs * samples.div_ceil(usual.batch_size.saturating_mul(config.accumulate));
    (steps < FEW && (config.epochs, config.batch_size) == (usual.epochs, usual.batch_size)).then(|| {
        format!("so few samples get only {}; try --batch-size 32 --epochs 50", counted(steps, "step"))
    })
}

/// The mode of a plan on a device, if the device has room for it.
pub fn checked_mode(device: &Device, plan: &Plan) -> Result<Mode> {
    let mode = device.mode_of(&plan.config)?;
    engine::check_fit(device, mode, plan).map(|()| mode)
}

/// A trained model, calibrated if the settings want that and there are samples for it.
pub fn calibrated(device: &Device, config: &Config, sets: &Sets, model: Model) -> Result<Model> {
    match sets.calibration.as_ref().filter(|_| !config.no_calibrate) {
        Some(held_out) => scoring::calibrated(device, device.mode_of(config)?, model, held_out),
        None => Ok(model),
    }
}
