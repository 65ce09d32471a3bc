//! `model.safetensors`: the weights, and in the metadata all that is needed to use them.

use std::path::Path;

use super::tensors::{self, TensorFile};
use super::{CONFIG_FILE, Fingerprint, MODEL_FILE, folder_of, format_version_of, model_file};
use crate::config::ConvLayers;
use crate::data::Normalisation;
use crate::network::{Layer, Model, Network, Provenance, Tensors};
use crate::pictures::Preparation;
use crate::{Error, Result};

pub fn save(model: &Model, path: &Path) -> Result<()> {
    tensors::write(path, format_version_of(&model.network), &[("layers", &model.weights)], &metadata(model))
}

pub fn metadata(model: &Model) -> Vec<(&'static str, String)> {
    let mut metadata = vec![
        ("activation", model.activation().unwrap_or_default().to_string()),
        ("input_mean", model.normalisation.mean.to_string()),
        ("input_std", model.normalisation.std.to_string()),
        ("image_height", model.image_size()[0].to_string()),
        ("image_width", model.image_size()[1].to_string()),
        ("class_names", serde_json::Value::from(model.classes.clone()).to_string()),
    ];
    metadata.extend((!model.network.is_mlp()).then(|| ("conv", ConvLayers(model.conv()).to_string())));
    if format_version_of(&model.network) >= 3 {
        metadata.push(("layers", serde_json::json!(model.network.layers).to_string()));
    }
    metadata.extend(model.temperature.map(|temperature| ("temperature", temperature.to_string())));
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
    metadata
}

/// Opens a model file of ours, or a run's folder.
pub fn load(path: &Path) -> Result<Model> {
    from_file(path, &TensorFile::read(&model_file(path)?)?)
}

/// The model in a file that `path` stands for. It knows its run, unless it merely lies in the run's folder.
pub fn from_file(path: &Path, file: &TensorFile) -> Result<Model> {
    let (model, folder) = (parse(file)?, folder_of(path));
    match Fingerprint::disowns(folder, &model) {
        true if path.is_dir() => Err(Error::file(
            &path.join(MODEL_FILE),
            "is not the model that this run ended with: its checksum differs",
        )
        .fix("Put the run's own model back. To use this one, name the file instead of the folder.")),
        false if folder.join(CONFIG_FILE).exists() => {
            Ok(Model { provenance: Provenance::Run(folder.into()), ..model })
        }
        _ => Ok(model),
    }
}

fn parse(file: &TensorFile) -> Result<Model> {
    if file.text("progress").is_ok() {
        return Err(file
            .damaged("it holds a training state, which is only for resuming")
            .fix("Give the run's folder, or its model.safetensors."));
    }
    described(file, file.group("layers")?.ok_or_else(|| file.damaged("it has no layers"))?)
}

/// The model that has these weights, and is otherwise as a file's metadata says.
pub fn described(file: &TensorFile, weights: Tensors) -> Result<Model> {
    let image_size = [file.parse("image_height")?, file.parse("image_width")?];
    let network = if file.text("layers").is_ok() {
        let layers: Vec<Layer> = file.json("layers")?;
        let network = Network::chain(image_size, layers.iter().map(|layer| (layer.kind, layer.activation)));
        network.filter(|network| network.layers == layers && weights.fits(network))
    } else {
        let activation = file.text("activation")?;
        let activation = serde_json::from_value(activation.into())
            .map_err(|_| file.damaged(format!("its activation is `{activation}`")))?;
        let ConvLayers(conv) =
            file.text("conv").map_or(Ok(ConvLayers(Vec::new())), |_| file.parse("conv"))?;
        weights.plain_network(&conv, image_size, activation)
    };
    let network =
        network.ok_or_else(|| file.damaged("its layers do not fit its image size, or each other"))?;
    let model = Model {
        network,
        weights,
        normalisation: Normalisation { mean: file.parse("input_mean")?, std: file.parse("input_std")? },
        classes: file.json("class_names")?,
        class_numbers: file.text("class_numbers").ok().map(|_| file.json("class_numbers")).transpose()?,
        preparation: file.text("prepare").ok().map(|name| preparation(file, name)).transpose()?,
        temperature: file.text("temperature").ok().map(|_| temperature(file)).transpose()?,
        provenance: Provenance::Unknown,
    };
    model.check().map(|()| model).map_err(|problem| file.damaged(format!("it {problem}")))
}

fn temperature(file: &TensorFile) -> Result<f32> {
    match file.parse("temperature")? {
        temperature @ 1e-3..=1e3 => Ok(temperature),
        temperature => Err(file.damaged(format!("its `temperature` is {temperature}"))),
    }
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
