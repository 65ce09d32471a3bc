//! `report`.

use std::path::PathBuf;

use super::console::Console;
use crate::document::PAGE_FILE;
use crate::files::Folder;
use crate::report::run::{Record, overlay};
use crate::{Result, checkpoint};

/// Draw a run's plots and page again, or overlay several runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mnist-gpu report my-run
  mnist-gpu report run-a run-b --out a-and-b")]
pub struct Args {
    /// Folders of finished runs [default: the newest run]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// A new folder for the page [default: the run's own, or reports/runs/DATE-TIME-report for several]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let runs = if args.runs.is_empty() { vec![checkpoint::newest_run()?] } else { args.runs.clone() };
    let records: Vec<Record> = runs.iter().map(|run| Record::read(run)).collect::<Result<_>>()?;
    let folder = match (&runs[..], &args.out) {
        ([only], None) => Folder::open(only)?,
        _ => Folder::create(args.out.as_deref(), "report")?,
    };
    let overlaid = if let [record] = &records[..] {
        record.draw(folder.path())?;
        None
    } else {
        let document = overlay(&records);
        document.write_all(folder.path())?;
        Some(document)
    };
    let page = folder.join(PAGE_FILE).display().to_string();
    console.result(&serde_json::json!({ "report": page }), |width| {
        overlaid.map_or(String::new(), |document| document.text(width) + "\n\n") + &page
    })
}
