//! Checkpoints: our own versioned formats on safetensors. `docs/checkpoints.md` describes them.

mod fingerprint;
mod history;
pub mod live;
pub mod migration;
mod model;
pub mod original;
pub mod results;
pub mod settings;
pub mod state;
mod tensors;

use std::path::{Path, PathBuf};

pub use fingerprint::{Change, Fingerprint};
pub use history::History;
pub use model::{from_file, load, metadata, save};
pub use tensors::{TensorFile, floats};

use crate::files::{Folder, parent_of};
use crate::{Error, Result};

/// The newest version. Every earlier one must stay readable.
pub const FORMAT_VERSION: u32 = 2;

/// The oldest version that can hold a network, so that older programs open all that they can.
pub fn format_version(has_convolutions: bool) -> u32 {
    if has_convolutions { 2 } else { 1 }
}

pub const MODEL_FILE: &str = "model.safetensors";
pub const STATE_FILE: &str = "state.safetensors";
pub const CONFIG_FILE: &str = "config.toml";
/// What makes a folder a sweep. Its model and settings are its winner's.
pub const JOURNAL_FILE: &str = "sweep.json";

/// The model file that a path stands for: itself, or the one in a run's folder.
pub fn model_file(path: &Path) -> Result<PathBuf> {
    match path.join(MODEL_FILE) {
        _ if !path.is_dir() => Ok(path.into()),
        file if file.exists() => Ok(file),
        _ => Err(Error::file(path, format!("holds no {MODEL_FILE}"))
            .fix("Give the folder of a run that has saved a checkpoint, or the file itself.")),
    }
}

/// The folder of the run that a path may stand for: itself, or the one that holds it.
pub fn folder_of(checkpoint: &Path) -> &Path {
    if checkpoint.is_dir() { checkpoint } else { parent_of(checkpoint) }
}

/// The run in the default folder that saved a model last.
pub fn newest_run() -> Result<PathBuf> {
    let runs =
        std::fs::read_dir(Folder::DEFAULT_PARENT).into_iter().flatten().flatten().map(|entry| entry.path());
    let saved = runs.filter_map(|run| Some((run.join(MODEL_FILE).metadata().ok()?.modified().ok()?, run)));
    saved.max().map(|(_, run)| run).ok_or_else(|| {
        Error::new(format!("there is no run in {}", Folder::DEFAULT_PARENT))
            .fix("Run `train` first, or name a checkpoint.")
    })
}
