//! What the benchmarks' results have in common.

use serde::Serialize;

use super::Spread;
use crate::Result;
use crate::device::Device;
use crate::document::chart::{Bar, Bars, Chart, Plot};
use crate::document::{Block, Document, Findings, or_dash};

/// One measurement, as it goes into JSON, a table and a chart.
pub trait Measured: Serialize {
    fn name(&self) -> String;

    /// Whether its result was right; `None` if there was nothing to check.
    fn agrees(&self) -> Option<bool>;

    /// Whether its result was right, as a cell of a table.
    fn verdict(&self) -> String {
        or_dash(self.agrees(), |agrees| if agrees { "yes" } else { "NO" }.into())
    }
}

/// A kernel's error against f64, and its time if that is within the tolerance.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Timed {
    pub microseconds: Option<f64>,
    pub microseconds_spread: Option<f64>,
    pub error: Option<f64>,
    pub agrees: Option<bool>,
}

impl Timed {
    pub fn if_right(error: f64, tolerance: f64, time: impl FnOnce() -> Result<Spread>) -> Result<Self> {
        let seconds = (error <= tolerance).then(time).transpose()?;
        Ok(Self {
            microseconds: seconds.map(|seconds| seconds.median * 1e6),
            microseconds_spread: seconds.map(|seconds| seconds.half_range * 1e6),
            error: Some(error),
            agrees: Some(error <= tolerance),
        })
    }

    /// So much work, for each second.
    pub fn rate(&self, work: f64) -> Option<f64> {
        self.microseconds.map(|microseconds| work / microseconds * 1e6)
    }
}

pub fn bar_chart(title: impl Into<String>, label: &'static str, bars: impl Iterator<Item = Bar>) -> Chart {
    Chart { title: title.into(), plot: Plot::Bars(Bars { label, as_dots: false, bars: bars.collect() }) }
}

pub fn document(subject: &str, device: &Device, blocks: Vec<Block>) -> Document {
    Document { title: format!("{subject} on {} ({})", device.name, device.api), blocks }
}

pub fn findings(rows: &[impl Measured], document: Document) -> Result<Findings> {
    let failures = rows.iter().filter(|row| row.agrees() == Some(false)).map(Measured::name).collect();
    Ok(Findings { failures, ..Findings::new(rows, document)? })
}
