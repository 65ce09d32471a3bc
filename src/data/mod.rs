//! From users' files to a [`Dataset`] of bytes. A format is told by its content, not its name.
//! Whatever a reader decides, it says in its [`Notes`].

mod builtin;
pub mod classes;
mod csv;
mod dataset;
mod discover;
mod emnist;
mod folder;
mod found;
mod idx;
mod labels;
mod names;
mod numbers;
mod numpy;
mod parquet;
mod picture_set;
mod picture_table;
mod split;
pub mod warnings;
mod zipped;

use std::path::Path;

pub use classes::Classes;
pub use dataset::{Dataset, Images, Normalisation};
pub use folder::pictures as pictures_in;
pub use found::{Found, Notes, Options, Samples, Wanted};
pub use labels::Labels;
pub use names::numbers_in;
pub use numbers::shape_of;
pub use split::{held_out, hold_out, without_a_handful};

use crate::config::{Config, LabelCase, Prepare};
use crate::pictures::{MNIST_FILL, Preparation, common_fill};
use crate::{Error, Result};

/// What a table's label may be called, the surest first.
const LABEL_NAMES: [&str; 7] = ["label", "labels", "class", "target", "y", "digit", "category"];
/// Whether arrays hold centred strokes is judged from this many.
const PROBED: usize = 200;

/// Reads a file or a folder; without a path, the built-in MNIST.
pub fn read(path: Option<&Path>, options: &Options, wanted: Wanted) -> Result<Found> {
    match path {
        Some(path) => discover::read(path, options, wanted),
        None if options.split().is_none() => builtin::read(wanted),
        None => {
            Err(Error::usage("--split picks among the data sets in a folder")
                .fix("Name the folder with --data."))
        }
    }
}

/// A training set and its test set, with one list of classes.
#[derive(Clone, Debug)]
pub struct Data {
    pub train: Dataset,
    pub test: Option<Dataset>,
    pub origin: String,
    pub test_origin: Option<String>,
    /// What the files call the samples of the test set, or without one those of the training set.
    pub ids: Option<Vec<String>>,
    /// How pictures are prepared for a model of this data, if the settings record that.
    pub preparation: Option<Preparation>,
    /// Whether the page reader made some of the samples.
    pub has_photos: bool,
    /// The numbers by which the files know the classes, if those have been given names.
    pub class_numbers: Option<Vec<String>>,
    pub notes: Notes,
}

impl Data {
    pub fn load(config: &Config) -> Result<Self> {
        Self::load_for(config, None)?.with_two_classes()
    }

    pub fn with_two_classes(self) -> Result<Self> {
        if let [only] = &self.train.classes[..] {
            return Err(Error::new(format!("{} has only one class, `{only}`", self.origin))
                .fix("A classifier needs at least two."));
        }
        Ok(self)
    }

    /// Samples that are in memory already. Each label is an index into `classes`.
    pub fn in_memory(images: Images, labels: Vec<u32>, classes: Vec<String>, config: &Config) -> Self {
        let (mut notes, origin) = (Notes::default(), images.origin.clone());
        let preparation = config.prepare.map(|wanted| of_arrays(&images, wanted, &mut notes));
        let train = Dataset { labels: labels.into(), classes, ..images.unlabelled() };
        Self {
            train,
            test: None,
            origin,
            test_origin: None,
            ids: None,
            preparation,
            has_photos: false,
            class_numbers: None,
            notes,
        }
    }

    /// `model` is what a model that exists already asks of pictures: a size, and perhaps a preparation.
    pub fn load_for(config: &Config, model: Option<([usize; 2], Option<Preparation>)>) -> Result<Self> {
        let options = Options::of(&config.data_flags());
        let Found { train, mut test, mut notes } = read(config.data.as_deref(), &options, Wanted::Both)?;
        let train = train.or_else(|| test.take()).ok_or_else(|| Error::new("there are no samples"))?;
        let wanted = config.prepare.unwrap_or(Prepare::Raw);
        let (preparation, size) = match (&train, model) {
            (Samples::Arrays(images), _) => (of_arrays(images, wanted, &mut notes), images.size),
            (Samples::Pictures(_), Some((size, Some(preparation)))) => (preparation, size),
            (Samples::Pictures(pictures), Some((size, None))) => (pictures.choose(wanted, None)?.0, size),
            (Samples::Pictures(pictures), None) => {
                let sets: Vec<_> =
                    [pictures].into_iter().chain(test.as_ref().and_then(Samples::pictures)).collect();
                pictures.choose(wanted, picture_set::own_size(&sets)?)?
            }
        };
        if let Some(path) = &config.test_data {
            let (samples, mut own) = read(Some(path), &options, Wanted::Test)?.test_part()?;
            notes.gather(&mut own);
            test = Some(samples);
        }
        options.report_unused(&mut notes);

        let alphabet = train.alphabet();
        let train = train.prepare(preparation, size, alphabet)?;
        let mut test = test.map(|test| test.prepare(preparation, size, alphabet)).transpose()?;
        if let Some(unlabelled) = test.take_if(|test| test.labels.is_none() && config.test_data.is_none()) {
            notes.tell(format!(
                "{} has no labels, so it cannot be a test set; use `predict` to classify it",
                unlabelled.origin
            ));
        }
        let mut data = Self::of_images(train, test, config.label_case, config.class_names.as_deref(), notes)?;
        if let Some(test) = data.test.as_ref().filter(|_| config.data.is_some() || config.test_data.is_some())
        {
            data.notes.warnings.extend(warnings::about_test_set(&data.train, test));
        }
        Ok(Self { preparation: config.prepare.map(|_| preparation), ..data })
    }

