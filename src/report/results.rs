//! An evaluation as charts, tables and pictures.

use std::path::Path;

use base64::prelude::*;

use super::pictures::{self, Captioned, one_line};
use crate::checkpoint::results::OriginalTest;
use crate::document::chart::{Chart, Grid, Guide, Lines, Plot, Series};
use crate::document::{Table, accuracy, or_dash, percent};
use crate::network::Model;
use crate::scoring::{Confusion, Evaluation, Mistake};
use crate::text::count;
use crate::{Result, files};

/// Beyond this many, a page has those with the most mistakes.
pub const TABLED_CLASSES: usize = 100;
/// The accuracy of fewer answers is noise.
const FEWEST_IN_A_BIN: usize = 5;

/// Headline figures, each with what it is.
pub fn figures(evaluation: &Evaluation) -> Vec<(String, &'static str)> {
    vec![
        (accuracy(evaluation.accuracy, evaluation.samples), "accuracy"),
        (percent(evaluation.confusion.balanced_accuracy()), "balanced accuracy"),
        (format!("{:.4}", evaluation.loss), "loss"),
        (or_dash(evaluation.calibration_error, percent), "calibration error"),
    ]
}

/// What fine-tuning did to the accuracy on the data that the model first knew.
pub fn original_test(scores: &OriginalTest) -> String {
    let [before, after] =
        [scores.accuracy_before, scores.accuracy_after].map(|share| accuracy(share, scores.samples));
    format!("{before} before fine-tuning and {after} after, on {}{}", scores.data, left_out(scores.left_out))
}

/// Continues the name of a test set.
pub fn left_out(samples: usize) -> String {
    match samples {
        0 => String::new(),
        _ => format!(", leaving out {} that it was fine-tuned on", crate::text::counted(samples, "sample")),
    }
}

pub fn confusion(classes: &[String], evaluation: &Evaluation) -> Chart {
    let grid = Grid::new(classes, &evaluation.confusion);
    let title = if grid.classes() < classes.len() {
        format!("The {} most confused classes", grid.classes())
    } else {
        "Confusion matrix".into()
    };
    Chart { title, plot: Plot::Grid(grid) }
}

/// How often answers are right, against how sure they were.
pub fn reliability(evaluation: &Evaluation) -> Option<Chart> {
    let bins = evaluation.reliability.as_ref()?.bins().filter(|bin| bin.samples >= FEWEST_IN_A_BIN);
    let points = bins.map(|bin| {
        [bin.confidence_sum, bin.correct as f64].map(|sum| 100.0 * sum / bin.samples as f64).into()
    });
    let lines = Lines {
        series: vec![Series::new(format!("bins of {FEWEST_IN_A_BIN} or more answers"), points.collect())],
        guide: Some((Guide::Diagonal(100.0), "perfect calibration".into())),
        ..Lines::of_accuracy("confidence (%)")
    };
    Some(Chart::lines("Reliability", lines))
}

const CLASS_COLUMNS: [&str; 5] = ["class", "samples", "precision", "recall", "F1"];

fn shares(confusion: &Confusion, class: usize) -> [Option<f64>; 3] {
    [confusion.precision(class), confusion.recall(class), confusion.f1(class)]
}

pub fn class_table(classes: &[String], confusion: &Confusion) -> Table {
    let row = |class: usize| {
        let figures = shares(confusion, class).map(|share| or_dash(share, percent));
        [classes[class].clone(), count(confusion.samples(class))].into_iter().chain(figures).collect()
    };
    Table::new(CLASS_COLUMNS, confusion.most_missed(TABLED_CLASSES).into_iter().map(row))
}

/// Writes the table for all classes as CSV, with fractions in place of percentages.
pub fn write_classes(classes: &[String], confusion: &Confusion, path: &Path) -> Result<()> {
    let row = |class: usize| {
        let figures =
            shares(confusion, class).map(|share| share.map_or(String::new(), |share| format!("{share:.6}")));
        [classes[class].clone(), confusion.samples(class).to_string()].into_iter().chain(figures).collect()
    };
    let header = CLASS_COLUMNS.map(str::to_lowercase).into();
    files::write_csv(path, std::iter::once(header).chain((0..classes.len()).map(row))).map(drop)
}

pub fn mistakes(model: &Model, evaluation: &Evaluation) -> Vec<Captioned> {
    let picture = |mistake: &Mistake| {
        let pixels = BASE64_STANDARD.decode(&mistake.pixels).unwrap_or_default();
        let [label, predicted] =
            [mistake.label, mistake.predicted].map(|class| one_line(&model.classes[class]));
        let caption = format!("{label}\nas {predicted}\n({:.0}%)", mistake.confidence * 100.0);
        (pictures::grey(&pixels, model.image_size()), caption)
    };
    evaluation.mistakes.iter().map(picture).collect()
}
