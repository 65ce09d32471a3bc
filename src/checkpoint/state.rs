//! `state.safetensors`: everything a run needs to go on, in one file so that it is never torn.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tensors::{self, TensorFile};
use crate::engine::State;
use crate::{Error, Result};

/// `progress` is the trainer's own record of the run so far.
pub fn save(path: &Path, state: &State, progress: &impl Serialize) -> Result<()> {
    let mut groups = vec![
        ("layers", &state.weights),
        ("first_moments", &state.moments[0]),
        ("second_moments", &state.moments[1]),
    ];
    groups.extend(state.best.as_ref().map(|best| ("best_layers", best)));
    let progress = serde_json::to_string(progress).map_err(|cause| Error::writing(path, cause))?;
    tensors::write(path, &groups, &[("step", state.step.to_string()), ("progress", progress)])
}

pub fn load<P: DeserializeOwned>(path: &Path) -> Result<(State, P)> {
    let file = TensorFile::read(path)?;
    let group =
        |prefix: &str| file.numbered(prefix)?.ok_or_else(|| file.damaged(format!("it has no `{prefix}`")));
    let state = State {
        step: file.parse("step")?,
        weights: group("layers")?,
        moments: [group("first_moments")?, group("second_moments")?],
        best: file.numbered("best_layers")?,
    };
    if state.moments.iter().chain(&state.best).any(|other| other.widths() != state.weights.widths()) {
        return Err(file.damaged("its tensors differ in shape"));
    }
    Ok((state, file.json("progress")?))
}
