//! `predict`.

mod crops;
mod readings;

use std::path::{Path, PathBuf};

use super::console::Console;
use super::eval::{open_named, scoring_mode};
use crate::config::{Backend, DataFlags, DeviceFlags, ImportFlags, Prepare};
use crate::data::{Dataset, Notes};
use crate::eval::input::{self, Input, Layout};
use crate::files::Receipt;
use crate::network::Model;
use crate::pictures::Preparation;
use crate::report::pictures;
use crate::report::preview::{self, Photo};
use crate::scoring::predict;
use crate::text::count;
use crate::{Error, Result, engine, files};
use readings::Readings;

/// Fewer samples than this are done on the CPU before a GPU has started.
const WORTH_A_GPU: usize = 2000;
const PREVIEWED_SAMPLES: usize = 200;
const PREVIEWED_PHOTOS: usize = 48;

/// Classify pictures, or the samples of a data file
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Examples:
  mnist-gpu predict my-run photo.jpg --preview seen.png
  mnist-gpu predict my-run scans/
  mnist-gpu predict my-run test.csv --csv submission.csv"
)]
pub struct Args {
    /// A run's folder, a checkpoint, a PyTorch state dict or an ONNX file
    #[arg(value_name = "CHECKPOINT_OR_RUN")]
    checkpoint: PathBuf,
    /// PNG, JPEG, BMP, WebP or PGM pictures, folders of them, or data files
    #[arg(value_name = "FILE", required_unless_present_any = ["data", "test_data"])]
    files: Vec<PathBuf>,
    /// A data file or folder to classify, as an alternative to FILE
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The test part of a data set, in any form that `train` reads
    #[arg(long, value_name = "PATH")]
    test_data: Option<PathBuf>,
    /// Which of several data sets in the folder of --test-data
    #[arg(long, value_name = "NAME", requires = "test_data")]
    split: Option<String>,
    /// A table's label column, which is left out of the pixels
    #[arg(long, value_name = "NAME|first|last")]
    label_column: Option<String>,
    /// How pictures become samples
    #[arg(long)]
    prepare: Option<Prepare>,
    /// Names for numbered classes, or `fashion` for Fashion-MNIST's
    #[arg(long, value_name = "A,B,...")]
    class_names: Option<String>,
    /// Save a PNG of the digits found, and what the network saw [without a name: preview.png]
    #[arg(long, value_name = "FILE.png", num_args = 0..=1, default_missing_value = "preview.png")]
    preview: Option<PathBuf>,
    /// Write Kaggle's ImageId,Label, with the table's ids or the files' names [without a name: submission.csv]
    #[arg(long, value_name = "FILE.csv", num_args = 0..=1, default_missing_value = "submission.csv")]
    csv: Option<PathBuf>,
    /// Save each sample that the network was given as a PNG, in a folder for each answer
    #[arg(long, value_name = "DIR")]
    crops: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    import: ImportFlags,
}

impl Args {
    fn data_flags(&self) -> DataFlags {
        DataFlags {
            label_column: self.label_column.clone(),
            prepare: self.prepare,
            class_names: self.class_names.clone(),
            ..DataFlags::default()
        }
    }
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    args.csv.iter().try_for_each(|path| {
        files::check_replaceable(path, "--csv", |bytes| Receipt::of(path).is_for(bytes))
    })?;
    args.preview
        .iter()
        .try_for_each(|path| files::check_replaceable(path, "--preview", preview::is_preview))?;
    args.crops.iter().try_for_each(|folder| crops::check_folder(folder))?;
    let data_flags = args.data_flags();
    // A state dict is tried on the input too, in case that has labels.
    let first_input = args.test_data.iter().chain(&args.data).chain(&args.files).next().cloned();
    let evidence = DataFlags { data: first_input, split: args.split.clone(), ..data_flags.clone() };
    let model = open_named(&args.checkpoint, &args.import, &evidence)?.model;
    let mut read =
        input::read_all(&[args.files.as_slice(), args.data.as_slice()].concat(), &model, &data_flags);
    let with_split = DataFlags { split: args.split.clone(), ..data_flags };
    read.extend(args.test_data.iter().map(|path| Input::read_set(path, &model, &with_split)));
    if let [Err(only)] = &read[..] {
        return Err(only.clone());
    }
    let total = read.len();
    let mut inputs: Vec<Input> =
        read.into_iter().filter_map(|input| input.map_err(|error| Console::error(&error)).ok()).collect();
    let unread = total - inputs.len();
    let failure = || Error::new(format!("{unread} of {total} files gave no prediction"));
    if inputs.is_empty() {
        return Err(failure());
    }

