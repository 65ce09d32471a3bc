//! `fingerprint.json`: checksums that tie a run or a sweep to its data.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::tensors::TensorFile;
use super::{JOURNAL_FILE, STATE_FILE};
use crate::data::Data;
use crate::{Error, Result, files};

const FILE: &str = "fingerprint.json";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Of the pixels and labels, before any are held out.
    pub train: u32,
    pub test: Option<u32>,
    /// Of the names. Where this is unknown, so is `test`.
    pub classes: Option<u32>,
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

/// The state and the journal hold the training set's checksum too.
#[derive(Deserialize)]
struct Embedded {
    data_fingerprint: Option<u32>,
}

impl Fingerprint {
    pub fn of(data: &Data) -> Self {
        let mut classes = flate2::Crc::new();
        classes.update(data.train.classes.join("\0").as_bytes());
        let test = data.test.as_ref().map(|test| test.fingerprint());
        Self { train: data.train.fingerprint(), test, classes: Some(classes.sum()) }
    }

    /// `None` if the folder keeps no record of its data.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let embedded: Embedded = match [FILE, STATE_FILE, JOURNAL_FILE].map(|name| folder.join(name)) {
            [own, ..] if own.exists() => return files::read_json(&own).map(Some),
            [_, state, _] if state.exists() => TensorFile::read(&state)?.json("progress")?,
            [.., journal] if journal.exists() => files::read_json(&journal)?,
            _ => return Ok(None),
        };
        Ok(embedded.data_fingerprint.map(|train| Self { train, test: None, classes: None }))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::write_json(&folder.join(FILE), self)
    }

    /// How this departs from the record in a folder.
    pub fn change_from(&self, folder: &Path) -> Result<Option<Change>> {
        let Some(stored) = Self::read(folder)? else { return Ok(None) };
        let changes = [
            (stored.classes.is_some() && stored.classes != self.classes, Change::Classes),
            (stored.train != self.train, Change::Train),
            (stored.classes.is_some() && stored.test != self.test, Change::Test),
        ];
        Ok(changes.into_iter().find_map(|(changed, part)| changed.then_some(part)))
    }

    /// Training may go on with another test set, and with no other change. Says whether it has one.
    pub fn check_resumable(&self, folder: &Path) -> Result<bool> {
        match self.change_from(folder)? {
            Some(change @ (Change::Classes | Change::Train)) => {
                Err(change.error(folder).fix("Give the same samples, in the same order, or start anew."))
            }
            other => Ok(other.is_some()),
        }
    }
}
