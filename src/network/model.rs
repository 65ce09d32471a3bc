//! A network with its weights, and all that is needed to use it.

use std::path::Path;

use super::{NamedTensor, Network, Provenance, Tensors};
use crate::config::{Activation, Config, ConvLayer, Prepare};
use crate::data::{Classes, Data, Normalisation, classes};
use crate::pictures::{Alphabet, MNIST_FILL, Page, Preparation};
use crate::{Error, Result, limits};

/// Sets of strokes on black are darker than this on average: MNIST 0.13, Fashion-MNIST 0.29.
const STROKES_MEAN: f32 = 0.25;

/// A trained network, with all that is needed to use it.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(crate) network: Network,
    pub(crate) weights: Tensors,
    pub(crate) normalisation: Normalisation,
    pub(crate) classes: Vec<String>,
    /// The numbers by which its data knows the classes, if those were given names.
    pub(crate) class_numbers: Option<Vec<String>>,
    /// `None` if the checkpoint does not say.
    pub(crate) preparation: Option<Preparation>,
    /// What the last layer has been divided by, if it is calibrated.
    pub(crate) temperature: Option<f32>,
    pub(crate) provenance: Provenance,
}

impl Model {
    /// With classes that are numbered from 0, and no record of its training.
    pub(crate) fn new(network: Network, weights: Tensors, normalisation: Normalisation) -> Self {
        let classes = classes::numbered(network.classes());
        Self {
            network,
            weights,
            normalisation,
            classes,
            class_numbers: None,
            preparation: None,
            temperature: None,
            provenance: Provenance::Unknown,
        }
    }

    /// The names of the classes, in the order of the network's outputs.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The height and width of the images that it takes.
    pub fn image_size(&self) -> [usize; 2] {
        self.network.image_size()
    }

    /// Each layer's tensors, from the input to the classes, as its checkpoint names them.
    pub fn tensors(&self) -> &[NamedTensor] {
        &self.weights.0
    }

    /// Its convolutions and pools, which come before the dense layers.
    pub fn conv(&self) -> Vec<ConvLayer> {
        self.network.conv()
    }

    /// What follows each hidden layer and convolution; `None` if there is none.
    pub fn activation(&self) -> Option<Activation> {
        self.network.activation()
    }

    /// How pixels become the first layer's input.
    pub fn normalisation(&self) -> Normalisation {
        self.normalisation
    }

    /// What calibration divided the last layer by; `None` if it was not calibrated.
    pub fn temperature(&self) -> Option<f32> {
        self.temperature
    }

    /// Folds another temperature into the last layer, in place of the one it has.
    pub(crate) fn at_temperature(mut self, temperature: Option<f32>) -> Self {
        let factor = self.temperature.unwrap_or(1.0) / temperature.unwrap_or(1.0);
        let classifier = self.weights.classifier_mut().iter_mut();
        classifier.flat_map(|tensor| &mut tensor.values).for_each(|value| *value *= factor);
        Self { temperature, ..self }
    }

    /// The folder of the run that made it, if it was opened from there.
    pub(crate) fn run_folder(&self) -> Option<&Path> {
        if let Provenance::Run(folder) = &self.provenance { Some(folder) } else { None }
    }

