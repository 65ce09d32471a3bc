//! The samples that `eval` scores a checkpoint on, read as its training data was.

use std::path::Path;

use super::describe_preparation;
use crate::checkpoint::settings::stored_config;
use crate::checkpoint::{CONFIG_FILE, Fingerprint};
use crate::config::{Config, DataFlags};
use crate::data::{self, Data, Dataset, Images, Notes, Options, Wanted, held_out, labels, warnings};
use crate::interchange::Loaded;
use crate::network::Model;
use crate::{Error, Result};

pub struct TestSet {
    pub samples: Dataset,
    pub name: String,
    /// Each sample's place in its files, from 0.
    pub places: Vec<usize>,
    /// What the files call their samples, by place.
    pub ids: Option<Vec<String>>,
    pub notes: Notes,
}

pub fn folder_of(checkpoint: &Path) -> &Path {
    if checkpoint.is_dir() { checkpoint } else { checkpoint.parent().unwrap_or(checkpoint) }
}

/// That it is older keeps a chain of such runs from going round.
fn is_older_run(checkpoint: &Path, than: &Path) -> bool {
    let begun = |folder: &Path| folder.join(CONFIG_FILE).metadata().and_then(|file| file.modified()).ok();
    begun(folder_of(checkpoint)).is_some_and(|time| Some(time) < begun(than))
}

fn misfit(checkpoint: &Path, why: Error) -> Error {
    Error::file(checkpoint, format!("does not fit the data: {why}"))
        .fix("Name data of the kind that it was trained on, with --data.")
}

impl TestSet {
    /// What the flags name, else what the run was tested on, else the built-in test set.
    pub fn of(checkpoint: &Path, loaded: &mut Loaded, flags: &DataFlags) -> Result<Self> {
        let (folder, named) = (folder_of(checkpoint), flags.test_data.as_deref().or(flags.data.as_deref()));
        let is_run = !loaded.foreign && folder.join(CONFIG_FILE).exists();
        let config = if named.is_none() && is_run { stored_config(folder)? } else { Config::default() };
        if config.data.is_some() || config.test_data.is_some() {
            return Self::of_run(checkpoint, loaded, &config, flags);
        }
        let mut set = Self::named(checkpoint, named, loaded, flags)?;
        let stored = named.filter(|_| is_run).and_then(|_| Fingerprint::read(folder).ok()?);
        if stored.is_some_and(|stored| stored.train == set.samples.fingerprint()) {
            set.notes
                .warn(format!("{} was trained on these samples, which flatters it", checkpoint.display()));
        }
        if !loaded.foreign {
            set.notes.warnings.extend(unlike_training_set(checkpoint, &loaded.model, &set.samples));
        }
        Ok(set)
    }

    /// The run's own test set, or its validation set.
    fn of_run(checkpoint: &Path, loaded: &mut Loaded, config: &Config, flags: &DataFlags) -> Result<Self> {
        let (folder, model) = (folder_of(checkpoint), &loaded.model);
        let mut data = if config.init.is_some() { model.read_data(config) } else { Data::load(config) }?;
        let has_neither = data.test.is_none() && config.validation == Some(0);
        if let Some(origin) = config.init.as_deref().filter(|init| has_neither && is_older_run(init, folder))
        {
            let mut set = Self::of(origin, loaded, flags)?;
            set.notes.tell(format!(
                "{} holds no samples out, so it is scored as the run that it started from is",
                checkpoint.display()
            ));
            return Ok(set);
        }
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
                let held = held_out(&data.train, config)?;
                let places: Vec<usize> = (0..held.len()).filter(|&place| held[place]).collect();
                (
                    data.train.select(places.iter().copied()),
                    places,
                    format!("{}, validation set", data.origin),
                )
            }
        };
        if samples.is_empty() {
            return Err(Error::file(checkpoint, "has neither a test set nor a validation set")
                .fix("Name samples to score with --data."));
        }
        model.check_image_size(samples.size).map_err(|why| misfit(checkpoint, why))?;
        let known = model.class_numbers.as_ref().unwrap_or(&model.classes);
        if data.class_numbers.as_ref().unwrap_or(&samples.classes) != known {
            return Err(misfit(checkpoint, Error::new("the classes have changed")));
        }
        if flags.split.is_some() || flags.label_column.is_some() || flags.prepare.is_some() {
            data.notes.warn("--split, --label-column and --prepare are ignored without --data");
        }
        Ok(Self { samples, name, places, ids: data.ids, notes: data.notes })
    }

    fn named(checkpoint: &Path, path: Option<&Path>, loaded: &mut Loaded, flags: &DataFlags) -> Result<Self> {
        let (options, wanted) = (Options::of(flags), flags.prepare.unwrap_or_default());
        let (samples, mut notes) = data::read(path, &options, Wanted::Test)?.test_part()?;
        options.report_unused(&mut notes);
        match samples.pictures() {
            Some(_) => notes.tell(describe_preparation(&loaded.model, wanted)),
            None if flags.prepare.is_some() => notes.warn("--prepare is ignored: it is for pictures"),
            None => {}
        }
        let mut images = samples.prepare(loaded.model.preparation(wanted), loaded.model.image_size())?;
        images.labels()?;
        notes.gather(&mut images.notes);
        let (name, ids) = (images.origin.clone(), images.ids.take());
        let samples = numbered_as_by(loaded, images).map_err(|why| misfit(checkpoint, why))?;
        notes.warnings.extend(warnings::missing_from_test_set(&samples));
        Ok(Self { places: (0..samples.len()).collect(), samples, name, ids, notes })
    }
}

/// Numbers the labels as the model does. The error continues "does not fit the data: ".
fn numbered_as_by(Loaded { model, foreign, .. }: &mut Loaded, mut images: Images) -> Result<Dataset> {
    model.check_image_size(images.size)?;
    let own = images.labels()?;
    let knows = |classes: &[String]| own.numbered(classes).is_ok();
    let numbers = model.class_numbers.clone().filter(|numbers| !knows(&model.classes) && knows(numbers));
    // A state dict's classes are positions, and torchvision numbers folders in sorted order.
    if *foreign && numbers.is_none() && own.names.len() == model.classes.len() && !knows(&model.classes) {
        model.classes = own.names.clone();
        labels::sort_classes(&mut model.classes);
    }
    images.size = model.image_size();
    let set = images.labelled(numbers.as_ref().unwrap_or(&model.classes))?;
    Ok(Dataset { classes: model.classes.clone(), ..set })
}

/// Samples much brighter or darker than the training set's are probably of another kind.
fn unlike_training_set(checkpoint: &Path, model: &Model, set: &Dataset) -> Option<String> {
    let (own, theirs) = (model.normalisation.mean, set.normalisation().mean);
    let inversion = if warnings::is_inverted(own, theirs) { ", as if inverted" } else { "" };
    ((theirs - own).abs() > 0.15 * model.normalisation.std).then(|| {
        format!(
            "{} may not fit this data: it was trained on images of mean brightness {own:.2}, and these have {theirs:.2}{inversion}",
            checkpoint.display()
        )
    })
}
