//! What a model was trained on before it is fine-tuned: found again, read, and recorded in `original.json`.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::settings::stored_config;
use super::{CONFIG_FILE, folder_of};
use crate::config::Config;
use crate::data::{Data, Dataset, hold_out};
use crate::network::{Model, Provenance};
use crate::scoring::{Evaluation, shows_skill};
use crate::{Error, Result, files};

const FILE: &str = "original.json";
/// A model that does not say what it was trained on is tried on so many of MNIST's training samples.
const PROBED: usize = 500;

/// `original.json`, with which a fine-tuned run can do without the run that it started from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineage {
    /// The settings that read each earlier data set, the first first.
    pub sources: Vec<Config>,
    /// The checksums of the original test samples that have been trained on.
    pub trained_on: BTreeSet<u32>,
    /// The accuracy on the original test set before fine-tuning.
    pub accuracy_before: Option<f64>,
    /// The fingerprint of the samples that are replayed.
    pub replayed: Option<u32>,
}

impl Lineage {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(FILE);
        file.exists().then(|| files::read_json(&file)).transpose()
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::write_json(&folder.join(FILE), self)
    }

    /// The data sets that came before the run in a folder.
    pub fn before(folder: &Path) -> Result<Self> {
        if let Some(recorded) = Self::read(folder)? {
            return Ok(recorded);
        }
        // That the run of `--init` is older keeps a chain of runs from going round.
        let begun = |folder: &Path| folder.join(CONFIG_FILE).metadata().and_then(|file| file.modified()).ok();
        let init = stored_config(folder)?.init;
        let earlier = init
            .as_deref()
            .map(folder_of)
            .filter(|init| begun(init).is_some_and(|time| Some(time) < begun(folder)));
        earlier.map_or(Ok(Self::default()), Self::through)
    }

    /// The data sets of the run in a folder, and all before it.
    fn through(folder: &Path) -> Result<Self> {
        let Self { mut sources, trained_on, .. } = Self::before(folder)?;
        sources.push(stored_config(folder)?.with_absolute_paths()?);
        Ok(Self { sources, trained_on, ..Self::default() })
    }

    /// All that a model is known to have been trained on.
    pub fn of(model: &Model) -> Self {
        match &model.provenance {
            Provenance::Run(folder) => Self::through(folder).unwrap_or_default(),
            Provenance::Files(sources) => Self { sources: sources.clone(), ..Self::default() },
            Provenance::Unknown | Provenance::Memory(_) => Self::default(),
        }
    }
}

/// The data that a model knew before it is fine-tuned, with the model's classes.
pub struct Original {
    pub lineage: Lineage,
    pub name: String,
    /// What the model was trained on.
    pub train: Dataset,
    /// What it was fine-tuned on since.
    pub additions: Vec<Dataset>,
    /// Samples that were held out of `train`.
    pub validation: Option<Dataset>,
    /// The test set, or else the validation set, and its name.
    pub test: Option<(Dataset, String)>,
}

impl Original {
    /// Reads the first data set of a lineage that has the model's classes, and any later ones. If the
    /// lineage has none and the model knows MNIST, that is taken.
    pub fn find(model: &Model, mut lineage: Lineage, replay_data: Option<&Path>) -> Result<Self> {
        if let Some(path) = replay_data {
            let recorded = lineage.sources.first().cloned().unwrap_or_default();
            let named =
                Config { data: Some(path.into()), test_data: None, ..recorded }.with_absolute_paths()?;
            lineage.sources.splice(..lineage.sources.len().min(1), [named]);
        }
        let mut sets = lineage.sources.iter().map(|config| read(model, config));
        let mut problem = None;
        while let Some(first) = sets.next() {
            match first.and_then(covering_all_classes) {
                Ok(original) => {
                    let additions = sets.flatten().map(|later| later.train).collect();
                    return Ok(Self { additions, lineage, ..original });
                }
                Err(why) if replay_data.is_some() => return Err(why),
                Err(why) => drop(problem.get_or_insert(why)),
            }
        }
        if let Provenance::Memory(train) = &model.provenance {
            let name = "the samples that it was trained on".into();
            return Ok(Self {
                lineage,
                name,
                train: train.clone(),
                additions: Vec::new(),
                validation: None,
                test: None,
            });
        }
        let knows = |mnist: &Self| {
            let probe = mnist.train.scattered(PROBED);
            Evaluation::on_cpu(model, &probe).is_ok_and(|scored| shows_skill(scored.accuracy, &probe))
        };
        let mnist = read(model, &Config::default()).and_then(covering_all_classes).ok().filter(knows);
        let mnist = mnist.ok_or_else(|| {
            problem
                .unwrap_or(Error::new("the model is not in a run's folder, so its training data is unknown"))
        })?;
        Ok(Self { lineage: Lineage { sources: vec![Config::default()], ..lineage }, ..mnist })
    }

    /// Notes which test samples are among these, which are about to be trained on.
    pub fn note_training_on(&mut self, samples: &Dataset) {
        let trained: HashSet<&[u8]> = samples.pixels.chunks(samples.pixels_each()).collect();
        let images = self.test.iter().flat_map(|(test, _)| test.pixels.chunks(test.pixels_each()));
        self.lineage.trained_on.extend(images.filter(|image| trained.contains(image)).map(files::checksum));
    }

    /// The test samples that have never been trained on, if there are any.
    pub fn unseen(&self) -> Option<Unseen> {
        let (test, name) = self.test.as_ref()?;
        Some(Unseen::of(test, name, &self.lineage.trained_on)).filter(|unseen| !unseen.samples.is_empty())
    }
}

/// A test set without the samples that fine-tuning has trained on.
#[derive(Clone)]
pub struct Unseen {
    pub samples: Dataset,
    pub name: String,
    /// Each sample's index in the whole set.
    pub places: Vec<usize>,
    pub left_out: usize,
}

impl Unseen {
    pub fn of(test: &Dataset, name: &str, trained_on: &BTreeSet<u32>) -> Self {
        let kept = test.image_checksums().enumerate().filter(|(_, checksum)| !trained_on.contains(checksum));
        let places: Vec<usize> = kept.map(|(place, _)| place).collect();
        let left_out = test.len() - places.len();
        Self { samples: test.select(places.iter().copied()), name: name.into(), places, left_out }
    }
}

fn read(model: &Model, config: &Config) -> Result<Original> {
    let Data { train, test, origin, test_origin, .. } = model.read_data(config)?;
    if train.classes != model.classes {
        return Err(Error::new(format!("{origin} has classes that the model lacks")));
    }
    let (train, validation) = hold_out(&train, config)?;
    let test = test.map(|test| (test, format!("{}, test set", test_origin.as_ref().unwrap_or(&origin))));
    let test = test.or_else(|| Some((validation.clone()?, format!("{origin}, validation set"))));
    Ok(Original { lineage: Lineage::default(), name: origin, train, additions: Vec::new(), validation, test })
}

/// A class of which the original has only test samples was never known, so it cannot be forgotten.
fn covering_all_classes(original: Original) -> Result<Original> {
    let sets = [&original.train]
        .into_iter()
        .chain(&original.validation)
        .chain(original.test.iter().map(|(test, _)| test));
    if sets.flat_map(|set| set.labels.iter()).collect::<HashSet<_>>().len() < original.train.classes.len() {
        return Err(Error::new(format!("{} lacks some of the model's classes", original.name)));
    }
    Ok(original)
}