    /// Settles the classes of labelled images. `class_names` is the argument of `--class-names`.
    pub fn of_images(
        mut train: Images,
        mut test: Option<Images>,
        case: LabelCase,
        class_names: Option<&str>,
        mut notes: Notes,
    ) -> Result<Self> {
        [&mut train].into_iter().chain(&mut test).for_each(|images| notes.gather(&mut images.notes));
        test.iter_mut().try_for_each(|test| fit_to_training_set(test, &mut train))?;
        let labels: Vec<&Labels> =
            [&train].into_iter().chain(&test).map(Images::labels).collect::<Result<_>>()?;
        let found = labels::classes(&labels, case, &mut notes)?;
        let names = match class_names {
            Some(given) => Some(classes::named(&found, &classes::given_names(given))?),
            None => labels[0].meanings.as_ref().and_then(|names| classes::named(&found, names).ok()),
        }
        .filter(|names| *names != found);

        let (origin, test_origin) = (train.origin.clone(), test.as_ref().map(|test| test.origin.clone()));
        let has_photos = [&train].into_iter().chain(&test).any(|images| images.has_photos);
        let ids = test.as_mut().unwrap_or(&mut train).ids.take();
        let settle = |images: Images| {
            images
                .labelled(&found)
                .map(|set| Dataset { classes: names.clone().unwrap_or(set.classes), ..set })
        };
        let (train, test) = (settle(train)?, test.map(settle).transpose()?);
        let class_numbers = names.map(|_| found);
        Ok(Self {
            train,
            test,
            origin,
            test_origin,
            ids,
            preparation: None,
            has_photos,
            class_numbers,
            notes,
        })
    }

    /// Numbers the labels as a model with these classes does. If the data has classes that the model
    /// lacks, it is left as it is, and their names are the error.
    pub fn take_classes(&mut self, model: Classes) -> std::result::Result<(), Vec<String>> {
        let outputs = model
            .indices_of(Classes { names: &self.train.classes, numbers: self.class_numbers.as_deref() })?;
        for set in [&mut self.train].into_iter().chain(&mut self.test) {
            set.labels = set.labels.iter().map(|&label| outputs[label as usize]).collect::<Vec<_>>().into();
            set.classes = model.names.into();
        }
        self.class_numbers = model.numbers.map(Vec::from);
        Ok(())
    }
}

/// Arrays are never altered. What they hold tells how pictures must be prepared to look like them.
fn of_arrays(images: &Images, wanted: Prepare, notes: &mut Notes) -> Preparation {
    match (wanted, common_fill(images.spread(PROBED), images.size)) {
        (Prepare::Raw, _) | (Prepare::Auto, None) => Preparation::Raw,
        (_, Some(fill)) => Preparation::Digits { fill },
        (Prepare::Digits, None) => {
            notes.warn(format!(
                "--prepare digits changes only pictures, and the samples of {} do not look like centred strokes on black",
                images.origin
            ));
            Preparation::Digits { fill: MNIST_FILL }
        }
    }
}

fn fit_to_training_set(test: &mut Images, train: &mut Images) -> Result<()> {
    let ([height, width], [test_height, test_width]) = (train.size, test.size);
    if test.size != train.size && test.size != [1, height * width] {
        return Err(Error::new(format!(
            "the training images are {height}×{width}, and those of {} are {test_height}×{test_width}",
            test.origin
        ))
        .fix("Give a test set of the same kind."));
    }
    test.size = train.size;
    if let (Some(own), Some(known)) = (&mut test.labels, &mut train.labels) {
        own.spell_like(known);
    }
    let (known, own) = (train.labels()?, test.labels()?);
    if own.numbered(&known.names).is_err_and(|unknown| unknown.len() == own.names.len()) {
        return Err(Error::new(format!("{} has none of the training set's classes", test.origin))
            .fix("Give a test set with the same labels."));
    }
    Ok(())
}
