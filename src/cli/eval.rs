//! `eval`.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::console::Console;
use crate::checkpoint::settings::stored_config;
use crate::checkpoint::{self, Assumptions, CONFIG_FILE, Loaded};
use crate::config::{Config, DataFlags, DeviceFlags, Precision};
use crate::data::{self, Data, Dataset};
use crate::device::{Device, Mode};
use crate::eval::{Evaluation, fit_to_model, looks_foreign};
use crate::report::{Table, count, or_dash, percent};
use crate::train::run::is_unfinished;
use crate::{Error, Result};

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
  mnist-gpu eval torch.safetensors --input-mean 0.1307 --input-std 0.3081"
)]
pub struct Args {
    /// Runs' folders or safetensors files [default: the newest run]
    #[arg(value_name = "CHECKPOINT_OR_RUN")]
    checkpoints: Vec<PathBuf>,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    assumptions: Assumptions,
}

#[derive(Serialize)]
struct Row {
    checkpoint: String,
    /// What it was scored on.
    data: String,
    samples: usize,
    accuracy: f64,
    accuracy_interval: [f64; 2],
    loss: f64,
    classes: Vec<String>,
    precision: Vec<Option<f64>>,
    recall: Vec<Option<f64>>,
    confusion: Vec<Vec<usize>>,
}

fn folder_of(checkpoint: &Path) -> &Path {
    if checkpoint.is_dir() { checkpoint } else { checkpoint.parent().unwrap_or(checkpoint) }
}

/// Opens a checkpoint, and says what is assumed of it or ignored for it.
pub fn open(path: &Path, assumptions: &Assumptions, console: Console) -> Result<Loaded> {
    let loaded = checkpoint::load(path, assumptions)?;
    let (name, model) = (path.display(), &loaded.model);
    if is_unfinished(folder_of(path)) {
        console
            .notice(format!("warning: {name} has not finished training; `train --resume` goes on with it"));
    }
    if loaded.foreign {
        let (mean, std) = (model.normalisation.mean, model.normalisation.std);
        console.notice(format!(
            "{name} is a bare state dict, read with --activation {} --input-mean {mean} --input-std {std}",
            model.activation
        ));
    } else if *assumptions != Assumptions::default() {
        console.notice(format!(
            "{name} states its own activation and normalisation, so those flags do not apply to it"
        ));
    }
    Ok(loaded)
}

/// Scores are in f32 unless mixed precision is asked for, so that other programs get the same.
pub fn scoring_mode(device: &Device, flags: &DeviceFlags) -> Result<Mode> {
    if flags.precision == Some(Precision::Mixed) {
        device.mode(flags.engine, Precision::Mixed)
    } else {
        device.scoring_mode(flags.engine)
    }
}

/// What the flags name, else what the run was tested on, else the built-in test set; and its name.
fn test_set(path: &Path, loaded: &mut Loaded, flags: &DataFlags) -> Result<(Dataset, String)> {
    let folder = folder_of(path);
    let named = flags.test_data.as_deref().or(flags.data.as_deref());
    let config = if named.is_none() && !loaded.foreign && folder.join(CONFIG_FILE).exists() {
        stored_config(folder)?
    } else {
        Config::default()
    };
    let misfit = |why: Error| {
        Error::file(path, format!("does not fit the data: {why}"))
            .fix("Name data of the kind that it was trained on, with --data.")
    };
    if config.data.is_some() || config.test_data.is_some() {
        let data = Data::load(&config)?;
        let (set, part) = match &data.test {
            Some(test) => (Some(test.clone()), "test"),
            None => (crate::train::split(&data, &config)?.validation, "validation"),
        };
        let set = set.ok_or_else(|| {
            Error::file(path, "has neither a test set nor a validation set")
                .fix("Name samples to score with --data.")
        })?;
        loaded.model.check_image_size(set.size).map_err(misfit)?;
        return if set.classes == loaded.model.classes {
            Ok((set, format!("{}, {part} set", data.origin)))
        } else {
            Err(misfit(Error::new("the classes have changed")))
        };
    }
    let images = data::read_test(named, flags.split.as_deref())?;
    images.class_names()?;
    let name = images.origin.clone();
    Ok((fit_to_model(loaded, images).map_err(misfit)?, name))
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let paths =
        if args.checkpoints.is_empty() { vec![checkpoint::newest_run()?] } else { args.checkpoints.clone() };
    let models: Vec<Loaded> =
        paths.iter().map(|path| open(path, &args.assumptions, console)).collect::<Result<_>>()?;
    let device = console.open_device(&args.device)?;
    let mode = scoring_mode(&device, &args.device)?;
    let score = |(path, mut loaded): (&PathBuf, Loaded)| {
        let (set, data) = test_set(path, &mut loaded, &args.data)?;
        if !loaded.foreign && looks_foreign(&loaded.model, &set) {
            let (own, theirs) = (loaded.model.normalisation.mean, set.normalisation().mean);
            console.notice(format!("warning: {} may not fit this data: it was trained on images of mean brightness {own:.2}, and these have {theirs:.2}", path.display()));
        }
        let found = Evaluation::of(&device, mode, &loaded.model, &set)?;
        let each = |measure: fn(&Evaluation, usize) -> Option<f64>| {
            (0..set.classes.len()).map(|class| measure(&found, class)).collect()
        };
        Ok(Row {
            checkpoint: path.display().to_string(),
            data,
            samples: found.samples,
            accuracy: found.accuracy,
            accuracy_interval: found.interval(),
            loss: found.loss,
            precision: each(Evaluation::precision),
            recall: each(Evaluation::recall),
            classes: set.classes,
            confusion: found.confusion,
        })
    };
    let rows: Vec<Row> = paths.iter().zip(models).map(score).collect::<Result<_>>()?;
    console.result(&rows, |width| text(&rows, width))
}

fn text(rows: &[Row], width: Option<usize>) -> String {
    let overview = rows.iter().zip(1..).map(|(row, number)| {
        let [low, high] = row.accuracy_interval.map(percent);
        vec![
            if rows.len() > 1 { format!("({number}) {}", row.checkpoint) } else { row.checkpoint.clone() },
            row.data.clone(),
            count(row.samples),
            percent(row.accuracy),
            format!("{low} to {high}"),
            format!("{:.4}", row.loss),
        ]
    });
    let mut parts = vec![
        Table::new(["checkpoint", "scored on", "samples", "accuracy", "95% interval", "loss"], overview)
            .text(width),
    ];
    let classes = &rows[0].classes;
    if rows.iter().all(|row| row.classes == *classes) {
        let numbered =
            |name: &str, number: usize| if rows.len() > 1 { format!("{name} {number}") } else { name.into() };
        let header =
            (1..=rows.len()).flat_map(|number| [numbered("precision", number), numbered("recall", number)]);
        let line = |(class, name): (usize, &String)| {
            std::iter::once(name.clone())
                .chain(
                    rows.iter()
                        .flat_map(|row| [row.precision[class], row.recall[class]])
                        .map(|share| or_dash(share, percent)),
                )
                .collect()
        };
        parts.push(
            Table::new(
                std::iter::once("class".to_string()).chain(header),
                classes.iter().enumerate().map(line),
            )
            .text(width),
        );
    }
    for row in rows {
        parts.push(if row.classes.len() > MATRIX_CLASSES {
            format!("The confusion matrix of {} is too wide to print; --json has it.", row.checkpoint)
        } else {
            let lines = row.classes.iter().zip(&row.confusion).map(|(name, counts)| {
                std::iter::once(name.clone()).chain(counts.iter().map(usize::to_string)).collect()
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
