//! The samples that `eval` scores a checkpoint on, read as its training data was.

use std::path::Path;

use super::describe_preparation;
use crate::checkpoint::settings::stored_config;
use crate::checkpoint::{CONFIG_FILE, Fingerprint};
use crate::config::{Config, DataFlags};
use crate::data::{self, Data, Dataset, Images, Notes, Options, Wanted, hold_out, labels, warnings};
use crate::interchange::Loaded;
use crate::network::Model;
use crate::{Error, Result};

pub struct TestSet {
    pub samples: Dataset,
    pub name: String,
    pub notes: Notes,
}

pub fn folder_of(checkpoint: &Path) -> &Path {
    if checkpoint.is_dir() { checkpoint } else { checkpoint.parent().unwrap_or(checkpoint) }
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
            return Self::of_run(checkpoint, &loaded.model, &config, flags);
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
    fn of_run(checkpoint: &Path, model: &Model, config: &Config, flags: &DataFlags) -> Result<Self> {
        let folder = folder_of(checkpoint);
        let mut data = if config.init.is_some() { model.read_data(config) } else { Data::load(config) }?;
        if let Some(change) = Fingerprint::of(&data).change_from(folder)? {
            return Err(Error::new(format!("{} has changed: {}", data.origin, change.error(folder)))
                .fix("Restore it, or name samples that the run has not seen with --data."));
        }
        let (samples, name) = match data.test {
            Some(test) => (Some(test), format!("{}, test set", data.test_origin.unwrap_or(data.origin))),
            None => (hold_out(&data.train, config)?.1, format!("{}, validation set", data.origin)),
        };
        let samples = samples.ok_or_else(|| {
            Error::file(checkpoint, "has neither a test set nor a validation set")
                .fix("Name samples to score with --data.")
        })?;
        model.check_image_size(samples.size).map_err(|why| misfit(checkpoint, why))?;
        let known = model.class_numbers.as_ref().unwrap_or(&model.classes);
        if data.class_numbers.as_ref().unwrap_or(&samples.classes) != known {
            return Err(misfit(checkpoint, Error::new("the classes have changed")));
        }
        if flags.split.is_some() || flags.label_column.is_some() || flags.prepare.is_some() {
            data.notes.warn("--split, --label-column and --prepare are ignored without --data");
        }
        Ok(Self { samples, name, notes: data.notes })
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
        let name = images.origin.clone();
        let samples = numbered_as_by(loaded, images).map_err(|why| misfit(checkpoint, why))?;
        notes.warnings.extend(warnings::missing_from_test_set(&samples));
        Ok(Self { samples, name, notes })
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
