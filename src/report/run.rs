//! The plots and the page of a run, drawn from its folder alone, and overlays of several.

use std::path::Path;

use base64::prelude::*;

use super::pictures;
use crate::checkpoint::results::{DETAILS_FILE, Details, SUMMARY_FILE, Summary, check_not_a_sweep};
use crate::checkpoint::settings::stored_config;
use crate::checkpoint::{self, History};
use crate::document::chart::{self, Chart, Grid, Lines, Plot, Series};
use crate::document::{Block, Curve, Document, Table, curves, figure, or_dash, percent};
use crate::engine::Tally;
use crate::network::{Layer, Model};
use crate::scoring::Evaluation;
use crate::text::count;
use crate::{Config, Error, Result, files};

const NEURONS_SHOWN: usize = 36;

/// A finished run.
pub struct Record {
    name: String,
    config: Config,
    summary: Summary,
    details: Details,
    model: Model,
}

pub fn training_curve(history: &History) -> Vec<(f64, Tally)> {
    let per_epoch = history.epochs.first().map_or(1, |first| first.step.max(1)) as f64;
    history.curve.iter().map(|point| (point.step as f64 / per_epoch, point.train)).collect()
}

pub fn validation_curve(history: &History) -> Vec<(f64, Tally)> {
    history
        .epochs
        .iter()
        .zip(1..)
        .filter_map(|(epoch, number)| Some((f64::from(number), epoch.validation?)))
        .collect()
}

fn loss_and_accuracy(history: &History) -> Vec<Chart> {
    curves(&[("training".into(), training_curve(history)), ("validation".into(), validation_curve(history))])
}

/// Writes `loss.png` and `loss.svg`.
pub fn write_curves(history: &History, folder: &Path) -> Result<()> {
    let charts = loss_and_accuracy(history);
    chart::write_png(&charts, &folder.join("loss.png"))?;
    files::write(&folder.join("loss.svg"), chart::svg(&charts)?)
}

impl Record {
    pub fn read(folder: &Path) -> Result<Self> {
        check_not_a_sweep(folder)?;
        let config = stored_config(folder)?;
        if !folder.join(SUMMARY_FILE).exists() {
            return Err(Error::file(folder, "is a run that has not finished")
                .fix(format!("Finish it with: mnist-gpu train --resume {}", folder.display())));
        }
        let (model, details) =
            (checkpoint::load(folder)?, files::read_json::<Details>(&folder.join(DETAILS_FILE))?);
        if details.evaluation.as_ref().is_some_and(|evaluation| !evaluation.has_classes(model.classes.len()))
        {
            return Err(Error::file(&folder.join(DETAILS_FILE), "does not belong to the model beside it"));
        }
        let name = std::path::absolute(folder)
            .ok()
            .and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
        Ok(Self {
            name: name.unwrap_or_else(|| folder.display().to_string()),
            config,
            summary: files::read_json(&folder.join(SUMMARY_FILE))?,
            details,
            model,
        })
    }

    /// Writes `loss.png`, `loss.svg` and `report.html`.
    pub fn draw(&self, folder: &Path) -> Result<()> {
        let (curves, page) =
            rayon::join(|| write_curves(&self.details.history, folder), || self.write_page(folder));
        curves.and(page)
    }

    pub fn write_page(&self, folder: &Path) -> Result<()> {
        self.document(loss_and_accuracy(&self.details.history)).write_page(folder)
    }

    fn document(&self, mut charts: Vec<Chart>) -> Document {
        let (summary, history, model) = (&self.summary, &self.details.history, &self.model);
        let rates = training_curve(history)
            .into_iter()
            .zip(&history.curve)
            .map(|((epoch, _), point)| (epoch, point.rate))
            .collect();
        let series = vec![Series { name: format!("{} schedule", self.config.schedule), points: rates }];
        charts.push(Chart {
            title: "Learning rate".into(),
            plot: Plot::Lines(Lines {
                x_label: "epoch",
                y_label: "learning rate",
                series,
                ..Lines::default()
            }),
        });
        let mut blocks = vec![
            Block::Text(format!(
                "{} with {}, trained on {} samples on {}.",
                model.network,
                self.config.activation,
                count(summary.train_samples),
                summary.device
            )),
            Block::Figures(vec![
                (or_dash(summary.test_accuracy, percent), "test accuracy"),
                (or_dash(summary.validation_accuracy, percent), "validation accuracy"),
                (format!("{} s", figure(summary.train_seconds, 3)), "training time"),
                (format!("{} of {}", summary.best_epoch, summary.epochs), "epoch kept"),
                (count(summary.parameters), "parameters"),
            ]),
            Block::Heading("Training".into()),
            Block::Charts("loss", charts),
        ];
        if let Some(evaluation) = &self.details.evaluation {
            blocks.extend(self.mistakes(evaluation));
        }
        blocks.extend(self.first_layer());
        blocks.extend([
            Block::Heading("Configuration and device".into()),
            Block::Table(Table::new(
                ["setting", "value"],
                self.facts().into_iter().map(|(name, value)| vec![name, value]),
            )),
        ]);
        Document { title: format!("Run {}", self.name), blocks }
    }

