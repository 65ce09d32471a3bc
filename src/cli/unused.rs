//! Warns of flags that are given, and would have no effect.

use clap::ArgMatches;
use clap::parser::ValueSource;

use super::Command;
use super::console::Console;
use crate::config::Overrides;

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
    let warn_of_idle = |settings: &Overrides| {
        for (flag, reason) in settings.resolve().iter().flat_map(|config| config.idle_flags()) {
            warn_of(&[flag], reason);
        }
    };
    let no_use = format!("`{name}` has no use for it");
    match command {
        Command::Train(args) => warn_of_idle(&args.settings),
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
