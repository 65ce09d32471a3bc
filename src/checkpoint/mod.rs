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
pub use model::{described, from_file, load, metadata, save};
pub use tensors::{TensorFile, floats};

use crate::config::{Config, ConvLayer, Norm};
use crate::files::{Folder, parent_of};
use crate::network::Network;
use crate::{Error, Result};

/// The newest version. Every earlier one must stay readable.
pub const FORMAT_VERSION: u32 = 3;

/// The oldest version that can hold such a network, so that older programs open all that they can.
pub fn format_version(conv: &[ConvLayer], norm: Norm) -> u32 {
    let is_plain = conv.iter().all(|layer| matches!(layer, ConvLayer::Filters(_) | ConvLayer::Pool));
    match (is_plain && norm == Norm::None, conv.is_empty()) {
        (true, true) => 1,
        (true, false) => 2,
        (false, _) => 3,
    }
}

/// Formats 1 and 2 also imply an activation and a bias for each layer.
pub fn format_version_of(network: &Network) -> u32 {
    let (conv, activation) = (network.conv(), network.activation().unwrap_or_default());
    let plain = Config {
        conv,
        kernel: network.kernel().unwrap_or(1),
        hidden: network.hidden(),
        activation,
        ..Config::default()
    };
    let is_plain =
        Network::new(&plain, network.image_size(), network.classes()).is_ok_and(|plain| plain == *network);
    if is_plain { format_version(&plain.conv, Norm::None) } else { 3 }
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
