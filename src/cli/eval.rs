//! `eval`.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::console::Console;
use crate::checkpoint::results::is_unfinished;
use crate::config::{DataFlags, DeviceFlags, ImportFlags, Precision};
use crate::data::classes;
use crate::device::{Device, Mode};
use crate::document::{Table, accuracy, or_dash, percent};
use crate::eval::test_set::TestSet;
use crate::eval::{diagnosis, mistakes};
use crate::interchange::{self, Loaded};
use crate::network::Model;
use crate::scoring::{Confusion, Evaluation};
use crate::text::{count, counted};
use crate::{Result, checkpoint};

/// A larger confusion matrix would not fit a terminal.
const MATRIX_CLASSES: usize = 26;

/// Score checkpoints on a test set
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "A run is scored on its own test set unless --data names another. `auto` precision is f32 here.

Examples:
  mnist-gpu eval
  mnist-gpu eval run-a run-b
  mnist-gpu eval my-run --mistakes wrong.csv
  mnist-gpu eval torch.pth"
)]
pub struct Args {
    /// Runs' folders, checkpoints or PyTorch state dicts [default: the newest run]
    #[arg(value_name = "CHECKPOINT_OR_RUN")]
    checkpoints: Vec<PathBuf>,
    /// Write a row for each sample that is read wrongly
    #[arg(long, value_name = "FILE.csv")]
    mistakes: Option<PathBuf>,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    import: ImportFlags,
}

#[derive(Serialize)]
struct Row {
    checkpoint: String,
    /// What it was scored on.
    data: String,
    samples: usize,
    accuracy: f64,
    accuracy_interval: [f64; 2],
    balanced_accuracy: f64,
    loss: f64,
    calibration_error: Option<f64>,
    classes: Vec<String>,
    counts: Vec<usize>,
    precision: Vec<Option<f64>>,
    recall: Vec<Option<f64>>,
    f1: Vec<Option<f64>>,
    #[serde(serialize_with = "Confusion::serialize_rows")]
    confusion: Confusion,
}

/// Opens a checkpoint, and says how it was read. `data` is what a state dict is tried on.
pub fn open(path: &Path, import: &ImportFlags, data: &DataFlags) -> Result<Loaded> {
    let loaded = interchange::open(path, import, data)?;
    if loaded.model.run_folder().is_some_and(is_unfinished) {
        Console::warn(format!(
            "{} has not finished training; `train --resume` goes on with it",
            path.display()
        ));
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
    let mut wrong = Vec::new();
    let score = |(path, mut model): (&PathBuf, Model)| {
        let set = TestSet::of(path, &mut model, &args.data)?;
        if !set.notes.notices.is_empty() {
            console.notice(format!("data     {}", set.name));
        }
        console.notes(&set.notes);
        let (found, classes) =
            (Evaluation::of(&device, mode, &model, &set.samples)?, 0..set.samples.classes.len());
        diagnosis::transposition(&model, &set.samples, found.accuracy)?.iter().for_each(Console::warn);
        if args.mistakes.is_some() {
            wrong.extend(mistakes::rows(path, &set, &found));
        }
        let each = |measure: fn(&Confusion, usize) -> Option<f64>| {
            classes.clone().map(|class| measure(&found.confusion, class)).collect()
        };
        Ok(Row {
            checkpoint: path.display().to_string(),
            data: set.name,
            samples: found.samples,
            accuracy: found.accuracy,
            accuracy_interval: found.interval(),
            balanced_accuracy: found.confusion.balanced_accuracy(),
            loss: found.loss,
            calibration_error: found.calibration_error,
            counts: classes.clone().map(|class| found.confusion.samples(class)).collect(),
            precision: each(Confusion::precision),
            recall: each(Confusion::recall),
            f1: each(Confusion::f1),
            classes: model.classes,
            confusion: found.confusion,
        })
    };
    let rows: Vec<Row> = paths.iter().zip(models).map(score).collect::<Result<_>>()?;
    if let Some(path) = &args.mistakes {
        let written = counted(wrong.len(), "mistake");
        mistakes::write(path, wrong)?.iter().for_each(Console::warn);
        console.notice(format!("{written} written to {}", path.display()));
    }
    console.result(&rows, |width| text(&rows, width))
}

fn text(rows: &[Row], width: Option<usize>) -> String {
    let overview = rows.iter().zip(1..).map(|(row, number)| {
        let [low, high] = row.accuracy_interval.map(percent);
        vec![
            if rows.len() > 1 { format!("({number}) {}", row.checkpoint) } else { row.checkpoint.clone() },
            row.data.clone(),
            count(row.samples),
            accuracy(row.accuracy, row.samples),
            format!("{low} to {high}"),
            format!("{:.4}", row.loss),
            or_dash((row.samples >= crate::limits::HANDFUL).then_some(row.balanced_accuracy), percent),
            or_dash(row.calibration_error, percent),
        ]
    });
    let header = [
        "checkpoint",
        "scored on",
        "samples",
        "accuracy",
        "95% interval",
        "loss",
        "balanced accuracy",
        "calibration error",
    ];
    let mut parts = vec![Table::new(header, overview).text(width)];
    if rows.iter().all(|row| row.classes == rows[0].classes) {
        parts.push(class_table(rows).text(width));
    }
    for row in rows {
        parts.push(if row.classes.len() > MATRIX_CLASSES {
            format!("The confusion matrix of {} is too wide to print; --json has it.", row.checkpoint)
        } else {
            let lines = row.classes.iter().enumerate().map(|(class, name)| {
                std::iter::once(name.clone())
                    .chain(row.confusion.row(class).iter().map(usize::to_string))
                    .collect()
            });
            let matrix = Table::new(std::iter::once("").chain(row.classes.iter().map(String::as_str)), lines);
            format!(
                "Confusion of {} (a row for each true class, a column for each predicted)\n{}",
                row.checkpoint,
                matrix.text(width)
            )
        });
    }
    parts.join("\n\n")
}

/// For checkpoints with the same classes, side by side.
fn class_table(rows: &[Row]) -> Table {
    let names = ["samples", "precision", "recall", "F1"];
    let numbered = |number: usize| {
        names.map(|name| if rows.len() > 1 { format!("{name} {number}") } else { name.into() })
    };
    let line = |(class, name): (usize, &String)| {
        let figures = |row: &Row| {
            let shares = [row.precision[class], row.recall[class], row.f1[class]];
            std::iter::once(count(row.counts[class])).chain(shares.map(|share| or_dash(share, percent)))
        };
        std::iter::once(name.clone()).chain(rows.iter().flat_map(figures)).collect()
    };
    let header = std::iter::once("class".to_string()).chain((1..=rows.len()).flat_map(numbered));
    Table::new(header, rows[0].classes.iter().enumerate().map(line))
}
