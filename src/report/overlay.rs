//! Several runs in one table and one set of charts.

use super::Record;
use crate::checkpoint::History;
use crate::config::differing;
use crate::document::chart::{Chart, MOST_SERIES};
use crate::document::{
    Block, Curve, Document, Table, accuracy, accuracy_or_dash, climb, curves, figure, or_dash,
};

fn validation_accuracy(record: &Record) -> Option<f64> {
    record.details.history.best().map(|(_, best)| best.accuracy())
}

fn name(record: &Record) -> String {
    format!("{}{}", record.name, if record.summary.is_some() { "" } else { " (unfinished)" })
}

fn table(records: &[Record]) -> Table {
    let facts: Vec<_> = records.iter().map(Record::facts).collect();
    let differing = differing(&facts);
    let rows = records.iter().zip(&facts).map(|(record, facts)| {
        let results = [
            name(record),
            or_dash(record.details.history.best(), |(_, best)| accuracy(best.accuracy(), best.samples)),
            or_dash(record.summary.as_ref(), |summary| {
                accuracy_or_dash(summary.test_accuracy, summary.test_samples)
            }),
            figure(record.details.history.seconds, 3),
        ];
        let value =
            |name: &&str| or_dash(facts.iter().find(|(own, _)| own == name), |(_, value)| value.clone());
        results.into_iter().chain(differing.iter().map(value)).collect()
    });
    let results = ["run", "validation accuracy", "test accuracy", "seconds"];
    Table::new(results.into_iter().chain(differing.iter().copied()), rows)
}

pub fn overlay(records: &[Record]) -> Document {
    let (mut blocks, mut shown) = (vec![Block::Table(table(records))], Vec::from_iter(records));
    if records.len() > MOST_SERIES {
        let merit = |record: &Record| validation_accuracy(record).unwrap_or(-1.0);
        shown.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
        shown.truncate(MOST_SERIES);
        blocks.push(Block::Text(format!(
            "The charts have the {MOST_SERIES} runs with the best validation accuracy."
        )));
    }
    let [training, validation] = [History::training_curve, History::validation_curve].map(|curve| {
        shown.iter().map(|record| (name(record), curve(&record.details.history))).collect::<Vec<Curve>>()
    });
    let classes = shown[0].classes.filter(|_| shown.iter().all(|record| record.classes == shown[0].classes));
    let sets = [
        ("Training", "training", &training, Some(climb(&training, classes))),
        ("Validation", "validation", &validation, None),
    ];
    for (set, file, all, climb) in sets {
        if all.iter().any(|(_, points)| !points.is_empty()) {
            let titled =
                |chart: Chart| Chart { title: format!("{set} {}", chart.title.to_lowercase()), ..chart };
            blocks
                .push(Block::Charts(file, curves(all, None).into_iter().chain(climb).map(titled).collect()));
        }
    }
    Document { title: format!("{} runs compared", records.len()), blocks }
}
