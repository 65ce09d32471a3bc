//! `state.safetensors`: everything a run needs to resume, in one file so that it is never torn.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use safetensors::tensor::Metadata;
use serde::{Deserialize, Serialize};

use super::tensors::{self, TensorFile};
use super::{History, format_version_of, migration};
use crate::config::Optimizer;
use crate::engine::{Plan, State, moment_names};
use crate::{Error, Result};

/// What is stored beside the tensors.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    /// The settings that may not change, in case `config.toml` is edited.
    pub settings: Vec<(String, String)>,
    pub history: History,
}

pub fn save(path: &Path, state: &State, plan: &Plan, progress: &Progress) -> Result<()> {
    let mut groups = vec![("layers", &state.weights)];
    groups.extend(moment_names(plan.config.optimizer).iter().copied().zip(&state.moments));
    groups.extend(state.best.as_ref().map(|best| ("best_layers", best)));
    let progress = serde_json::to_string(progress).map_err(|cause| Error::writing(path, cause))?;
    tensors::write(
        path,
        format_version_of(&plan.network),
        &groups,
        &[("step", state.step.to_string()), ("progress", progress)],
    )
}

/// Whether the tensors fit a network is for the caller to check.
pub fn load(path: &Path, optimizer: Optimizer) -> Result<(State, Progress)> {
    let file = TensorFile::read(path)?;
    let group = |name: &&str| file.group(name)?.ok_or_else(|| file.damaged(format!("it has no `{name}`")));
    let state = State {
        step: file.parse("step")?,
        weights: group(&"layers")?,
        moments: moment_names(optimizer).iter().map(group).collect::<Result<_>>()?,
        best: file.group("best_layers")?,
    };
    let mut progress: Progress = file.json("progress")?;
    migration::complete_settings(&mut progress.settings);
    Ok((state, progress))
}

/// The progress and the number of classes, from the header alone.
pub fn peek(path: &Path) -> Result<(Progress, Option<usize>)> {
    let read = || -> std::io::Result<_> {
        let (mut file, mut length) = (BufReader::new(File::open(path)?), [0; 8]);
        file.read_exact(&mut length)?;
        let header: Metadata = serde_json::from_reader(file.take(u64::from_le_bytes(length)))?;
        let progress = header.metadata().as_ref().and_then(|texts| texts.get("progress"));
        let classifier = (0..).map_while(|layer| header.info(&format!("layers.{layer}.weight"))).last();
        Ok((
            serde_json::from_str(progress.map_or("", String::as_str))?,
            classifier.and_then(|weight| weight.shape.first().copied()),
        ))
    };
    read().map_err(|cause| Error::file(path, format!("is damaged: {cause}")))
}
