//! `model.safetensors`: the weights, and in the metadata all that is needed to use them.

use std::path::Path;

use clap::ValueEnum;

use super::tensors::{self, TensorFile};
use super::{Assumptions, foreign, model_file};
use crate::config::Activation;
use crate::data::Normalisation;
use crate::network::Model;
use crate::pictures::Preparation;
use crate::{Error, Result, limits};

pub fn save(model: &Model, path: &Path) -> Result<()> {
    let mut metadata = vec![
        ("activation", model.activation.to_string()),
        ("input_mean", model.normalisation.mean.to_string()),
        ("input_std", model.normalisation.std.to_string()),
        ("image_height", model.image_size[0].to_string()),
        ("image_width", model.image_size[1].to_string()),
        ("class_names", serde_json::Value::from(model.classes.clone()).to_string()),
    ];
    metadata.extend(
        model
            .class_numbers
            .clone()
            .map(|numbers| ("class_numbers", serde_json::Value::from(numbers).to_string())),
    );
    match model.preparation {
        Some(Preparation::Raw) => metadata.push(("prepare", "raw".into())),
        Some(Preparation::Digits { fill }) => {
            metadata.extend([("prepare", "digits".into()), ("digit_fill", fill.to_string())])
        }
        Some(Preparation::DigitsUnlessDark) | None => {}
    }
    tensors::write(path, &[("layers", &model.weights)], &metadata)
}

pub struct Loaded {
    pub model: Model,
    /// Whether it is a bare state dict, whose classes are only numbers.
    pub foreign: bool,
}

/// Opens a model file, a run's folder, or a PyTorch state dict.
pub fn load(path: &Path, assumptions: &Assumptions) -> Result<Loaded> {
    let file = TensorFile::read(&model_file(path)?)?;
    let model = if file.is_ours() { ours(&file)? } else { foreign::model(&file, assumptions)? };
    let (widths, Normalisation { mean, std }) = (model.weights.widths(), model.normalisation);
    if model.image_size[0].checked_mul(model.image_size[1]) != Some(widths[0])
        || Some(&model.classes.len()) != widths.last()
        || model.class_numbers.as_ref().is_some_and(|numbers| numbers.len() != model.classes.len())
    {
        return Err(file.damaged("its image size or its class names do not match its layers"));
    }
    if model.classes.len() > limits::CLASSES {
        return Err(Error::file(
            path,
            format!("has {} classes, and the limit is {}", model.classes.len(), limits::CLASSES),
        )
        .fix("Check that its last layer is the classifier."));
    }
    if !(mean.is_finite() && std.is_finite() && std > 0.0) {
        return Err(Error::file(
            path,
            format!("cannot be used with an input mean of {mean} and a standard deviation of {std}"),
        )
        .fix("Both must be finite, and the deviation above 0."));
    }
    Ok(Loaded { model, foreign: !file.is_ours() })
}

fn ours(file: &TensorFile) -> Result<Model> {
    if file.text("progress").is_ok() {
        return Err(file
            .damaged("it is a state to resume from")
            .fix("Give the run's folder, or its model.safetensors."));
    }
    let activation = file.text("activation")?;
    Ok(Model {
        weights: file.numbered("layers")?.ok_or_else(|| file.damaged("it has no layers"))?,
        activation: Activation::from_str(activation, false)
            .map_err(|_| file.damaged(format!("its activation is `{activation}`")))?,
        normalisation: Normalisation { mean: file.parse("input_mean")?, std: file.parse("input_std")? },
        image_size: [file.parse("image_height")?, file.parse("image_width")?],
        classes: file.json("class_names")?,
        class_numbers: file.text("class_numbers").ok().map(|_| file.json("class_numbers")).transpose()?,
        preparation: file.text("prepare").ok().map(|name| preparation(file, name)).transpose()?,
    })
}

fn preparation(file: &TensorFile, name: &str) -> Result<Preparation> {
    match name {
        "raw" => Ok(Preparation::Raw),
        "digits" => match file.parse("digit_fill")? {
            fill @ 0.01..=1.0 => Ok(Preparation::Digits { fill }),
            fill => Err(file.damaged(format!("its `digit_fill` is {fill}"))),
        },
        _ => Err(file.damaged(format!("its `prepare` is `{name}`"))),
    }
}
