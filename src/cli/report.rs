//! `report`.

use std::path::{Path, PathBuf};

use super::console::Console;
use crate::document::PAGE_FILE;
use crate::files::Folder;
use crate::report::{Record, overlay};
use crate::{Error, Result, checkpoint, runs};

/// Draw a run's plots and page again, or overlay several runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mnist-gpu report my-run
  mnist-gpu report run-a run-b --out a-and-b
  mnist-gpu report reports/runs")]
pub struct Args {
    /// Runs, finished or not, or folders of them [default: the newest run]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// A new folder for the page [default: the run's own, or reports/runs/DATE-TIME-report for several]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// The run at a path, or else those within it that can be drawn.
fn records(path: &Path, console: Console) -> Result<Vec<(PathBuf, Record)>> {
    if runs::kind_of(path).is_some() || !path.is_dir() {
        return Ok(vec![(path.into(), Record::read(path)?)]);
    }
    let read = |folder: PathBuf| match Record::read(&folder) {
        Ok(record) => Some((folder, record)),
        Err(why) => {
            console.notice(format!("skipped  {}", why.cause));
            None
        }
    };
    let found: Vec<_> = runs::folders_in(path)?.into_iter().filter_map(read).collect();
    if found.is_empty() {
        return Err(Error::file(path, "is not a run, and contains no runs that can be plotted")
            .fix("Give a folder that `train` wrote, or the folder above it."));
    }
    Ok(found)
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let paths = if args.runs.is_empty() { vec![checkpoint::newest_run()?] } else { args.runs.clone() };
    let found: Vec<_> = paths.iter().map(|path| records(path, console)).collect::<Result<_>>()?;
    let (runs, records): (Vec<PathBuf>, Vec<Record>) = found.into_iter().flatten().unzip();
    for record in records.iter().filter(|record| record.summary.is_none()) {
        console.notice(format!("{} has not finished, so only its progress so far is plotted", record.name));
    }
    let folder = match (&runs[..], &args.out) {
        // The folder of a run that is still training belongs to its process.
        ([only], None) if !Folder::is_in_use(only) => Folder::open(only)?,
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
