//! `sweep`.

use std::path::PathBuf;

use super::console::{Console, offer_resume};
use super::interrupt::Interrupt;
use super::measure::deliver;
use crate::checkpoint::settings::carried_on;
use crate::checkpoint::{JOURNAL_FILE, MODEL_FILE};
use crate::config::{ImportFlags, Overrides};
use crate::files::Folder;
use crate::sweep::{self, Journal, Sweep};
use crate::text::list;
use crate::train::{Beginning, Task};
use crate::{Error, Result, limits};

const USUAL_SEEDS: usize = 3;

/// Try every combination of some settings with several seeds, and rank them
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Examples:
  mnist-gpu sweep --seeds 5
  mnist-gpu sweep --vary dropout=0,0.1,0.2 --seeds 5
  mnist-gpu sweep --vary lr=1e-3,4e-3 --vary hidden=256,1024x512
  mnist-gpu sweep --resume my-sweep --seeds 10"
)]
pub struct Args {
    /// A flag of `train` and its values; give it once for each flag. Write layers as 1024x512
    #[arg(long, value_name = "FLAG=A,B,...", required_unless_present_any = ["resume", "seeds"])]
    pub vary: Vec<String>,
    /// Runs of each setting, with seeds counting up from --seed. Without --vary, their mean is the result [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=limits::TRIALS as i64))]
    seeds: Option<u16>,
    /// A folder for the results; if it already holds this sweep, the sweep is resumed [default: reports/runs/DATE-TIME-sweep]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Resume a sweep. With a larger --seeds, add seeds to it
    #[arg(long, value_name = "DIR", conflicts_with_all = ["out", "vary"])]
    resume: Option<PathBuf>,
    #[command(flatten)]
    settings: Overrides,
}

/// The journal to resume from, and its folder if it has one already.
fn journal(args: &Args) -> Result<(Journal, Option<Folder>)> {
    let open = |path| {
        Journal::read(path)
            .and_then(|_| Folder::open(path))
            .and_then(|folder| Ok((Journal::read(path)?, Some(folder))))
    };
    if let Some(path) = &args.resume {
        let (mut journal, folder) = open(path)?;
        for setting in &mut journal.settings {
            setting.config =
                carried_on(path, setting.config.clone(), &args.settings)?.with_absolute_paths()?;
        }
        return Ok((journal, folder));
    }
    let seeds = args.seeds.map_or(USUAL_SEEDS, usize::from);
    let new = Journal::new(sweep::settings(&args.settings, &args.vary, seeds)?, seeds);
    match args
        .out
        .as_ref()
        .filter(|path| path.join(JOURNAL_FILE).exists())
        .map(|path| open(path))
        .transpose()?
    {
        None => Ok((new, None)),
        Some((old, folder)) if (&old.settings, old.seeds) == (&new.settings, new.seeds) => Ok((old, folder)),
        Some(_) => {
            Err(Error::new("the folder of --out holds another sweep, and results are never overwritten")
                .fix("Give --out a new folder, or continue that sweep with --resume."))
        }
    }
}

/// A resumed sweep may get more.
fn seeds(args: &Args, journal: &Journal) -> Result<usize> {
    let (seeds, most) =
        (args.seeds.map_or(journal.seeds, usize::from), limits::TRIALS / journal.settings.len());
    if seeds < journal.seeds {
        return Err(Error::usage(format!("--seeds {seeds} is fewer than this sweep's {}", journal.seeds))
            .fix("--seeds is the total, including finished seeds. Give a larger number, or leave it out."));
    }
    if seeds > most {
        return Err(Error::usage(format!(
            "--seeds {seeds} takes the sweep over the limit of {} trials",
            limits::TRIALS
        ))
        .fix(format!("Give at most {most}.")));
    }
    Ok(seeds)
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let (journal, folder) = journal(args)?;
    let (seeds, first) = (seeds(args, &journal)?, journal.settings[0].config.clone());
    let (task, device, remarks) = Task::open(&first, Beginning::New(&ImportFlags::default()))?;
    if folder.is_none() && journal.selects() {
        journal.check_validation(&task)?;
    }
    let repeated = sweep::repeated_settings(&journal.settings);
    if !repeated.is_empty() {
        Console::warn(format!(
            "these settings repeat earlier ones, since a varied flag has no effect on them: {}",
            list(&repeated)
        ));
    }
    let first_sets = journal.sets(&task, &first)?;
    if folder.as_ref().map(|folder| task.fingerprint().check_resumable(folder.path())).transpose()?
        == Some(true)
    {
        if !journal.selects() && journal.progress().0 > 0 {
            return Err(Error::new(
                "the test set is not the one on which this sweep's earlier seeds were scored",
            )
            .fix("Restore it, or start a new sweep."));
        }
        Console::warn("the test set is not the one that this sweep began with; the new one is stored");
    }
    let sweep = Sweep::new(journal, seeds, &device, &task)?;
    console.announce(&device, &remarks);
    super::data::describe(console, &task.data, &first_sets, &first);
    let mut interrupt = Interrupt::listen()?;
    let folder = folder.map_or_else(|| Folder::create(args.out.as_deref(), "sweep"), Ok)?;
    let findings = sweep.run(&folder, &mut interrupt, &|text| console.notice(text));
    deliver(findings.map_err(|error| offer_resume(error, "sweep", folder.path()))?, &folder, console)?;
    if !folder.join(MODEL_FILE).exists() {
        return Err(Error::new("every trial diverged, so there is no winner").fix("Lower --lr."));
    }
    console.notice("         also trials.csv, and the best trial's model.safetensors and config.toml");
    Ok(())
}
