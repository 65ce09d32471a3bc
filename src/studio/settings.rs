//! The settings that the page may choose, where they start, and the command that stands for them.

use clap::ValueEnum;
use serde_json::{Value, json};

use super::{Drawings, Given};
use crate::checkpoint::original::Lineage;
use crate::checkpoint::settings::stored_config;
use crate::config::{Augment, DataFlags, Optimizer, Overrides, Preset};
use crate::text::{program, quoted};
use crate::{Config, Error, Result};

/// The form's parts and their flags. None of them takes a path.
const FORM: [(&str, &[&str]); 3] = [
    ("Network", &["hidden", "activation", "conv", "kernel", "norm", "weight-init"]),
    (
        "Recipe",
        &[
            "lr",
            "epochs",
            "dropout",
            "augment-strength",
            "augment",
            "batch-size",
            "optimizer",
            "schedule",
            "weight-decay",
            "label-smoothing",
            "limit",
            "validation",
            "seed",
        ],
    ),
    ("Device", &["backend"]),
];

/// The default settings with the data that was named, or else with that of the given run. Of a fine-tuned
/// run, that is the data that its model first knew.
pub fn data_settings(flags: &DataFlags, given: Option<&Given>, drawings: &Drawings) -> Result<Config> {
    let run = given.and_then(|given| given.loaded.model.run_folder()).filter(|_| flags.data.is_none());
    let first_known =
        |folder| match Lineage::read(folder)?.and_then(|lineage| lineage.sources.into_iter().next()) {
            Some(original) => Ok(original),
            None => stored_config(folder),
        };
    let own = run.map(first_known).transpose()?.filter(|run| !drawings.are(run.data.as_deref()));
    let Config { data, test_data, split, label_column, label_case, prepare, class_names, .. } =
        own.unwrap_or_default();
    let base = Config {
        data,
        test_data,
        split,
        label_column,
        label_case,
        prepare,
        class_names,
        ..Config::default()
    };
    Overrides { data: flags.clone(), ..Overrides::default() }.given()?.over(&base)?.with_absolute_paths()
}

/// A GPU takes the default run in its stride. This takes two cores a few seconds.
pub fn starter(is_gpu: bool) -> Config {
    let small =
        Config { hidden: vec![256], epochs: 4, augment: Augment::Affine, ..Config::preset(Preset::Quick) };
    if is_gpu { Config::default() } else { small }
}

pub fn is_on_form(flag: &str) -> bool {
    FORM.iter().any(|(_, flags)| flags.contains(&flag))
}

/// The form's values for some settings.
pub fn values(config: &Config) -> Vec<(String, String)> {
    let unstated = [
        ("conv", "none".to_owned()),
        ("kernel", config.kernel.to_string()),
        ("norm", config.norm.to_string()),
        ("weight-init", config.weight_init.to_string()),
    ];
    let mut values = config.settings();
    values.retain(|(flag, _)| is_on_form(flag));
    for (flag, value) in unstated {
        values.extend(values.iter().all(|(own, _)| own != flag).then(|| (flag.into(), value)));
    }
    values
}

/// Its fields, with the help and the choices of their flags, and the values to start from.
pub fn form(is_gpu: bool) -> Value {
    let parser = Overrides::parser();
    let field = |flag: &&str| {
        let argument = parser.get_arguments().find(|argument| argument.get_long() == Some(flag))?;
        let choices: Vec<String> =
            argument.get_possible_values().iter().map(|choice| choice.get_name().into()).collect();
        Some(json!({ "flag": flag, "help": argument.get_help()?.to_string(), "choices": choices }))
    };
    let parts = FORM.map(
        |(name, flags)| json!({ "name": name, "fields": flags.iter().filter_map(field).collect::<Value>() }),
    );
    let named =
        |name: String, config: Config| json!({ "name": name, "values": Value::from_iter(values(&config)) });
    let presets = Preset::value_variants()
        .iter()
        .map(|&preset| named(format!("preset {preset}"), Config::preset(preset)));
    let optimizers = Optimizer::value_variants()
        .iter()
        .map(|&kind| named(kind.to_string(), Config::default().suited_to(kind)));
    json!({
        "parts": parts,
        "presets": std::iter::once(named("what suits this device".into(), starter(is_gpu))).chain(presets).collect::<Value>(),
        "optimizers": optimizers.collect::<Value>(),
    })
}

/// The flags that a page sent. An empty field stands for its flag's default.
pub fn overrides(mut flags: Vec<(String, String)>) -> Result<Overrides> {
    if let Some((flag, _)) = flags.iter().find(|(flag, _)| !is_on_form(flag)) {
        return Err(
            Error::usage(format!("the studio has no setting `{flag}`")).fix("`train` has more flags.")
        );
    }
    flags.iter_mut().for_each(|(_, value)| *value = value.trim().into());
    flags.retain(|(_, value)| !value.is_empty());
    Overrides::of_flags(&flags)
}

/// The `train` command for these settings.
pub fn command(config: &Config) -> String {
    let usual = Config::default().suited_to(config.optimizer).settings();
    // With `--init`, these have other defaults, and the network is the model's.
    let is_stated = |setting: &(String, String)| match (&config.init, setting.0.as_str()) {
        (Some(_), "lr" | "epochs" | "batch-size") => true,
        (Some(_), "hidden" | "conv" | "kernel" | "norm") => false,
        _ => !usual.contains(setting),
    };
    let flags = config
        .settings()
        .into_iter()
        .filter(is_stated)
        .map(|(flag, value)| format!(" --{flag} {}", quoted(&value)));
    format!("{} train{}", program(), flags.collect::<String>())
}
