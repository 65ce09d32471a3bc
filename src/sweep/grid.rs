//! From `--vary` to a list of settings.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::config::{Config, Overrides};
use crate::{Error, Result, limits};

/// What cannot differ between the trials of one process and one load of the data.
const FIXED: [&str; 11] = [
    "data",
    "test-data",
    "split",
    "label-column",
    "label-case",
    "prepare",
    "class-names",
    "backend",
    "device",
    "config",
    "checkpoint-every",
];

/// One point of the grid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    /// The varied flags and their values.
    pub values: Vec<(String, String)>,
    /// With the first of its seeds.
    pub config: Config,
}

impl Setting {
    pub fn name(&self) -> String {
        let name =
            self.values.iter().map(|(flag, value)| format!("{flag}={value}")).collect::<Vec<_>>().join(" ");
        if name.is_empty() { "as given".into() } else { name }
    }
}

/// Every combination of the axes, such as `lr=1e-3,4e-3`, over the flags of `base`.
pub fn settings(base: &Overrides, axes: &[String], seeds: usize) -> Result<Vec<Setting>> {
    let mut points: Vec<Vec<(String, String)>> = vec![Vec::new()];
    for axis in axes {
        let refuse =
            |problem: &str, fix: &str| Err(Error::usage(format!("--vary {axis} {problem}")).fix(fix));
        let Some((flag, values)) = axis.split_once('=') else {
            return refuse(
                "has no values",
                "Write it as in --vary lr=1e-3,4e-3 or --vary hidden=256,1024x512.",
            );
        };
        let (flag, values) =
            (flag.trim_start_matches('-').replace('_', "-"), values.split(',').map(str::trim));
        if FIXED.contains(&flag.as_str()) || flag == "seed" {
            return refuse(
                "cannot vary within a sweep",
                "Use --seeds for seeds, and `compare` for backends. Run a sweep for each data set.",
            );
        }
        if flag == "validation" {
            return refuse(
                "would rank the settings on different samples",
                "Give one --validation for all, or vary --limit.",
            );
        }
        if let Some(digits) = values.clone().find(|value| {
            value.len() > 1 && value.starts_with('0') && value.bytes().all(|byte| byte.is_ascii_digit())
        }) {
            return refuse(
                &format!("has the value `{digits}`, which looks like the end of a number with a comma in it"),
                "Commas separate the values. Write numbers as in 0.01 and 1000.",
            );
        }
        if points[0].iter().any(|(earlier, _)| *earlier == flag) {
            return refuse("names a flag twice", "Put all its values in one --vary.");
        }
        if (points.len() * values.clone().count()).saturating_mul(seeds) > limits::TRIALS {
            return refuse(
                &format!("takes the sweep over the limit of {} trials", limits::TRIALS),
                "Use fewer values or seeds.",
            );
        }
        points = points
            .iter()
            .flat_map(|point| {
                values.clone().map(|value| [point.as_slice(), &[(flag.clone(), value.into())]].concat())
            })
            .collect();
    }
    let base = base.given()?;
    base.resolve()?.refuse_init("sweep")?;
    let setting = |values: Vec<(String, String)>| {
        let flags = Overrides::of_flags(&values).map_err(|error| {
            Error::usage(format!("--vary: {}", error.cause))
                .fix("It takes the flags of `train --help`, without their dashes.")
        })?;
        Ok(Setting { config: flags.over_other(&base)?.resolve()?.with_absolute_paths()?, values })
    };
    let settings: Vec<Setting> = points.into_iter().map(setting).collect::<Result<_>>()?;
    (0..axes.len()).try_for_each(|axis| check_effect(&settings, axis, &axes[axis]))?;
    Ok(settings)
}

/// All that decides a setting's score.
fn effective(Setting { config, .. }: &Setting) -> Vec<(String, String)> {
    let idle = config.idle_flags();
    let matters = |name: &str| name != "no-calibrate" && idle.iter().all(|(flag, _)| *flag != name);
    config.settings().into_iter().filter(|(name, _)| matters(name)).collect()
}

/// Refuses an axis on which two values give the same trials, whatever the other axes have.
fn check_effect(settings: &[Setting], axis: usize, argument: &str) -> Result<()> {
    let refuse = |problem: String| Err(Error::usage(format!("--vary {argument} {problem}")));
    let mut by_value: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    settings
        .iter()
        .for_each(|setting| by_value.entry(&setting.values[axis].1).or_default().push(effective(setting)));
    if by_value.len() < argument.split(',').count() {
        return refuse("has a value twice".into());
    }
    let mut seen = HashMap::new();
    for (value, trials) in &by_value {
        if let Some(twin) = seen.insert(trials, value) {
            let (flag, idle) = (&settings[0].values[axis].0, settings[0].config.idle_flags());
            return match idle.iter().find(|(own, _)| own == flag) {
                Some((_, reason)) => refuse(format!("has no effect: {reason}")),
                None => refuse(format!("gives the same trials for {twin} and {value}")),
            };
        }
    }
    Ok(())
}

/// The names of the settings that an earlier one equals, because a varied flag has no effect on them.
pub fn repeated_settings(settings: &[Setting]) -> Vec<String> {
    let mut seen = HashSet::new();
    settings.iter().filter(|setting| !seen.insert(effective(setting))).map(Setting::name).collect()
}
