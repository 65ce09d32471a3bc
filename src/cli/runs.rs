//! `runs`.

use std::path::PathBuf;

use super::console::Console;
use crate::Result;
use crate::document::{Table, accuracy_or_dash, number, or_dash};
use crate::files::{Folder, name_of};
use crate::runs::{self, Entry, Kind, Results};

/// List runs and sweeps with their results
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mnist-gpu runs
  mnist-gpu runs my-experiments --json")]
pub struct Args {
    /// The folder that holds them [default: reports/runs]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let entries = args.folder.as_deref().map_or_else(runs::list_default, runs::list)?;
    entries.iter().filter_map(|entry| entry.problem.as_ref()).for_each(Console::warn);
    console.result(&entries, |width| {
        if entries.is_empty() {
            let folder = args.folder.clone().unwrap_or(Folder::DEFAULT_PARENT.into());
            return format!("There are no runs or sweeps in {}. `train` makes one.", folder.display());
        }
        let header = ["name", "state", "done", "layers", "data", "validation", "test", "seconds"];
        Table::new(header, entries.iter().map(row)).text(width)
    })
}

fn row(Entry { name, kind, state, results, .. }: &Entry) -> Vec<String> {
    let Results { layers, data, done, planned, .. } = results;
    let unit = if *kind == Kind::Run { "epochs" } else { "trials" };
    vec![
        name.clone(),
        format!("{state:?}").to_lowercase(),
        or_dash(done.zip(*planned), |(done, planned)| format!("{done}/{planned} {unit}")),
        or_dash(layers.as_ref(), String::clone),
        or_dash(data.as_ref(), |data| name_of(data.as_ref())),
        accuracy_or_dash(results.validation_accuracy, results.validation_samples),
        accuracy_or_dash(results.test_accuracy, results.test_samples),
        number(results.train_seconds, 3),
    ]
}
