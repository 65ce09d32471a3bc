//! Adds the defaults to `--help`, from the one place that has them.
//!
//! Clap cannot be told them: a flag that is not given must stay unset, to let a file or a preset through.

use clap::{Arg, Command};

use crate::config::{Config, IMPORT_HEADING, Optimizer};

pub fn added_to(command: Command) -> Command {
    let [usual, for_sgd] =
        [Optimizer::AdamW, Optimizer::Sgd].map(|optimizer| Config::default().suited_to(optimizer).settings());
    let explain = |flag: Arg| {
        if flag.get_help_heading() == Some(IMPORT_HEADING) || !flag.get_default_values().is_empty() {
            return flag;
        }
        let found = usual
            .iter()
            .zip(&for_sgd)
            .find(|((name, value), _)| flag.get_long() == Some(name) && value != "false");
        let Some((((_, usual), (_, for_sgd)), help)) = found.zip(flag.get_help()) else { return flag };
        let other = if for_sgd == usual { String::new() } else { format!("; {for_sgd} for sgd") };
        let help = format!("{help} [default: {usual}{other}]");
        flag.help(help)
    };
    command.mut_subcommands(|subcommand| subcommand.mut_args(explain))
}
