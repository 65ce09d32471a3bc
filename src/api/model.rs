//! A model's ways in and out: files, Burn modules and predictions.

use std::path::Path;

use burn::nn::Linear;
use burn::tensor::{Device, Tensor};

use super::{Predictor, class_names};
use crate::config::{Activation, Backend, Config, DataFlags};
use crate::eval::input::{Input, Layout};
use crate::eval::transcript::{TextRow, Transcript};
use crate::network::{BurnModel, Matrices, NamedTensor, Tensors};
use crate::{Error, Model, Normalisation, Prediction, Result, checkpoint, interchange};

impl Model {
    /// Opens a `model.safetensors`, or the folder of a run. A PyTorch state dict or an ONNX file is tried on
    /// MNIST, to establish what it does not record.
    ///
    /// # Errors
    ///
    /// If the file is missing, damaged or of a newer format, or is a state dict that does not know MNIST.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::import(path, &Config::default())
    }

    /// As [`Model::load`], with settings that say how to read a PyTorch state dict: `input_mean`, `input_std`,
    /// `activation`, `layers`, `conv` and `class_names`. What they leave open is established on their `data`.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or no reading of the state dict clearly fits the data.
    pub fn import(path: impl AsRef<Path>, config: &Config) -> Result<Self> {
        interchange::open(path.as_ref(), &config.import_flags(), &config.data_flags())
            .map(|loaded| loaded.model)
    }

    /// Writes the model as safetensors, replacing `path` in one step.
    ///
    /// # Errors
    ///
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        checkpoint::save(self, path.as_ref())
    }

    /// Writes the model as ONNX, as the `export` command does.
    ///
    /// # Errors
    ///
    /// If the file cannot be written.
    pub fn export_onnx(&self, path: impl AsRef<Path>) -> Result<()> {
        interchange::onnx::write(self, path.as_ref())
    }

    /// A copy as a Burn module on any device. With autodiff, Burn's optimizers can train it on.
    pub fn to_burn(&self, device: &Device) -> BurnModel {
        BurnModel::new(&self.network, self.normalisation, &Matrices::upload(&self.weights, device))
    }

    /// Copies an MLP of Burn's layers, from the input to the classes, with `activation` after all
    /// but the last. Its classes are numbered from 0.
    ///
    /// # Errors
    ///
    /// If a layer does not feed the next, the first does not take images of this height and width,
    /// or a number is not finite.
    pub fn from_linears(
        layers: &[Linear],
        activation: Activation,
        normalisation: Normalisation,
        image_size: [usize; 2],
    ) -> Result<Self> {
        fn read<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
            let data = tensor.try_into_data().map_err(|cause| Error::device(&cause.to_string()))?;
            Ok(data.iter::<f32>().collect())
        }
        let mut weights = Tensors(Vec::new());
        for (number, layer) in layers.iter().enumerate() {
            let [inputs, outputs] = layer.weight.val().dims();
            let bias = layer.bias.as_ref().map_or(Ok(vec![0.0; outputs]), |bias| read(bias.val()))?;
            let weight = read(layer.weight.val().transpose())?;
            let named =
                |name, shape, values| NamedTensor { name: format!("layers.{number}.{name}"), shape, values };
            weights.0.extend([
                named("weight", vec![outputs, inputs], weight),
                named("bias", vec![bias.len()], bias),
            ]);
        }
        let network = weights.plain_network(&[], image_size, activation).ok_or_else(|| {
            let shapes: Vec<_> = layers.iter().map(|layer| layer.weight.val().dims()).collect();
            Error::new(format!("layers of {shapes:?} do not form an MLP on images of {image_size:?}"))
                .fix("The first must take height × width inputs, and each must feed the next.")
        })?;
        let model = Self::new(network, weights, normalisation);
        model.check().map(|()| model).map_err(|problem| Error::new(format!("the model {problem}")))
    }

    /// Names its classes, in the order of its outputs.
    ///
    /// # Errors
    ///
    /// Unless there is one name for each, and all differ.
    pub fn with_classes(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let model = Self {
            classes: class_names(names)?,
            class_numbers: self.class_numbers.or(Some(self.classes)),
            ..self
        };
        model.check().map(|()| model).map_err(|problem| Error::new(format!("the model {problem}")))
    }

    /// Classifies images of [`Model::image_size`], given one after the other as rows of grey
    /// bytes. It runs on the CPU, which is done before a GPU has started. For many calls, a
    /// [`Predictor`] is quicker.
    ///
    /// # Errors
    ///
    /// If `pixels` is not one or more whole images.
    pub fn predict(&self, pixels: &[u8]) -> Result<Vec<Prediction>> {
        Predictor::new(self, Backend::Cpu)?.predict(pixels)
    }

    /// Classifies the digits in a picture in reading order, or the samples of a data file.
    /// Pictures are prepared as they were in training.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, does not fit the model, or shows no digit.
    pub fn predict_file(&self, path: impl AsRef<Path>) -> Result<Vec<Prediction>> {
        self.predict(&Input::read(path.as_ref(), self, &DataFlags::default())?.pixels)
    }

    /// Reads a picture as text, from the top row down, with its decimal points, minus signs and gaps.
    ///
    /// # Errors
    ///
    /// If the file is not a picture that can be read, or shows no digit.
    pub fn read_text(&self, path: impl AsRef<Path>) -> Result<Vec<TextRow>> {
        let Input { path, pixels, layout, .. } = Input::read(path.as_ref(), self, &DataFlags::default())?;
        let Layout::Picture { places, .. } = layout else {
            return Err(Error::file(&path, "is not a picture"));
        };
        let answers = Predictor::new(self, Backend::Cpu)?.answers(&pixels)?;
        Ok(Transcript { classes: &self.classes, answers: &answers }.rows(&places))
    }
}
