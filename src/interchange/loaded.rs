//! A model that has been opened, and how it was read.

use crate::config::ImportFlags;
use crate::data::Notes;
use crate::network::Model;

pub struct Loaded {
    pub model: Model,
    /// If it is another framework's: the flags that say how it was read.
    pub reading: Option<ImportFlags>,
    /// Its notices say what was established about such a model, and are shown even with `--quiet`.
    pub notes: Notes,
}

impl From<Model> for Loaded {
    fn from(model: Model) -> Self {
        Self { model, reading: None, notes: Notes::default() }
    }
}
