//! `config.toml`: a run's stored settings, and which of them may change when it is resumed.

use std::path::Path;

use super::{CONFIG_FILE, migration};
use crate::config::{Config, Overrides};
use crate::{Error, Result, files};

/// Settings that say where and how a run is carried on, not what it is. The data may move, since
/// its fingerprint is checked.
const FREE_ON_RESUME: [&str; 8] =
    ["backend", "device", "engine", "precision", "checkpoint-every", "data", "test-data", "replay-data"];

pub fn fixed_settings(config: &Config) -> Vec<(String, String)> {
    config.settings().into_iter().filter(|(name, _)| !FREE_ON_RESUME.contains(&name.as_str())).collect()
}

/// Refuses `wanted` by the name of the first setting in which it departs from `stored`.
pub fn check_same(folder: &Path, stored: &[(String, String)], wanted: &Config) -> Result<()> {
    let wanted = fixed_settings(wanted);
    let value = |settings: &[(String, String)], name: &str| {
        settings.iter().find(|(own, _)| own == name).map(|(_, value)| value.clone())
    };
    let Some((name, _)) =
        stored.iter().chain(&wanted).find(|(name, _)| value(stored, name) != value(&wanted, name))
    else {
        return Ok(());
    };
    let show =
        |settings| value(settings, name).map_or(format!("no --{name}"), |value| format!("--{name} {value}"));
    Err(Error::usage(format!(
        "{} contradicts the run in {}, which has {}",
        show(&wanted),
        folder.display(),
        show(stored)
    ))
    .fix("Leave it out, or start a new run."))
}

/// The settings stored in a run's folder.
pub fn stored_config(folder: &Path) -> Result<Config> {
    let file = folder.join(CONFIG_FILE);
    if !file.is_file() {
        return Err(Error::file(folder, format!("is not a run: it has no {CONFIG_FILE}"))
            .fix("Give the folder that `train` wrote."));
    }
    let stored = Overrides::read(&file, migration::complete_config)?;
    Ok(Config { prepare: stored.data.prepare, ..stored.resolve()? })
}

/// The settings stored in `folder`, with the flags that may change on resuming.
pub fn carried_on(folder: &Path, mut stored: Config, flags: &Overrides) -> Result<Config> {
    let flags = flags.given()?;
    if flags.device.backend.is_some_and(|backend| backend != stored.backend) {
        (stored.device, stored.engine, stored.precision) = Default::default();
    }
    if flags.preset.is_some() {
        let Config {
            conv,
            kernel,
            hidden,
            activation,
            norm,
            epochs,
            batch_size,
            lr,
            weight_decay,
            dropout,
            augment,
            augment_strength,
            ..
        } = flags.resolve()?;
        // Most presets leave dropout to its flag.
        let dropout = if dropout == 0.0 { stored.dropout } else { dropout };
        let recipe = Config {
            conv,
            kernel,
            hidden,
            activation,
            norm,
            epochs,
            batch_size,
            lr,
            weight_decay,
            dropout,
            augment,
            augment_strength,
            ..stored.clone()
        };
        check_same(folder, &fixed_settings(&stored), &recipe)?;
    }
    let config = flags.over(&stored)?.with_absolute_init()?;
    check_same(folder, &fixed_settings(&stored), &config).map(|()| config)
}

pub fn write_config(config: &Config, path: &Path) -> Result<()> {
    files::write(path, config.with_absolute_paths()?.to_toml()?)
}
