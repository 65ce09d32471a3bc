//! The samples that `eval` scores a checkpoint on, read as its training data was.

use std::path::Path;

use super::describe_preparation;
use crate::checkpoint::original::{Lineage, Original, Unseen};
use crate::checkpoint::settings::stored_config;
use crate::checkpoint::{Fingerprint, JOURNAL_FILE};
use crate::config::{Config, DataFlags};
use crate::data::{self, Data, Dataset, Notes, Options, Wanted, classes, held_out, warnings};
use crate::network::Model;
use crate::text::{counted, list};
use crate::{Error, Result, files};

pub struct TestSet {
    pub samples: Dataset,
    pub name: String,
    /// Each sample's place in its files, from 0.
    pub places: Vec<usize>,
    /// What the files call their samples, by place.
    pub ids: Option<Vec<String>>,
    pub notes: Notes,
}

fn misfit(checkpoint: &Path, why: impl std::fmt::Display) -> Error {
    Error::file(checkpoint, format!("does not fit the data: {why}"))
        .fix("Name data of the kind that it was trained on, with --data.")
}

/// The `--limit` beyond which a sweep took the validation samples of all its settings.
fn common_limit(folder: &Path) -> Result<Option<usize>> {
    let path = folder.join(JOURNAL_FILE);
    if !path.exists() {
        return Ok(None);
    }
    let journal: serde_json::Value = files::read_json(&path)?;
    Ok(journal["common_limit"].as_u64().map(|limit| limit as usize))
}

impl TestSet {
    /// What the flags name, else what the run was tested on, else the built-in test set. A model whose
    /// classes are only numbers takes the names that the data has for them.
    pub fn of(checkpoint: &Path, model: &mut Model, flags: &DataFlags) -> Result<Self> {
        let (run, named) =
            (model.run_folder().map(Path::to_owned), flags.test_data.as_deref().or(flags.data.as_deref()));
        if let (Some(folder), None) = (&run, named) {
            let config = stored_config(folder)?;
            if config.data.is_some() || config.test_data.is_some() {
                return Self::of_run(checkpoint, folder, model, &config, flags);
            }
        }
        let mut set = Self::named(checkpoint, named, model, flags)?;
        let stored = run.filter(|_| named.is_some()).and_then(|folder| Fingerprint::read(&folder).ok()?);
        if stored.is_some_and(|stored| stored.train == set.samples.fingerprint()) {
            set.notes.warn(format!(
                "{} was trained on these samples, so its score is too high",
                checkpoint.display()
            ));
        }
        set.notes.warnings.extend(unlike_training_set(checkpoint, model, &set.samples));
        Ok(set)
    }

    pub fn label(&self, sample: usize) -> &str {
        &self.samples.classes[self.samples.labels[sample] as usize]
    }

    /// What its file calls a sample, or else its number there, from 1.
    pub fn sample_name(&self, sample: usize) -> String {
        let place = self.places[sample];
        self.ids.as_ref().and_then(|ids| ids.get(place).cloned()).unwrap_or_else(|| (place + 1).to_string())
    }

    /// Whether both are the same samples in the same order. Each model may have had the photos prepared
    /// in its own way, and may have its own names or its own order for the classes.
    pub fn has_samples_of(&self, other: &Self) -> bool {
        let are_the_same_files = self.name == other.name && self.places == other.places;
        self.samples.len() == other.samples.len()
            && (are_the_same_files || self.samples.pixels == other.samples.pixels)
            && (self.samples.labels == other.samples.labels
                || (0..self.samples.len()).all(|sample| self.label(sample) == other.label(sample)))
    }

