//! A run as its folder tells of it, finished or not.

use std::path::Path;

use crate::checkpoint::live::Live;
use crate::checkpoint::results::{DETAILS_FILE, Details, SUMMARY_FILE, Summary, check_not_a_sweep};
use crate::checkpoint::settings::stored_config;
use crate::checkpoint::{self, MODEL_FILE};
use crate::network::Model;
use crate::{Config, Error, Result, files};

pub struct Record {
    pub name: String,
    pub config: Config,
    /// `None` until it has finished.
    pub summary: Option<Summary>,
    pub details: Details,
    /// `None` until its first checkpoint.
    pub model: Option<Model>,
    pub classes: Option<usize>,
}

impl Record {
    pub fn read(folder: &Path) -> Result<Self> {
        check_not_a_sweep(folder)?;
        let (config, is_finished) = (stored_config(folder)?, folder.join(SUMMARY_FILE).exists());
        let model = (is_finished || folder.join(MODEL_FILE).exists())
            .then(|| checkpoint::load(folder))
            .transpose()?;
        let mut classes = model.as_ref().map(|model| model.classes.len());
        let (summary, details) = if is_finished {
            (
                Some(files::read_json(&folder.join(SUMMARY_FILE))?),
                files::read_json(&folder.join(DETAILS_FILE))?,
            )
        } else {
            let live = Live::read(folder)?;
            classes = classes.or(live.classes);
            (None, Details { history: live.history, data: None, evaluation: None })
        };
        if details
            .evaluation
            .as_ref()
            .zip(classes)
            .is_some_and(|(scored, classes)| !scored.has_classes(classes))
        {
            return Err(Error::file(&folder.join(DETAILS_FILE), "does not belong to the model beside it"));
        }
        Ok(Self { name: files::name_of(folder), config, summary, details, model, classes })
    }

    pub fn data(&self) -> String {
        self.details.data.clone().unwrap_or_else(|| self.config.data_name())
    }

    /// The settings, with what `auto` came to mean.
    pub(super) fn facts(&self) -> Vec<(String, String)> {
        let mut facts = self.config.settings();
        let Some(summary) = &self.summary else { return facts };
        let actual = [
            ("backend", summary.backend.to_string()),
            ("device", summary.device.clone()),
            ("engine", summary.engine.to_string()),
            ("precision", format!("{} ({} operands)", summary.precision, summary.operands)),
            ("accumulation", format!("{:?}", summary.strategy.accumulation).to_lowercase()),
        ];
        facts.retain(|(name, _)| actual.iter().all(|(own, _)| own != name));
        facts.extend(actual.map(|(name, value)| (name.into(), value)));
        facts
    }
}
