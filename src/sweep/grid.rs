//! From `--vary` to a list of settings.

use serde::{Deserialize, Serialize};

use crate::config::{Config, Overrides};
use crate::{Error, Result, limits};

/// What cannot differ between the trials of one process and one load of the data.
const FIXED: [&str; 10] = [
    "data",
    "test-data",
    "split",
    "label-column",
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
    points.into_iter().map(setting).collect()
}