    pub(crate) fn class_list(&self) -> Classes<'_> {
        Classes { names: &self.classes, numbers: self.class_numbers.as_deref() }
    }

    /// The argument of `--class-names` as it applies to data. Where it gave the order of a state dict's
    /// numbered outputs, the data's labels mean what they say.
    pub(crate) fn names_for_data<'a>(&self, class_names: Option<&'a str>) -> Option<&'a str> {
        let is_shuffled =
            classes::are_numbers(&self.classes) && classes::sorted(self.classes.clone()) != self.classes;
        class_names.filter(|names| !is_shuffled || classes::given_names(names) != self.classes)
    }

    /// Reads data for fine-tuning, as this model's own was read.
    pub(crate) fn read_data(&self, config: &Config) -> Result<Data> {
        let preparation = self.preparation.map(|_| self.preparation(config.prepare.unwrap_or_default()));
        let class_names = self.names_for_data(config.class_names.as_deref()).map(String::from);
        self.fitted(Data::load_for(
            &Config { class_names, ..config.clone() },
            Some((self.image_size(), preparation)),
        )?)
    }

    /// Gives data this model's image size, and its classes too unless the data has others.
    pub(crate) fn fitted(&self, mut data: Data) -> Result<Data> {
        self.check_image_size(data.train.size).map_err(|why| {
            Error::new(format!("the model to start from does not fit {}: {why}", data.origin))
                .fix("Give data of its size, or train a new model.")
        })?;
        [&mut data.train].into_iter().chain(&mut data.test).for_each(|set| set.size = self.image_size());
        match data.take_classes(self.class_list()) {
            Ok(()) => Ok(data),
            Err(_) => data.with_two_classes(),
        }
    }

    /// Refuses what no checkpoint may hold. The error continues "it".
    pub(crate) fn check(&self) -> std::result::Result<(), String> {
        let (classes, Normalisation { mean, std }) = (self.classes.len(), self.normalisation);
        if classes != self.network.classes()
            || self.class_numbers.as_ref().is_some_and(|numbers| numbers.len() != classes)
        {
            Err("has class names that do not match its layers".into())
        } else if classes > limits::CLASSES {
            Err(format!("has {classes} classes, and the limit is {}", limits::CLASSES))
        } else if !(mean.is_finite() && std.is_finite() && std > 0.0) {
            Err(format!(
                "has an input mean of {mean} and a standard deviation of {std}, which must be above 0"
            ))
        } else if !self.weights.is_finite() {
            Err("has weights that are NaN or infinite".into())
        } else {
            Ok(())
        }
    }

    /// Records how the data was read, so that other data is read alike.
    pub(crate) fn trained_on(self, data: &Data) -> Self {
        Self { preparation: data.preparation, class_numbers: data.class_numbers.clone(), ..self }
    }

    /// The mean brightness of its training set. A mean of exactly 0 or one half is a habit of PyTorch
    /// tutorials, and no measurement.
    pub(crate) fn measured_mean(&self) -> Option<f32> {
        Some(self.normalisation.mean).filter(|mean| ![0.0, 0.5].contains(mean))
    }

    /// How pictures become its samples. Without a record, the brightness of its training set decides.
    pub(crate) fn preparation(&self, wanted: Prepare) -> Preparation {
        let is_bright = self.measured_mean().is_some_and(|mean| mean > STROKES_MEAN);
        match (wanted, self.preparation) {
            (Prepare::Raw, _) => Preparation::Raw,
            (Prepare::Digits, None | Some(Preparation::Raw)) => Preparation::Digits { fill: MNIST_FILL },
            (_, Some(recorded)) => recorded,
            (_, None) if is_bright => Preparation::Raw,
            (_, None) => Preparation::DigitsUnlessDark,
        }
    }

    pub(crate) fn alphabet(&self) -> Alphabet {
        Alphabet::of(&self.classes)
    }

    /// The error continues a sentence that the picture's name begins.
    pub(crate) fn read_page(&self, picture: &image::RgbImage, wanted: Prepare) -> Result<Page> {
        self.preparation(wanted).read(picture, self.image_size(), self.alphabet())
    }

    /// Takes the argument of `--class-names`.
    pub(crate) fn name_classes(&mut self, names: &str) -> Result<()> {
        let numbers = self.class_numbers.get_or_insert_with(|| self.classes.clone());
        self.classes = classes::named(numbers, &classes::given_names(names))?;
        Ok(())
    }

    pub(crate) fn check_image_size(&self, size: [usize; 2]) -> Result<()> {
        let ([height, width], [data_height, data_width]) = (self.image_size(), size);
        // A table of pixels does not say how they were arranged.
        let flat = (height == 1 || data_height == 1) && height * width == data_height * data_width;
        if self.image_size() == size || flat {
            return Ok(());
        }
        Err(Error::new(format!(
            "it takes {height}×{width} images, and the data has {data_height}×{data_width}"
        )))
    }
}
