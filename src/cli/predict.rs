//! `predict`.

use std::path::{Path, PathBuf};

use mnist_gpu_kernels::reference::argmax;
use serde::Serialize;

use super::console::Console;
use super::eval::{open, scoring_mode};
use crate::checkpoint::Assumptions;
use crate::config::{Backend, DeviceFlags};
use crate::data::Dataset;
use crate::eval::predict::{self, Input};
use crate::report::{Table, count, percent, pictures};
use crate::{Error, Result, files};

/// Fewer samples than this are done on the CPU before a GPU has started.
const WORTH_A_GPU: usize = 2000;
const PREVIEWED: usize = 200;

/// Classify pictures, or the rows of a CSV or IDX file
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Examples:
  mnist-gpu predict my-run photo.jpg --preview seen.png
  mnist-gpu predict my-run scans/
  mnist-gpu predict my-run test.csv --csv submission.csv"
)]
pub struct Args {
    /// A run's folder or a safetensors file
    #[arg(value_name = "CHECKPOINT_OR_RUN")]
    checkpoint: PathBuf,
    /// PNG, JPEG, BMP or WebP pictures, folders of them, or CSV, IDX or npz files
    #[arg(value_name = "FILE", required_unless_present_any = ["data", "test_data"])]
    files: Vec<PathBuf>,
    /// The same as naming it as a FILE
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The test part of a data set, in any form that `train` reads
    #[arg(long, value_name = "PATH")]
    test_data: Option<PathBuf>,
    /// Which of several data sets in the folder of --test-data
    #[arg(long, value_name = "NAME", requires = "test_data")]
    split: Option<String>,
    /// Save a PNG of what the network saw [without a name: preview.png]
    #[arg(long, value_name = "FILE.png", num_args = 0..=1, default_missing_value = "preview.png")]
    preview: Option<PathBuf>,
    /// Write Kaggle's ImageId,Label [without a name: submission.csv]
    #[arg(long, value_name = "FILE.csv", num_args = 0..=1, default_missing_value = "submission.csv")]
    csv: Option<PathBuf>,
    /// Only scale pictures: do not look for digits, crop or centre
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    assumptions: Assumptions,
}

#[derive(Serialize)]
struct Row {
    source: String,
    /// Which digit of the picture or row of the file, from 1.
    position: usize,
    label: String,
    confidence: f64,
    runner_up: String,
    runner_up_confidence: f64,
    probabilities: Vec<f64>,
}

/// A forgotten name after `--csv` or `--preview` would make the next input the output.
fn check_output(path: &Path, is_ours: fn(&[u8]) -> bool) -> Result<()> {
    match std::fs::read(path) {
        Ok(bytes) if !bytes.is_empty() && !is_ours(&bytes) => {
            Err(Error::usage(format!("{} exists, and is not an earlier result of `predict`", path.display()))
                .fix("Give --csv or --preview a new file name."))
        }
        _ => Ok(()),
    }
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    args.csv.iter().try_for_each(|path| check_output(path, |bytes| bytes.starts_with(b"ImageId,Label")))?;
    args.preview
        .iter()
        .try_for_each(|path| check_output(path, |bytes| pictures::is_sheet(bytes, PREVIEW_COLUMNS)))?;
    let model = open(&args.checkpoint, &args.assumptions, console)?.model;
    let mut read =
        predict::read_all(&[args.files.as_slice(), args.data.as_slice()].concat(), &model, args.raw);
    read.extend(args.test_data.iter().map(|path| predict::read_set(path, args.split.as_deref(), &model)));
    if let [Err(only)] = &read[..] {
        return Err(only.clone());
    }
    let total = read.len();
    let inputs: Vec<Input> =
        read.into_iter().filter_map(|input| input.map_err(|error| Console::error(&error)).ok()).collect();
    let unread = || Error::new(format!("{} of {total} files gave no prediction", total - inputs.len()));
    if inputs.is_empty() {
        return Err(unread());
    }

    let set = predict::as_set(
        &model,
        inputs.iter().map(|input| input.pixels.as_slice()).collect::<Vec<_>>().concat(),
    );
    let mut flags = args.device.clone();
    if set.len() < WORTH_A_GPU
        && flags.device.is_none()
        && flags.engine.is_none()
        && flags.precision.is_none()
    {
        flags.backend.get_or_insert(Backend::Cpu);
    }
    let device = console.open_device(&flags)?;
    let predictions = predict::classify(&device, scoring_mode(&device, &flags)?, &model, &set)?;
    let places = inputs.iter().flat_map(|input| {
        (1..=input.pixels.len() / set.pixels_each())
            .map(|position| (input.path.display().to_string(), position))
    });
    let row = |((source, position), prediction): (_, predict::Prediction)| {
        let mut others = prediction.probabilities.clone();
        let confidence = std::mem::replace(&mut others[argmax(&prediction.probabilities)], -1.0);
        let (runner_up, runner_up_confidence) =
            (model.classes[argmax(&others)].clone(), others[argmax(&others)].max(0.0));
        Row {
            source,
            position,
            label: prediction.label,
            confidence,
            runner_up,
            runner_up_confidence,
            probabilities: prediction.probabilities,
        }
    };
    let rows: Vec<Row> = places.zip(predictions).map(row).collect();

    write_files(args, &rows, &set, console)?;
    console.result(&rows, |width| match &args.csv {
        Some(path) => format!("{} predictions written to {}", count(rows.len()), path.display()),
        None => text(&rows, &inputs, width),
    })?;
    if inputs.len() < total { Err(unread()) } else { Ok(()) }
}

const PREVIEW_COLUMNS: usize = 10;

fn write_files(args: &Args, rows: &[Row], set: &Dataset, console: Console) -> Result<()> {
    if let Some(path) = &args.csv {
        let lines = rows.iter().zip(1usize..).map(|(row, id)| vec![id.to_string(), row.label.clone()]);
        files::write_csv(path, std::iter::once(vec!["ImageId".into(), "Label".into()]).chain(lines))?;
    }
    if let Some(path) = &args.preview {
        let seen = rows.iter().take(PREVIEWED).enumerate().map(|(sample, row)| {
            (
                pictures::grey(set.image(sample), set.size),
                format!("{} {:.0}%", row.label, row.confidence * 100.0),
            )
        });
        pictures::write_sheet(
            path,
            "What the network saw, and its answers",
            PREVIEW_COLUMNS,
            &seen.collect::<Vec<_>>(),
        )?;
        console.notice(format!("preview  {}", path.display()));
    }
    Ok(())
}

fn text(rows: &[Row], inputs: &[Input], width: Option<usize>) -> String {
    let cells = rows.iter().map(|row| {
        vec![
            row.source.clone(),
            row.position.to_string(),
            row.label.clone(),
            percent(row.confidence),
            row.runner_up.clone(),
            percent(row.runner_up_confidence),
        ]
    });
    let table = Table::new(["source", "#", "class", "confidence", "runner-up", ""], cells).text(width);
    let by_file = rows.chunk_by(|_, next| next.position > 1).zip(inputs);
    let readings =
        by_file.filter(|(digits, input)| input.is_picture && digits.len() > 1).map(|(digits, _)| {
            format!(
                "\n{} reads {}",
                digits[0].source,
                digits.iter().map(|row| row.label.as_str()).collect::<String>()
            )
        });
    table + &readings.collect::<String>()
}
