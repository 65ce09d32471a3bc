//! `export`.

use std::path::PathBuf;

use super::console::Console;
use super::eval::open_named;
use crate::config::{DataFlags, ImportFlags, Prepare};
use crate::interchange::onnx;
use crate::pictures::Preparation;
use crate::{Error, Result};

/// Write a model as ONNX
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "The input is f32 [N, 1, height, width], with pixels from 0 to 1. The output is the logits [N, classes].
A state dict is tried on --data, or else on MNIST, to infer what it does not record.

Example:
  mnist-gpu export my-run digits.onnx"
)]
pub struct Args {
    /// A run's folder, a checkpoint, a PyTorch state dict or an ONNX file
    model: PathBuf,
    /// The file to write
    #[arg(value_name = "FILE.onnx")]
    file: PathBuf,
    #[command(flatten)]
    import: ImportFlags,
    #[command(flatten)]
    data: DataFlags,
}

pub fn run(Args { model, file, import, data }: &Args, console: Console) -> Result<()> {
    if !file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
        return Err(Error::usage(format!(
            "{} does not end in .onnx, the format that `export` writes",
            file.display()
        ))
        .fix("Name the model first, and then the new file."));
    }
    if file.exists() && !onnx::is_export(file) {
        return Err(Error::usage(format!("{} exists, and is not an earlier export", file.display()))
            .fix("Give a new file name."));
    }
    let model = open_named(model, import, data)?.model;
    onnx::write(&model, file)?;
    let ([height, width], classes, name) = (model.image_size(), model.classes(), file.display().to_string());
    if model.preparation(Prepare::Auto) != Preparation::Raw {
        console.notice(format!(
            "{name} does not find digits in photos. They must first be cropped, made light on black and centred, as `predict --crops DIR` does."
        ));
    }
    let json = serde_json::json!({ "file": name, "image_size": [height, width], "classes": classes });
    console.result(&json, |_| {
        format!(
            "{name} takes `images` of [N, 1, {height}, {width}] from 0 to 1, and gives `logits` of [N, {}]",
            classes.len()
        )
    })
}
