//! Warns of flags that are given, and would have no effect.

use clap::ArgMatches;
use clap::parser::ValueSource;

use super::Command;
use super::console::Console;
use crate::config::{Augment, Optimizer, Overrides};

pub fn warn(command: &Command, matches: &ArgMatches) {
    let Some((name, matches)) = matches.subcommand() else { return };
    let is_given = |flag: &str| {
        let id = flag.replace('-', "_");
        matches.ids().any(|known| *known == id) && matches.value_source(&id) == Some(ValueSource::CommandLine)
    };
    let warn_of = |flags: &[&str], reason: &str| {
        for flag in flags.iter().filter(|flag| is_given(flag)) {
            Console::warn(format!("--{flag} is ignored: {reason}"));
        }
    };
    let no_use = format!("`{name}` has no use for it");
    match command {
        Command::Train(args) => idle_settings(&args.settings, warn_of),
        Command::Sweep(args) => {
            warn_of(&["checkpoint-every"], "a sweep saves after each group of trials");
            let varied =
                args.vary.iter().filter_map(|axis| Some(axis.split_once('=')?.0.trim_start_matches('-')));
            warn_of(&varied.collect::<Vec<_>>(), "--vary sets it");
        }
        Command::Compare(_) => warn_of(&["checkpoint-every", "class-names", "no-calibrate"], &no_use),
        Command::Bench(args) => warn_of(&args.unused(), "this benchmark has no use for it"),
        Command::Eval(_) if is_given("test-data") => warn_of(&["data"], "--test-data is what is scored"),
        Command::Source(_) => warn_of(&["engine", "json"], &no_use),
        Command::Completions { .. } => warn_of(&["json"], &no_use),
        Command::Eval(_)
        | Command::Predict(_)
        | Command::Export(_)
        | Command::Studio(_)
        | Command::Runs(_)
        | Command::Report(_)
        | Command::Devices => {}
    }
}

/// Settings that others leave without effect.
fn idle_settings(settings: &Overrides, warn_of: impl Fn(&[&str], &str)) {
    let Ok(config) = settings.resolve() else { return };
    if config.augment == Augment::None {
        warn_of(&["augment-strength"], "--augment is none");
    }
    if config.optimizer != Optimizer::Sgd {
        warn_of(&["momentum"], "it is for --optimizer sgd");
    }
    if config.hidden.is_empty() {
        let idle: &[&str] = if config.conv.is_empty() { &["activation", "dropout"] } else { &["dropout"] };
        warn_of(idle, "there is no hidden layer");
    }
    if config.conv.is_empty() && config.init.is_none() {
        warn_of(&["kernel"], "there is no --conv");
    }
}
