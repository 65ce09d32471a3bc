//! The results of a sweep without `--vary`: the mean and the standard deviation over its seeds.

use serde::Serialize;

use super::journal::{Score, Trial};
use super::ranking::{deviation, mean, rank};
use super::{Journal, charts, results};
use crate::Result;
use crate::data::Data;
use crate::device::Device;
use crate::document::{Block, Document, Findings, Table, figure, or_dash, percent};
use crate::text::counted;

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    row: results::Row<'a>,
    test_accuracy_spread: Option<f64>,
}

type Accuracy = fn(&Score) -> Option<f64>;

const ACCURACIES: [(&str, Accuracy); 3] = [
    ("test", |score| score.test_accuracy),
    ("validation", |score| Some(score.validation()?.accuracy())),
    ("training", |score| Some(score.train?.accuracy())),
];

pub fn findings(journal: &Journal, device: &Device, data: &Data) -> Result<Findings> {
    let over_seeds = |accuracy: Accuracy| -> Vec<f64> {
        journal.trials.iter().filter_map(|trial| accuracy(trial.score.as_ref()?)).collect()
    };
    let cells = |Trial { seed, score, .. }: &Trial| {
        let accuracies = ACCURACIES.map(|(_, accuracy)| or_dash(score.as_ref().and_then(accuracy), percent));
        let seconds = score.as_ref().map_or("diverged".into(), |score| figure(score.seconds, 2));
        [&[seed.to_string()][..], &accuracies, &[seconds]].concat()
    };
    let sentence = |(set, accuracy): (&str, Accuracy)| {
        let values = over_seeds(accuracy);
        let spread = deviation(&values)
            .map(|spread| format!(", with a standard deviation of {:.2} points", 100.0 * spread));
        let (seeds, mean) = (counted(values.len(), "seed"), percent(mean(&values)?));
        Some(format!("Over {seeds}, the mean {set} accuracy is {mean}{}.", spread.unwrap_or_default()))
    };
    let header = ["seed"].into_iter().chain(ACCURACIES.map(|(set, _)| set)).chain(["seconds"]);
    let mut blocks = vec![Block::Table(Table::new(header, journal.trials.iter().map(cells)))];
    blocks.extend(ACCURACIES.into_iter().take(2).filter_map(sentence).map(Block::Text));
    blocks.extend(charts::seeds(journal));

    let (ranks, tests) = (rank(&journal.trials), over_seeds(|score| score.test_accuracy));
    let row = Row {
        row: results::Row::new(journal, &ranks[0], data, mean(&tests)),
        test_accuracy_spread: deviation(&tests),
    };
    let title = format!("One setting with {} on {}", counted(journal.seeds, "seed"), device.name);
    Findings::new(&[row], Document { title, blocks })
}