    /// The run's own test set, or its validation set, or the test set of the model that it fine-tuned, or else
    /// its training set.
    fn of_run(
        checkpoint: &Path,
        folder: &Path,
        model: &Model,
        config: &Config,
        flags: &DataFlags,
    ) -> Result<Self> {
        let read = if config.init.is_some() { model.read_data(config) } else { Data::load(config) };
        let has_own_test_set = Fingerprint::read(folder)?
            .map_or(read.as_ref().is_ok_and(|data| data.test.is_some()), |stored| stored.test.is_some());
        if config.init.is_some() && config.validation == Some(0) && !has_own_test_set {
            let original = Original::find(model, Lineage::before(folder)?, None);
            if let Some(unseen) = original.ok().and_then(|original| original.unseen()) {
                return Ok(Self::of_original(unseen));
            }
        }
        let mut data = read?;
        if let Some(change) = Fingerprint::of(&data).change_from(folder)? {
            return Err(Error::new(format!("{} has changed: {}", data.origin, change.error(folder)))
                .fix("Restore it, or name samples that the run has not seen with --data."));
        }
        let (samples, places, name) = match data.test {
            Some(test) => {
                let places = (0..test.len()).collect();
                (test, places, format!("{}, test set", data.test_origin.unwrap_or(data.origin)))
            }
            None => {
                let limit = common_limit(folder)?.or(config.limit);
                let held = held_out(&data.train, &Config { limit, ..config.clone() })?;
                let places: Vec<usize> = (0..held.len()).filter(|&place| held[place]).collect();
                if places.is_empty() {
                    data.notes.warn(format!(
                        "{} has neither a test set nor a validation set, so it is scored on what it was trained on; name other samples with --data",
                        checkpoint.display()
                    ));
                    (data.train, (0..held.len()).collect(), format!("{}, training set", data.origin))
                } else {
                    let name = format!("{}, validation set", data.origin);
                    (data.train.select(places.iter().copied()), places, name)
                }
            }
        };
        model.check_image_size(samples.size).map_err(|why| misfit(checkpoint, why))?;
        if samples.classes != model.classes
            && data.class_numbers.as_ref().unwrap_or(&samples.classes)
                != model.class_numbers.as_ref().unwrap_or(&model.classes)
        {
            return Err(misfit(checkpoint, "the classes have changed"));
        }
        if flags.split.is_some() || flags.label_column.is_some() || flags.prepare.is_some() {
            data.notes.warn("--split, --label-column and --prepare are ignored without --data");
        }
        Ok(Self { samples, name, places, ids: data.ids, notes: data.notes })
    }

    fn of_original(Unseen { samples, name, places, left_out }: Unseen) -> Self {
        let mut notes = Notes::default();
        notes.tell(
            "the run has no held-out samples, so it is scored on the test set of the model that it started from",
        );
        if left_out > 0 {
            notes.warn(format!(
                "the score leaves out {} that the model was fine-tuned on",
                counted(left_out, "test sample")
            ));
        }
        Self { samples, name, places, ids: None, notes }
    }

    fn named(checkpoint: &Path, path: Option<&Path>, model: &mut Model, flags: &DataFlags) -> Result<Self> {
        let (options, wanted) = (Options::of(flags), flags.prepare.unwrap_or_default());
        let (samples, mut notes) = data::read(path, &options, Wanted::Test)?.test_part()?;
        options.report_unused(&mut notes);
        match samples.pictures() {
            Some(_) => notes.tell(describe_preparation(model, wanted)),
            None if flags.prepare.is_some() => notes.warn("--prepare is ignored: it is for pictures"),
            None => {}
        }
        let mut images = samples.prepare(model.preparation(wanted), model.image_size(), model.alphabet())?;
        let is_numbered = classes::are_numbers(&images.labels()?.names);
        model.check_image_size(images.size).map_err(|why| misfit(checkpoint, why))?;
        images.size = model.image_size();
        let names = model.names_for_data(flags.class_names.as_deref()).filter(|_| is_numbered);
        let mut data = Data::of_images(images, None, flags.label_case.unwrap_or_default(), names, notes)?;
        if data.class_numbers.as_ref() == Some(&model.classes)
            && classes::indices(&model.classes, &data.train.classes).is_err()
        {
            (model.class_numbers, model.classes) = (data.class_numbers.clone(), data.train.classes.clone());
        }
        data.take_classes(model.class_list())
            .map_err(|unknown| other_classes(checkpoint, model, &data.train.classes, &unknown))?;
        let Data { train: samples, origin: name, ids, mut notes, .. } = data;
        notes.warnings.extend(warnings::missing_from_test_set(&samples));
        Ok(Self { places: (0..samples.len()).collect(), samples, name, ids, notes })
    }
}

fn other_classes(checkpoint: &Path, model: &Model, classes: &[String], unknown: &[String]) -> Error {
    let count = model.classes.len();
    if model.classes != classes::numbered(count) || classes != &classes::numbered(count + 1)[1..] {
        return misfit(
            checkpoint,
            format!("its classes are {}, and the data has {}", list(&model.classes), list(unknown)),
        );
    }
    let (shifted, wrapped) =
        (model.classes.join(","), [&model.classes[1..], &model.classes[..1]].concat().join(","));
    misfit(checkpoint, format!("it numbers its classes from 0, and the data's labels run from 1 to {count}"))
        .fix(format!("Give --class-names {shifted} if each label is one too high, or --class-names {wrapped} if {count} stands for 0."))
}

/// Samples much brighter or darker than the training set's are probably of another kind.
fn unlike_training_set(checkpoint: &Path, model: &Model, set: &Dataset) -> Option<String> {
    let (own, theirs) = (model.measured_mean()?, set.normalisation().mean);
    let inversion = if warnings::is_inverted(own, theirs) { ", as if inverted" } else { "" };
    ((theirs - own).abs() > 0.15 * model.normalisation.std).then(|| {
        format!(
            "{} may not fit this data: it was trained on images of mean brightness {own:.2}, and these have {theirs:.2}{inversion}",
            checkpoint.display()
        )
    })
}
