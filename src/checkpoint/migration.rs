//! All that is needed to open runs and sweeps that earlier releases stored. Nothing else knows of them.

use std::path::Path;

use serde::Deserialize;

use super::tensors::TensorFile;
use super::{JOURNAL_FILE, STATE_FILE};
use crate::{Result, files};

/// The settings that a stored run may lack, each with the value that makes it behave as it did then.
/// `prepare` needs none, since its absence has that meaning still.
fn unrecorded() -> [(&'static str, toml::Value); 4] {
    [
        ("balance", false.into()),
        ("momentum", 0.9.into()),
        ("no-calibrate", true.into()),
        ("label-case", "legacy".into()),
    ]
}

/// Completes the contents of a `config.toml`.
pub fn complete_config(config: &mut toml::Table) {
    for (name, value) in unrecorded() {
        config.entry(name).or_insert(value);
    }
}

/// Completes the settings in a `state.safetensors`.
pub fn complete_settings(settings: &mut Vec<(String, String)>) {
    for (name, value) in unrecorded() {
        if settings.iter().all(|(own, _)| own != name) {
            settings.push((name.into(), crate::config::argument(&value)));
        }
    }
}

/// Completes the contents of a `sweep.json`.
pub fn complete_journal(journal: &mut serde_json::Value) {
    let settings = journal.get_mut("settings").and_then(|settings| settings.as_array_mut());
    for config in
        settings.into_iter().flatten().filter_map(|setting| setting.get_mut("config")?.as_object_mut())
    {
        for (name, value) in unrecorded() {
            config.entry(name).or_insert(serde_json::json!(value));
        }
    }
}

/// The training set's checksum in a folder that has no `fingerprint.json`: it is in the state or the journal.
pub fn embedded_fingerprint(folder: &Path) -> Result<Option<u32>> {
    #[derive(Deserialize)]
    struct Embedded {
        data_fingerprint: Option<u32>,
    }
    let embedded: Embedded = match [STATE_FILE, JOURNAL_FILE].map(|name| folder.join(name)) {
        [state, _] if state.exists() => TensorFile::read(&state)?.json("progress")?,
        [_, journal] if journal.exists() => files::read_json(&journal)?,
        _ => return Ok(None),
    };
    Ok(embedded.data_fingerprint)
}
