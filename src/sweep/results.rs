//! The table, verdict and CSV of a finished sweep.

use std::collections::BTreeMap;

use serde::Serialize;

use super::journal::Score;
use super::ranking::{Rank, rank};
use super::{Journal, Setting, charts};
use crate::Result;
use crate::data::Data;
use crate::data::warnings::about_training_set;
use crate::device::Device;
use crate::document::{Block, Document, Findings, Table, accuracy, figure, or_dash, percent};
use crate::files::{self, Folder};
use crate::network::Network;
use crate::scoring::Evaluation;
use crate::text::{count, counted, list};
use crate::train::{Task, few_steps};

#[derive(Serialize)]
pub struct Row<'a> {
    settings: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    rank: &'a Rank,
    parameters: Option<usize>,
    /// The accuracy of the winner's best seed, or the mean of all seeds if nothing is selected.
    test_accuracy: Option<f64>,
}

impl<'a> Row<'a> {
    pub fn new(journal: &'a Journal, rank: &'a Rank, data: &Data, test_accuracy: Option<f64>) -> Self {
        let Setting { values, config } = &journal.settings[rank.setting];
        let network = Network::new(config, data.train.size, data.train.classes.len());
        Self {
            settings: values.iter().map(|(flag, value)| (flag.as_str(), value.as_str())).collect(),
            rank,
            parameters: network.ok().map(|network| network.parameter_count()),
            test_accuracy,
        }
    }
}

fn verdict(journal: &Journal, ranks: &[Rank], test: Option<&Evaluation>) -> String {
    if ranks[0].validation_accuracy.is_none() {
        return "Every trial diverged, so there is no winner. Lower --lr.".into();
    }
    let tied: Vec<String> = ranks
        .iter()
        .filter(|rank| rank.tied_with_winner || rank.too_noisy)
        .map(|rank| rank.rank.to_string())
        .collect();
    let certainty = match tied.len() {
        _ if ranks.len() == 1 => String::new(),
        _ if journal.seeds == 1 => {
            " With one seed, the differences between settings may be due to chance; use --seeds 5.".into()
        }
        0 => " It is clearly ahead of the rest (Welch's t-test at 5%).".into(),
        count => format!(
            " It cannot be told apart from rank{} {} (Welch's t-test at 5%); `sweep --resume` with more --seeds may settle it.",
            if count > 1 { "s" } else { "" },
            tied.join(", ")
        ),
    };
    let test = test.map_or(" There is no test set to score it on.".into(), |test| {
        format!(
            " Only its best seed was scored on the test set, where it reached {}.",
            accuracy(test.accuracy, test.samples)
        )
    });
    format!("The winner is {}.{certainty}{test}", journal.settings[ranks[0].setting].name())
}

/// What `train` would say about the settings' training sets, each with the settings that it concerns.
pub(super) fn warnings(journal: &Journal, task: &Task) -> Result<Vec<Block>> {
    let mut by_limit: BTreeMap<Option<usize>, Vec<&Setting>> = BTreeMap::new();
    journal
        .settings
        .iter()
        .for_each(|setting| by_limit.entry(setting.config.limit).or_default().push(setting));
    let mut concerned: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (limit, settings) in by_limit {
        let samples = journal.sets(task, &settings[0].config)?.train;
        let about_samples = about_training_set(&samples, limit.is_some());
        for setting in settings {
            for warning in about_samples.iter().cloned().chain(few_steps(&setting.config, samples.len())) {
                concerned.entry(warning).or_default().push(setting.name());
            }
        }
    }
    let block = |(warning, names): (String, Vec<String>)| match names.len() == journal.settings.len() {
        true => Block::Text(format!("Warning: {warning}.")),
        false => Block::Text(format!("Warning for {}: {warning}.", list(&names))),
    };
    Ok(concerned.into_iter().map(block).collect())
}

fn flags(journal: &Journal) -> Vec<&str> {
    journal.settings[0].values.iter().map(|(flag, _)| flag.as_str()).collect()
}

pub(super) fn write_trials(journal: &Journal, folder: &Folder) -> Result<()> {
    let header = flags(journal)
        .iter()
        .chain(&[
            "seed",
            "validation_accuracy",
            "validation_loss",
            "train_seconds",
            "diverged",
            "train_accuracy",
        ])
        .chain((!journal.selects()).then_some(&"test_accuracy"))
        .map(|name| name.to_string())
        .collect();
    let rows = journal.trials.iter().map(|trial| {
        let cell = |figure: fn(&Score) -> Option<f64>| {
            trial.score.as_ref().and_then(figure).map_or(String::new(), |value| format!("{value:.6}"))
        };
        let cells = [
            trial.seed.to_string(),
            cell(|score| Some(score.validation()?.accuracy())),
            cell(|score| Some(score.validation()?.loss())),
            cell(|score| Some(score.seconds)),
            trial.score.is_none().to_string(),
            cell(|score| Some(score.train?.accuracy())),
        ];
        let values = journal.settings[trial.setting].values.iter().map(|(_, value)| value.clone());
        values.chain(cells).chain((!journal.selects()).then(|| cell(|score| score.test_accuracy))).collect()
    });
    files::write_csv(&folder.join("trials.csv"), std::iter::once(header).chain(rows)).map(drop)
}

pub(super) fn findings(
    journal: &Journal,
    device: &Device,
    data: &Data,
    test: Option<&Evaluation>,
) -> Result<Findings> {
    let (ranks, flags) = (rank(&journal.trials), flags(journal));
    let values = |rank: &Rank| &journal.settings[rank.setting].values;
    let row = |rank| Row::new(journal, rank, data, test.filter(|_| rank.rank == 1).map(|test| test.accuracy));
    let rows: Vec<Row> = ranks.iter().map(row).collect();
    let cells = rows.iter().map(|&Row { rank, parameters, .. }| {
        let note = match rank.diverged {
            0 if rank.tied_with_winner => "level with the winner".into(),
            0 if rank.too_noisy && journal.seeds > 1 => "too noisy to tell".into(),
            0 => String::new(),
            count => format!("{count} of {} diverged", rank.seeds),
        };
        let figures = [
            or_dash(rank.validation_accuracy, percent),
            or_dash(rank.validation_accuracy_spread, |spread| format!("{:.2}", spread * 100.0)),
            or_dash(rank.train_accuracy, percent),
            or_dash(rank.validation_loss, |loss| format!("{loss:.4}")),
            or_dash(parameters, count),
            or_dash(rank.train_seconds, |seconds| figure(seconds, 2)),
            note,
        ];
        std::iter::once(rank.rank.to_string())
            .chain(values(rank).iter().map(|(_, value)| value.clone()))
            .chain(figures)
            .collect()
    });
    let header = ["rank"].iter().chain(&flags).chain(&[
        "validation",
        "± sd",
        "training",
        "validation loss",
        "parameters",
        "seconds",
        "",
    ]);
    let mut blocks =
        vec![Block::Table(Table::new(header, cells)), Block::Text(verdict(journal, &ranks, test))];
    if ranks[0].validation_accuracy.is_some() {
        blocks.extend(charts::all(journal, &ranks));
    }
    let title = format!(
        "A sweep of {} × {} on {}",
        counted(journal.settings.len(), "setting"),
        counted(journal.seeds, "seed"),
        device.name
    );
    Findings::new(&rows, Document { title, blocks })
}
