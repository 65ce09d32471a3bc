//! Where a model's training data can be found again, so that fine-tuning can replay some of it.

use std::fmt;
use std::path::PathBuf;

use crate::config::Config;
use crate::data::Dataset;

/// It is not part of the model: it is never saved, and it makes no two models differ.
#[derive(Clone, Default)]
pub enum Provenance {
    #[default]
    Unknown,
    /// The folder of its run.
    Run(PathBuf),
    /// The settings that read each data set that it was trained on, the first first.
    Files(Vec<Config>),
    /// Some of the samples that a program trained it on.
    Memory(Dataset),
}

impl PartialEq for Provenance {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