    fn mistakes(&self, evaluation: &Evaluation) -> Vec<Block> {
        let (classes, set) =
            (&self.model.classes, if self.summary.test_accuracy.is_some() { "test" } else { "validation" });
        let grid = Grid::new(classes, &evaluation.confusion);
        let title = if grid.classes() < classes.len() {
            format!("The {} most confused classes", grid.classes())
        } else {
            "Confusion matrix".into()
        };
        let [low, high] = evaluation.interval().map(percent);
        let pictures = evaluation.mistakes.iter().map(|mistake| {
            let picture = pictures::grey(
                &BASE64_STANDARD.decode(&mistake.pixels).unwrap_or_default(),
                self.model.image_size(),
            );
            (
                picture,
                format!(
                    "{} read as {} ({:.0}%)",
                    classes[mistake.label],
                    classes[mistake.predicted],
                    mistake.confidence * 100.0
                ),
            )
        });
        vec![
            Block::Heading(format!("Results on the {set} set")),
            Block::Text(format!(
                "{} of {} samples are right (95% interval {low} to {high}).",
                percent(evaluation.accuracy),
                count(evaluation.samples)
            )),
            Block::Charts("confusion", vec![Chart { title, plot: Plot::Grid(grid) }]),
            Block::Heading("The most confident mistakes".into()),
            if evaluation.mistakes.is_empty() {
                Block::Text("There are none.".into())
            } else {
                Block::Pictures(pictures.collect())
            },
        ]
    }

    fn first_layer(&self) -> [Block; 3] {
        let (kind, size) = match self.model.network.layers[0] {
            Layer::Conv { kernel, .. } => ("filter", [kernel; 2]),
            Layer::Pool { .. } | Layer::Dense { .. } => ("neuron", self.model.image_size()),
        };
        let rows: Vec<&[f32]> = self.model.tensors()[0].values.chunks(size[0] * size[1]).collect();
        // Neurons that training has left near zero show only noise, so the strongest are taken.
        let mut neurons: Vec<(f32, usize)> =
            rows.iter().map(|row| row.iter().map(|weight| weight * weight).sum()).zip(0..).collect();
        neurons.sort_by(|a, b| b.0.total_cmp(&a.0));
        neurons.truncate(NEURONS_SHOWN);
        [
            Block::Heading("The first layer's weights".into()),
            Block::Text(format!(
                "The {} of its {} {kind}s with the largest weights. Orange is positive and blue is negative.",
                neurons.len(),
                count(rows.len())
            )),
            Block::Pictures(
                neurons
                    .iter()
                    .map(|&(_, neuron)| (pictures::weights(rows[neuron], size), format!("{kind} {neuron}")))
                    .collect(),
            ),
        ]
    }

    /// The settings, with what `auto` came to mean.
    fn facts(&self) -> Vec<(String, String)> {
        let summary = &self.summary;
        let actual = [
            ("backend", summary.backend.to_string()),
            ("device", summary.device.clone()),
            ("engine", summary.engine.to_string()),
            ("precision", format!("{} ({} operands)", summary.precision, summary.operands)),
            ("accumulation", format!("{:?}", summary.strategy.accumulation).to_lowercase()),
        ];
        let mut facts = self.config.settings();
        facts.retain(|(name, _)| actual.iter().all(|(own, _)| own != name));
        facts.extend(actual.map(|(name, value)| (name.into(), value)));
        facts
    }
}

/// Several runs in one table and one set of charts.
pub fn overlay(records: &[Record]) -> Document {
    let facts: Vec<_> = records.iter().map(Record::facts).collect();
    let value = |facts: &Vec<(String, String)>, name: &str| {
        or_dash(facts.iter().find(|(own, _)| own == name), |(_, value)| value.clone())
    };
    let names: std::collections::BTreeSet<&str> =
        facts.iter().flatten().map(|(name, _)| name.as_str()).collect();
    let differing: Vec<&str> = names
        .into_iter()
        .filter(|name| facts.iter().any(|own| value(own, name) != value(&facts[0], name)))
        .collect();
    let rows = records.iter().zip(&facts).map(|(Record { name, summary, .. }, facts)| {
        let results = [
            name.clone(),
            or_dash(summary.validation_accuracy, percent),
            or_dash(summary.test_accuracy, percent),
            figure(summary.train_seconds, 3),
        ];
        results.into_iter().chain(differing.iter().map(|name| value(facts, name))).collect()
    });
    let mut blocks = vec![Block::Table(Table::new(
        ["run", "validation", "test", "seconds"].into_iter().chain(differing.iter().copied()),
        rows,
    ))];
    for (heading, file) in [("Training", "training"), ("Validation", "validation")] {
        let curve = if file == "training" { training_curve } else { validation_curve };
        let all: Vec<Curve> =
            records.iter().map(|record| (record.name.clone(), curve(&record.details.history))).collect();
        if all.iter().any(|(_, points)| !points.is_empty()) {
            let charts = curves(&all)
                .into_iter()
                .map(|chart| Chart { title: format!("{heading} {}", chart.title.to_lowercase()), ..chart });
            blocks.push(Block::Charts(file, charts.collect()));
        }
    }
    Document { title: format!("{} runs compared", records.len()), blocks }
}
