//! From users' files to a [`Dataset`] of bytes. A format is told by its content, not its name.

mod builtin;
mod csv;
mod dataset;
#[path = "../pictures/page.rs"]
pub mod digits;
mod discover;
mod folder;
mod idx;
#[path = "numpy.rs"]
mod npz;
mod numbers;
#[path = "../pictures/file.rs"]
pub mod picture;
#[path = "../formats.rs"]
pub mod source;
mod split;

use std::path::Path;

pub use dataset::{Dataset, Images, Normalisation, sort_classes};
pub use numbers::shape_of;
pub use split::hold_out;

use crate::{Error, Result};

/// What one path holds. At least one of the two is there.
#[derive(Debug, Default)]
pub struct Found {
    pub train: Option<Images>,
    pub test: Option<Images>,
}

/// Which parts to read. A path that holds only the other part is read all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Both,
    Test,
}

/// Reads a file or a folder; without a path, the built-in MNIST.
pub fn read(path: Option<&Path>, split: Option<&str>, wanted: Wanted) -> Result<Found> {
    match (path, split) {
        (Some(path), _) => discover::read(path, split, wanted),
        (None, None) => builtin::read(wanted),
        (None, Some(_)) => {
            Err(Error::usage("--split picks among the data sets in a folder")
                .fix("Name the folder with --data."))
        }
    }
}

/// The test part of what a path holds, or else all that it holds.
pub fn read_test(path: Option<&Path>, split: Option<&str>) -> Result<Images> {
    let found = read(path, split, Wanted::Test)?;
    found.test.or(found.train).ok_or_else(|| Error::new("there are no samples"))
}

/// A training set and its test set, with one list of classes.
#[derive(Clone, Debug)]
pub struct Data {
    pub train: Dataset,
    pub test: Option<Dataset>,
    /// Where it came from, and anything that the user should know about it.
    pub origin: String,
    pub notices: Vec<String>,
}

impl Data {
    pub fn load(config: &crate::Config) -> Result<Self> {
        let split = config.split.as_deref();
        let (train, mut test) = match read(config.data.as_deref(), split, Wanted::Both)? {
            Found { train: Some(train), test } => (train, test),
            Found { train: None, test } => (test.ok_or_else(|| Error::new("there are no samples"))?, None),
        };
        let mut notices = train.notices.clone();
        if let Some(path) = &config.test_data {
            test = Some(read_test(Some(path), split)?);
        } else if let Some(unlabelled) = test.take_if(|test| test.labels.is_none()) {
            notices.push(format!(
                "{} has no labels, so it is no test set; `predict` reads it",
                unlabelled.origin
            ));
        }

        let mut classes = train.class_names()?.to_vec();
        if let Some(test) = &mut test {
            if test.size != train.size
                && !(test.size[0] == 1 && test.size[1] == train.size[0] * train.size[1])
            {
                let ([h, w], [th, tw]) = (train.size, test.size);
                return Err(Error::new(format!(
                    "the training images are {h}×{w}, and those of {} are {th}×{tw}",
                    test.origin
                ))
                .fix("Give a test set of the same kind."));
            }
            test.size = train.size;
            let extra: Vec<String> =
                test.class_names()?.iter().filter(|name| !classes.contains(name)).cloned().collect();
            if extra.len() == test.class_names()?.len() {
                return Err(Error::new(format!("{} has none of the training set's classes", test.origin))
                    .fix("Give a test set with the same labels."));
            }
            if !extra.is_empty() {
                notices
                    .push(format!("the test set has classes that the training set lacks: {}", list(&extra)));
            }
            classes.extend(extra);
        }
        sort_classes(&mut classes);
        if classes.len() < 2 {
            return Err(Error::new(format!("{} has only one class, `{}`", train.origin, classes[0]))
                .fix("A classifier needs at least two."));
        }
        let origin = train.origin.clone();
        Ok(Self {
            train: train.labelled(&classes)?,
            test: test.map(|test| test.labelled(&classes)).transpose()?,
            origin,
            notices,
        })
    }
}

/// Names for a message: the first dozen, and how many more.
pub fn list(names: &[String]) -> String {
    let shown = names.iter().take(12).map(String::as_str).collect::<Vec<_>>().join(", ");
    if names.len() > 12 { format!("{shown} and {} more", names.len() - 12) } else { shown }
}

/// The runs of digits in a name, to sort `layer2` before `layer10`.
pub fn numbers_in(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
