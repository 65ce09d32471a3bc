//! The page of a run, and each of its figures as a file.

use std::path::Path;

use rayon::prelude::*;

use super::first_layer::{Choice, FirstLayer};
use super::pictures::{Captioned, write_sheet};
use super::{Record, results, training};
use crate::Result;
use crate::document::{Block, Document, Table, accuracy, accuracy_or_dash, chart, figure, or_dash, percent};
use crate::network::Model;
use crate::scoring::Evaluation;
use crate::text::{count, counted};

const NEURONS_SHOWN: usize = 36;
const SHEET_COLUMNS: usize = 12;
const MISTAKES: &str = "The most confident mistakes";

type Job<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

/// A page under way, and the writing of the files that it names.
struct Page<'a> {
    folder: &'a Path,
    blocks: Vec<Block>,
    files: Vec<Job<'a>>,
}

impl<'a> Page<'a> {
    fn file(&mut self, name: &'static str, write: impl FnOnce(&Path) -> Result<()> + Send + 'a) {
        let path = self.folder.join(name);
        self.blocks.push(Block::Caption(format!("As a file: {name}")));
        self.files.push(Box::new(move || write(&path)));
    }

    fn chart(&mut self, name: &'static str, chart: chart::Chart) {
        self.blocks.push(Block::Charts(name, vec![chart.clone()]));
        self.file(name, move |path| chart::write_png(&[chart], path));
    }

    fn pictures(&mut self, name: &'static str, title: &'static str, about: String, pictures: Vec<Captioned>) {
        self.blocks.extend([
            Block::Heading(title.into()),
            Block::Text(about),
            Block::Pictures(pictures.clone()),
        ]);
        self.file(name, move |path| write_sheet(path, title, SHEET_COLUMNS, &pictures));
    }

    fn results(&mut self, set: &str, model: &'a Model, evaluation: &'a Evaluation) {
        let ([low, high], classes) = (evaluation.interval().map(percent), &model.classes);
        let (right, samples) = (
            count((evaluation.accuracy * evaluation.samples as f64).round() as usize),
            count(evaluation.samples),
        );
        self.blocks.extend([
            Block::Heading(format!("Results on the {set} set")),
            Block::Text(format!("{right} of {samples} samples are right (95% interval {low} to {high}).")),
            Block::Figures(results::figures(evaluation)),
        ]);
        self.chart("confusion.png", results::confusion(classes, evaluation));
        if let Some(chart) = results::reliability(evaluation) {
            self.chart("reliability.png", chart);
        }
        self.blocks.extend([
            Block::Heading(match classes.len() {
                ..=results::TABLED_CLASSES => "Each class".into(),
                _ => format!("The {} classes with the most mistakes", results::TABLED_CLASSES),
            }),
            Block::Table(results::class_table(classes, &evaluation.confusion)),
        ]);
        self.file("classes.csv", |path| results::write_classes(classes, &evaluation.confusion, path));
        if !evaluation.mistakes.is_empty() {
            let about = "Each caption gives the true class, the predicted class and the confidence.".into();
            self.pictures("mistakes.png", MISTAKES, about, results::mistakes(model, evaluation));
        }
    }
}

impl Record {
    /// Writes the page and all its figures.
    pub fn draw(&self, folder: &Path) -> Result<()> {
        let (curves, page) = rayon::join(
            || training::write(&self.details.history, self.classes, folder),
            || self.write_page(folder),
        );
        curves.and(page)
    }

    /// Writes the page and its figures, except the files of the curves, which can be written sooner.
    pub fn write_page(&self, folder: &Path) -> Result<()> {
        let history = &self.details.history;
        let mut page = Page { folder, blocks: self.opening().into(), files: Vec::new() };
        let original = self.summary.iter().flat_map(|summary| &summary.original_test);
        page.blocks.extend(
            original
                .map(|scores| Block::Text(format!("The accuracy was {}.", results::original_test(scores)))),
        );
        page.blocks.push(Block::Heading("Training".into()));
        page.blocks.extend(training::overfitting(history).map(Block::Text));
        page.blocks.extend([
            Block::Charts("loss", training::charts(history, self.classes)),
            Block::Caption("As files: loss.png and loss.svg".into()),
        ]);
        page.blocks.extend(self.about_the_losses().map(Block::Text));
        if let Some(model) = &self.model {
            if let Some(evaluation) = &self.details.evaluation {
                let has_test_set =
                    self.summary.as_ref().is_some_and(|summary| summary.test_accuracy.is_some());
                page.results(if has_test_set { "test" } else { "validation" }, model, evaluation);
            }
            let FirstLayer { title, about, pictures } =
                FirstLayer::of(model, Choice::Strongest(NEURONS_SHOWN));
            page.pictures("weights.png", title, about, pictures);
        }
        let Page { mut blocks, mut files, .. } = page;
        let facts = self.facts().into_iter().map(|(name, value)| vec![name, value]);
        blocks.extend([
            Block::Heading("Configuration and device".into()),
            Block::Table(Table::new(["setting", "value"], facts)),
        ]);
        let document = Document { title: format!("Run {}", self.name), blocks };
        files.push(Box::new(move || document.write_page(folder)));
        files.into_par_iter().try_for_each(|write| write())
    }

    /// Why the loss of the finished model is not where the curves end.
    fn about_the_losses(&self) -> Option<String> {
        let (summary, (_, validation)) = self.summary.as_ref().zip(self.details.history.best())?;
        let (temperature, test_loss) = summary.temperature.zip(summary.test_loss)?;
        let cause = match self.config.label_smoothing {
            0.0 => "",
            _ => {
                " Label smoothing keeps a network from being fully confident, so in the curves even a correct answer has a loss."
            }
        };
        Some(format!(
            "The curves show a validation loss of {}, and the test loss below is {}. The curves are from before calibration, and the test loss is from after it.{cause} Calibration divided all logits by a temperature of {temperature:.2}, which changes the confidence and the loss, but not the predicted classes.",
            figure(validation.loss(), 2),
            figure(test_loss, 2)
        ))
    }

    fn opening(&self) -> [Block; 2] {
        let (history, data) = (&self.details.history, self.data());
        let validation = (
            or_dash(history.best(), |(_, best)| accuracy(best.accuracy(), best.samples)),
            "validation accuracy",
        );
        let time = (format!("{} s", figure(history.seconds, 3)), "training time");
        let Some((summary, model)) = self.summary.as_ref().zip(self.model.as_ref()) else {
            let epochs = (format!("{} of {}", history.epochs.len(), self.config.epochs), "epochs done");
            let steps = counted(history.step, "step");
            let about = format!(
                "This run on {data} has not finished: it has taken {steps}, and has no test figure yet."
            );
            return [Block::Text(about), Block::Figures(vec![epochs, validation, time])];
        };
        let activation = model.activation().map_or(String::new(), |activation| format!(" with {activation}"));
        let (network, samples, device) = (
            &model.network,
            count(summary.train_samples.saturating_sub(summary.replayed_samples)),
            &summary.device,
        );
        let replayed = match summary.replayed_samples {
            0 => String::new(),
            replayed => format!(" with {} replayed from the original data", count(replayed)),
        };
        [
            Block::Text(format!(
                "{network}{activation}, trained on {samples} samples of {data}{replayed}, on {device}."
            )),
            Block::Figures(vec![
                (accuracy_or_dash(summary.test_accuracy, summary.test_samples), "test accuracy"),
                validation,
                time,
                (format!("{} of {}", summary.best_epoch, summary.epochs), "epoch kept"),
                (count(summary.parameters), "parameters"),
            ]),
        ]
    }
}
