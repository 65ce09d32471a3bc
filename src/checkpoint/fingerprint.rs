//! `fingerprint.json`: checksums that tie a run or a sweep to its data and to its model.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::migration;
use crate::data::Data;
use crate::network::Model;
use crate::pictures::finder;
use crate::{Error, Result, files};

const FILE: &str = "fingerprint.json";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The checksum of the pixels and labels, before any are held out.
    pub train: u32,
    pub test: Option<u32>,
    /// The checksum of the class names. Where this is unknown, so is `test`.
    pub classes: Option<u32>,
    /// If the samples were cut from photos, the checksum of the finder that cut them.
    pub finder: Option<u32>,
    /// The checksum of the final model's weights, once there is one.
    pub model: Option<u32>,
}

/// The part of the data that is not what it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Classes,
    Train,
    Test,
}

impl Change {
    pub fn error(self, folder: &Path) -> Error {
        let folder = folder.display();
        Error::usage(match self {
            Self::Classes => format!("the classes are not those that the run in {folder} was trained on"),
            Self::Train => format!("--data is not the data that the run in {folder} was trained on"),
            Self::Test => format!("the test set is not the one that the run in {folder} was scored on"),
        })
    }
}

impl Fingerprint {
    pub fn of(data: &Data) -> Self {
        Self {
            train: data.train.fingerprint(),
            test: data.test.as_ref().map(|test| test.fingerprint()),
            classes: Some(files::checksum(data.train.classes.join("\0").as_bytes())),
            finder: data.has_photos.then(|| files::checksum(finder::WEIGHTS)),
            model: None,
        }
    }

    /// `None` if the folder keeps no record of its data.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        if folder.join(FILE).exists() {
            return files::read_json(&folder.join(FILE)).map(Some);
        }
        Ok(migration::embedded_fingerprint(folder)?.map(|train| Self {
            train,
            test: None,
            classes: None,
            finder: None,
            model: None,
        }))
    }

    pub fn with_model(self, model: &Model) -> Self {
        Self { model: Some(model.weights.checksum()), ..self }
    }

    /// Whether the run in a folder is known to have ended with another model than this one.
    pub fn disowns(folder: &Path, model: &Model) -> bool {
        let recorded = files::read_json::<Self>(&folder.join(FILE)).ok().and_then(|stored| stored.model);
        recorded.is_some_and(|recorded| recorded != model.weights.checksum())
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::write_json(&folder.join(FILE), self)
    }

    /// How this departs from the record in a folder.
    pub fn change_from(&self, folder: &Path) -> Result<Option<Change>> {
        let Some(stored) = Self::read(folder)? else { return Ok(None) };
        // Another release's page reader cuts slightly different samples from the same photos.
        let are_comparable = self.finder.is_none() || self.finder == stored.finder;
        let changes = [
            (stored.classes.is_some() && stored.classes != self.classes, Change::Classes),
            (are_comparable && stored.train != self.train, Change::Train),
            (are_comparable && stored.classes.is_some() && stored.test != self.test, Change::Test),
        ];
        Ok(changes.into_iter().find_map(|(changed, part)| changed.then_some(part)))
    }

    /// Training may go on with another test set, and with no other change. Says whether it has one.
    pub fn check_resumable(&self, folder: &Path) -> Result<bool> {
        match self.change_from(folder)? {
            Some(change @ (Change::Classes | Change::Train)) => {
                Err(change.error(folder).fix("Give the same samples in the same order, or start a new run."))
            }
            other => Ok(other.is_some()),
        }
    }
}
