//! The charts of loss and accuracy over the epochs.

use super::chart::{Chart, Guide, Lines, Series};
use super::figure;
use crate::engine::Tally;

/// Below this the samples are learnt by heart, and a log axis would flatten the validation loss's rise.
const LEAST_LOG_LOSS: f64 = 1e-3;

/// One curve in the charts of loss and accuracy: its name, and its tallies by epoch.
pub type Curve = (String, Vec<(f64, Tally)>);

fn series(curves: &[Curve], measure: fn(&Tally) -> f64) -> Vec<Series> {
    let points =
        |tallies: &[(f64, Tally)]| tallies.iter().map(|(epoch, tally)| (*epoch, measure(tally))).collect();
    let shown = curves.iter().filter(|(_, tallies)| !tallies.is_empty());
    shown.map(|(name, tallies)| Series::new(name, points(tallies))).collect()
}

fn accuracy(curves: &[Curve]) -> Lines {
    let series = series(curves, |tally| tally.accuracy() * 100.0);
    Lines { series, ..Lines::of_accuracy("epoch") }
}

/// The loss, and a close-up of the accuracy. `kept` is the epoch whose weights are the result.
pub fn curves(curves: &[Curve], kept: Option<usize>) -> Vec<Chart> {
    let guide = kept.map(|epoch| (Guide::AtX(epoch as f64), format!("epoch {epoch}, which is kept")));
    let accuracy = Lines { guide, ..accuracy(curves) };
    let series = series(curves, Tally::loss);
    let log_y = series.iter().flat_map(|series| &series.points).all(|point| point.1 > LEAST_LOG_LOSS);
    let loss = Lines { y_label: "cross-entropy", y_limit: None, log_y, series, ..accuracy.clone() };
    // The first steps' accuracy would squeeze all the rest against the top.
    let later = accuracy.series.iter().flat_map(|Series { points, .. }| {
        points.iter().filter(|point| point.0 * 12.0 >= points[points.len() - 1].0)
    });
    let lowest = later.map(|point| point.1).fold(100.0, f64::min);
    let close_up = Lines { y_floor: Some(lowest - (100.0 - lowest) / 2.0), ..accuracy };
    vec![Chart::lines("Loss", loss), Chart::lines("Accuracy, zoomed in", close_up)]
}

/// The accuracy from the first step on. Most of the climb takes a few steps, which a log axis spreads out.
pub fn climb(curves: &[Curve], classes: Option<usize>) -> Chart {
    let chance = classes.map(|classes| 100.0 / classes as f64);
    let guide = chance.map(|chance| (Guide::AtY(chance), format!("chance, {}%", figure(chance, 2))));
    Chart::lines("Accuracy, full range", Lines { log_x: true, guide, ..accuracy(curves) })
}