    let (mut notes, mut pixels, mut lengths) = (Notes::default(), Vec::new(), Vec::new());
    for input in &mut inputs {
        notes.gather(&mut input.notes);
        lengths.push(input.pixels.len() / model.image_size().iter().product::<usize>());
        // The first file's are taken over, since a large table would otherwise be held twice.
        let own = std::mem::take(&mut input.pixels);
        if pixels.is_empty() { pixels = own } else { pixels.extend(own) }
    }
    if args.label_column.is_some()
        && inputs.iter().all(|input| matches!(input.layout, Layout::Picture { .. }))
    {
        notes.warn("--label-column is ignored: it is for tables");
    }
    let set = predict::as_set(model.image_size(), pixels);
    let mut flags = args.device.clone();
    if set.len() < WORTH_A_GPU
        && flags.device.is_none()
        && flags.engine.is_none()
        && flags.precision.is_none()
    {
        flags.backend.get_or_insert(Backend::Cpu);
    }
    let device = console.open_device(&flags)?;
    console.notes(&notes);
    let predictor = engine::predictor(&device, scoring_mode(&device, &flags)?, &model, set.len())?;
    let answers = predict::classify(predictor.as_ref(), model.classes.len(), &set, console.json)?;
    let readings = Readings::new(&model.classes, &inputs, &lengths, &answers);

    let mut written = None;
    if let Some(path) = &args.csv {
        let mut lines = 0;
        files::write_csv(path, readings.submission().inspect(|_| lines += 1))?.iter().for_each(Console::warn);
        Receipt::keep(path);
        written = Some(format!("{} predictions written to {}", count(lines - 1), path.display()));
    }
    if let Some(folder) = &args.crops {
        crops::write(folder, &readings, &set)?;
        console.notice(format!("crops    {}", folder.display()));
    }
    if let Some(path) = &args.preview {
        write_preview(path, args, &model, &readings, &set, console)?;
    }
    console.result(&readings, |width| written.unwrap_or_else(|| readings.text(width)))?;
    if unread > 0 { Err(failure()) } else { Ok(()) }
}

fn write_preview(
    path: &Path,
    args: &Args,
    model: &Model,
    readings: &Readings,
    set: &Dataset,
    console: Console,
) -> Result<()> {
    let flags = args.data_flags();
    let is_searched = model.preparation(flags.prepare.unwrap_or_default()) != Preparation::Raw;
    let photos: Vec<_> =
        readings.files.iter().filter(|file| is_searched && file.places().is_some()).collect();
    let photo = |nth: usize| {
        let (file, (picture, page)) =
            (photos[nth], input::read_page(&photos[nth].input.path, model, &flags)?);
        let answers = file.rows().map(|row| (row.label.into(), row.uncertain)).collect();
        Ok(Photo { image: picture.image, page, answers, caption: file.name().into() })
    };
    let rows = readings.files.iter().flat_map(|file| file.rows()).filter(|row| row.class.is_some());
    let samples = rows.take(PREVIEWED_SAMPLES).enumerate().map(|(sample, row)| {
        (
            pictures::grey(set.image(sample), set.size),
            format!("{} {:.0}%", pictures::one_line(row.label), row.confidence * 100.0),
        )
    });
    preview::write(path, photos.len().min(PREVIEWED_PHOTOS), photo, &samples.collect::<Vec<_>>())?;
    let is_partial = photos.len() > PREVIEWED_PHOTOS || set.len() > PREVIEWED_SAMPLES;
    let extent = format!(", of at most {PREVIEWED_PHOTOS} pictures and {PREVIEWED_SAMPLES} samples");
    console.notice(format!("preview  {}{}", path.display(), if is_partial { &extent } else { "" }));
    Ok(())
}
