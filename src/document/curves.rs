//! The charts of loss and accuracy over the epochs.

use super::chart::{Chart, Lines, Plot, Series};
use crate::engine::Tally;

/// One curve in the charts of loss and accuracy: its name, and its tallies by epoch.
pub type Curve = (String, Vec<(f64, Tally)>);

/// Loss and accuracy, side by side.
pub fn curves(curves: &[Curve]) -> Vec<Chart> {
    let series = |measure: fn(&Tally) -> f64| -> Vec<Series> {
        let shown = curves.iter().filter(|(_, tallies)| !tallies.is_empty());
        shown
            .map(|(name, tallies)| Series {
                name: name.clone(),
                points: tallies.iter().map(|(epoch, tally)| (*epoch, measure(tally))).collect(),
            })
            .collect()
    };
    let accuracies = series(|tally| tally.accuracy() * 100.0);
    // The first steps' accuracy would squeeze all the rest against the top.
    let later = accuracies.iter().flat_map(|series| &series.points[series.points.len() / 12..]);
    let lowest = later.map(|point| point.1).fold(100.0, f64::min);
    let by_epoch = Lines { x_label: "epoch", ..Lines::default() };
    let loss =
        Lines { y_label: "cross-entropy", log_y: true, series: series(Tally::loss), ..by_epoch.clone() };
    let accuracy = Lines {
        y_label: "accuracy (%)",
        y_floor: Some(lowest - (100.0 - lowest) / 2.0),
        series: accuracies,
        ..by_epoch
    };
    vec![
        Chart { title: "Loss".into(), plot: Plot::Lines(loss) },
        Chart { title: "Accuracy".into(), plot: Plot::Lines(accuracy) },
    ]
}
