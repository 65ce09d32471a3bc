//! The outcome of a measurement or a sweep.

use serde::Serialize;

use super::Document;
use crate::{Error, Result};

/// What a measurement found: for programs, and for people.
pub struct Findings {
    pub rows: Vec<serde_json::Value>,
    pub document: Document,
    /// The rows whose results were wrong.
    pub failures: Vec<String>,
    /// What to do about them, where the device is not the suspect.
    pub advice: Option<String>,
}

impl Findings {
    pub fn new(rows: &[impl Serialize], document: Document) -> Result<Self> {
        let rows =
            rows.iter().map(|row| serde_json::to_value(row).map_err(Error::new)).collect::<Result<_>>()?;
        Ok(Self { rows, document, failures: Vec::new(), advice: None })
    }

    /// An error if any result was wrong.
    pub fn verdict(&self) -> Result<()> {
        if self.failures.is_empty() {
            return Ok(());
        }
        let advice =
            self.advice.as_deref().unwrap_or("Do not trust those on this device. A newer driver may help.");
        Err(Error::new(format!("results disagree with the reference: {}", self.failures.join(", ")))
            .fix(advice))
    }
}

/// Says what is being measured now.
pub type Notify<'a> = &'a dyn Fn(&str);
