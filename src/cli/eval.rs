//! `eval`.

use std::path::{Path, PathBuf};

use super::console::Console;
use crate::checkpoint::results::is_unfinished;
use crate::config::{DataFlags, DeviceFlags, ImportFlags, Precision};
use crate::data::classes;
use crate::device::{Device, Mode};
use crate::eval::document::document;
use crate::eval::scores::{self, Scored};
use crate::eval::test_set::TestSet;
use crate::eval::{diagnosis, mistakes, robustness};
use crate::files::{self, Folder};
use crate::interchange::{self, Loaded};
use crate::network::Model;
use crate::scoring::Evaluation;
use crate::text::counted;
use crate::{Result, checkpoint, engine};

/// Score models on a test set, and test which is better
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "A run is scored on its own test set unless --data names another. `auto` precision is f32 here.

Examples:
  mnist-gpu eval
  mnist-gpu eval run-a run-b
  mnist-gpu eval run-a run-b --robustness
  mnist-gpu eval my-run --mistakes wrong.csv
  mnist-gpu eval torch.pth"
)]
pub struct Args {
    /// Runs' folders, checkpoints, PyTorch state dicts or ONNX files [default: the newest run]
    #[arg(value_name = "CHECKPOINT_OR_RUN")]
    checkpoints: Vec<PathBuf>,
    /// Write a row for each misclassified sample
    #[arg(long, value_name = "FILE.csv")]
    mistakes: Option<PathBuf>,
    /// Also score rotated, shifted, scaled, noisy, thinner and thicker images, and plot that on a page
    #[arg(long)]
    robustness: bool,
    /// A new folder for a page of the results [default: none, or reports/runs/DATE-TIME-eval with --robustness]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    import: ImportFlags,
}

/// Opens a checkpoint, and says how it was read. `data` is what a state dict is tried on.
pub fn open(path: &Path, import: &ImportFlags, data: &DataFlags) -> Result<Loaded> {
    let loaded = interchange::open(path, import, data)?;
    if loaded.model.run_folder().is_some_and(is_unfinished) {
        Console::warn(format!("{} has not finished training; `train --resume` continues it", path.display()));
    }
    Console::insist(&loaded.notes);
    Ok(loaded)
}

/// Opens a checkpoint, whose classes `--class-names` names anew.
pub fn open_named(path: &Path, import: &ImportFlags, data: &DataFlags) -> Result<Loaded> {
    let mut loaded = open(path, import, data)?;
    data.class_names
        .iter()
        .filter(|_| loaded.reading.is_none())
        .try_for_each(|names| loaded.model.name_classes(names))?;
    Ok(loaded)
}

/// Beside `--data`, `--class-names` describes that data. It then names the model's classes only if they have no names.
fn open_to_score(path: &Path, Args { import, data, .. }: &Args) -> Result<Model> {
    let Some(names) = data.class_names.as_ref().filter(|_| data.data.is_some() || data.test_data.is_some())
    else {
        return open_named(path, import, data).map(|loaded| loaded.model);
    };
    let mut model = open(path, import, data)?.model;
    if classes::are_numbers(&model.classes)
        && classes::indices(&model.classes, &classes::given_names(names)).is_err()
    {
        model.name_classes(names)?;
    }
    Ok(model)
}

/// Scores are in f32 unless mixed precision is asked for, so that other programs get the same.
pub fn scoring_mode(device: &Device, flags: &DeviceFlags) -> Result<Mode> {
    if flags.precision == Some(Precision::Mixed) {
        device.mode(flags.engine, Precision::Mixed)
    } else {
        device.scoring_mode(flags.engine)
    }
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    args.mistakes.as_deref().map(mistakes::check_replaceable).transpose()?;
    let paths =
        if args.checkpoints.is_empty() { vec![checkpoint::newest_run()?] } else { args.checkpoints.clone() };
    let models: Vec<Model> = paths.iter().map(|path| open_to_score(path, args)).collect::<Result<_>>()?;
    let device = console.open_device(&args.device)?;
    let mode = scoring_mode(&device, &args.device)?;
    let mut described = Vec::new();
    let score = |(path, mut model): (&PathBuf, Model)| {
        let set = TestSet::of(path, &mut model, &args.data)?;
        let description = (set.name.clone(), set.notes.clone());
        if !described.contains(&description) {
            if !set.notes.notices.is_empty() {
                console.notice(format!("data     {}", set.name));
            }
            console.notes(&set.notes);
            described.push(description);
        }
        let evaluation = Evaluation::of(&device, mode, &model, &set.samples)?;
        diagnosis::transposition(&model, &set.samples, evaluation.accuracy)?.iter().for_each(Console::warn);
        let robustness = match args.robustness {
            true => robustness::measure(
                engine::predictor(&device, mode, &model, set.samples.len())?.as_ref(),
                &set.samples,
            )?,
            false => Vec::new(),
        };
        Ok(Scored { path: path.clone(), set, evaluation, robustness })
    };
    let all: Vec<Scored> = paths.iter().zip(models).map(score).collect::<Result<_>>()?;
    let folder = (args.robustness || args.out.is_some())
        .then(|| Folder::create(args.out.as_deref(), "eval"))
        .transpose()?;
    if let Some(path) = &args.mistakes {
        let wrong: Vec<_> = all.iter().flat_map(mistakes::rows).collect();
        let written = counted(wrong.len(), "mistake");
        mistakes::write(path, wrong)?.iter().for_each(Console::warn);
        console.notice(format!("{written} written to {}", path.display()));
    }
    let (rows, document) = (scores::rows(&all), document(&all));
    console.result(&rows, |width| document.text(width))?;
    if let Some(folder) = folder {
        files::write_json(&folder.join("results.json"), &rows)?;
        document.write_all(folder.path())?;
        console
            .notice(format!("files    {} (report.html, report.md, results.json)", folder.path().display()));
    }
    Ok(())
}
