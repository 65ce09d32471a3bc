//! How a run's training went: its curves, and whether it over-fitted.

use std::path::Path;

use crate::checkpoint::History;
use crate::document::chart::{self, Chart, Lines, Series};
use crate::document::{Curve, climb, curves, percent};
use crate::{Result, files};

/// A validation loss that ends this far above its lowest has not just wavered.
const CLEAR_RISE: f64 = 1.1;
/// A validation loss that ends this far above the training loss has parted from it.
const CLEAR_GAP: f64 = 1.25;

pub fn charts(history: &History, classes: Option<usize>) -> Vec<Chart> {
    let both: [Curve; 2] =
        [("training".into(), history.training_curve()), ("validation".into(), history.validation_curve())];
    let rates =
        Series::new("learning rate", history.points().map(|(epoch, point)| (epoch, point.rate)).collect());
    let rates =
        Lines { x_label: "epoch".into(), y_label: "learning rate", series: vec![rates], ..Lines::default() };
    let mut charts = curves(&both, history.kept_epoch());
    charts.extend([climb(&both, classes), Chart::lines("Learning rate", rates)]);
    charts
}

/// Writes `loss.png` and `loss.svg`.
pub fn write(history: &History, classes: Option<usize>, folder: &Path) -> Result<()> {
    let charts = charts(history, classes);
    let (png, svg) = rayon::join(
        || chart::write_png(&charts, &folder.join("loss.png")),
        || files::write(&folder.join("loss.svg"), chart::svg(&charts)?),
    );
    png.and(svg)
}

/// A sentence on it, if the validation loss rose while the training loss fell.
pub fn overfitting(history: &History) -> Option<String> {
    let losses = history
        .epochs
        .iter()
        .zip(1..)
        .filter_map(|(epoch, number)| Some((epoch.validation?.loss(), epoch, number)));
    let ((lowest, then, number), last) = (losses.min_by(|a, b| a.0.total_cmp(&b.0))?, history.epochs.last()?);
    let validation = last.validation?;
    let parted = last.train.loss() < then.train.loss() && validation.loss() > CLEAR_GAP * last.train.loss();
    (parted && validation.accuracy() < 1.0 && validation.loss() > CLEAR_RISE * lowest).then(|| {
        format!(
            "It over-fits: the validation loss was lowest after epoch {number}, and has since risen by {:.0}% while the training loss fell. It ends at {} on the training set and {} on the validation set.",
            (validation.loss() / lowest - 1.0) * 100.0,
            percent(last.train.accuracy()),
            percent(validation.accuracy())
        )
    })
}
