//! Picks up the run in a folder, after checking that it is the same run.

use std::path::Path;

use super::{Beginning, Task};
use crate::checkpoint::settings::{check_same, write_config};
use crate::checkpoint::state::{self, Progress};
use crate::checkpoint::{self, CONFIG_FILE, Change, Fingerprint, History, MODEL_FILE, STATE_FILE};
use crate::config::Config;
use crate::data::Data;
use crate::engine::{Plan, State};
use crate::files::Folder;
use crate::{Error, Result};

/// Where the run in a folder stands; with no state if it has saved nothing.
pub(super) fn stored_progress(folder: &Path, plan: &Plan, data: &Data) -> Result<(Option<State>, History)> {
    let (file, has_model) = (folder.join(STATE_FILE), folder.join(MODEL_FILE).exists());
    match (file.exists(), has_model) {
        (false, false) => return Ok((None, History::default())),
        (false, true) => {
            return Err(Error::file(folder, format!("has a model, but no {STATE_FILE} to resume from")).fix(
                "The model is kept. `train --config` with its config.toml repeats the run in a new folder.",
            ));
        }
        (true, _) => {}
    }
    let (state, Progress { settings, history, .. }) = state::load(&file, plan.config.optimizer)?;
    check_same(folder, &settings, &plan.config)?;
    let consistent = state.step == history.step
        && state.step <= plan.total_steps()
        && history.epochs.len() == plan.epoch_of(state.step);
    if !state
        .moments
        .iter()
        .chain(&state.best)
        .chain([&state.weights])
        .all(|tensors| tensors.fits(&plan.network))
        || !consistent
    {
        return Err(
            Error::file(&file, "does not belong to these settings and classes").fix("Start a new run.")
        );
    }
    // The state does not name the classes, and not every run has a fingerprint that does.
    let model = checkpoint::load(folder);
    if model.is_ok_and(|model| model.classes != data.train.classes) {
        return Err(Change::Classes.error(folder).fix("Give them the names that they had."));
    }
    Ok((Some(state), history))
}

/// Stores the new place of a finished run's data, which must be the same data.
pub fn relocate(folder: &Path, config: &Config) -> Result<()> {
    let fix = "A finished run keeps its data. `eval --data` scores it on another set.";
    if Fingerprint::read(folder)?.is_none() {
        return Err(
            Error::usage(format!("{} has no record to check other data against", folder.display())).fix(fix)
        );
    }
    match Fingerprint::of(&Task::load(config, Beginning::Resumed(folder))?.data).change_from(folder)? {
        Some(change) => Err(change.error(folder).fix(fix)),
        None => write_config(config, &Folder::open(folder)?.join(CONFIG_FILE)),
    }
}
