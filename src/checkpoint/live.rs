//! `progress.json`: the history of a run under way, for other processes to show. Nothing resumes from it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{History, STATE_FILE, state};
use crate::Result;
use crate::files::{self, Folder};

pub const PROGRESS_FILE: &str = "progress.json";

/// How far a run has come that has not finished.
#[derive(Default, Serialize, Deserialize)]
pub struct Live {
    pub history: History,
    pub classes: Option<usize>,
}

impl Live {
    /// The latest progress of a run that is still training, or else the progress that it would resume from.
    pub fn read(folder: &Path) -> Result<Self> {
        let state_file = folder.join(STATE_FILE);
        if (Folder::is_in_use(folder) || !state_file.exists())
            && let Ok(live) = files::read_json(&folder.join(PROGRESS_FILE))
        {
            return Ok(live);
        }
        if !state_file.exists() {
            return Ok(Self::default());
        }
        let (progress, classes) = state::peek(&state_file)?;
        Ok(Self { history: progress.history, classes })
    }
}
