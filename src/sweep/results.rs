//! The table, verdict, charts and CSV of a finished sweep.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Journal;
use super::ranking::{Rank, rank};
use crate::Result;
use crate::device::Device;
use crate::document::chart::{Bar, Bars, Chart, Plot};
use crate::document::{Block, Curve, Document, Findings, Table, curves, figure, or_dash, percent};
use crate::engine::Tally;
use crate::files::{self, Folder};
use crate::scoring::Evaluation;
use crate::text::counted;

/// The charts show this many of the best settings.
const CURVES: usize = 6;
const DOTS: usize = 40;

#[derive(Serialize)]
struct Row<'a> {
    settings: BTreeMap<&'a str, &'a str>,
    #[serde(flatten)]
    rank: &'a Rank,
    /// Of the winner's best seed alone.
    test_accuracy: Option<f64>,
}

fn verdict(journal: &Journal, ranks: &[Rank], test: Option<&Evaluation>) -> String {
    if ranks[0].validation_accuracy.is_none() {
        return "Every trial diverged, so there is no winner. Lower --lr.".into();
    }
    let tied: Vec<String> =
        ranks.iter().filter(|rank| rank.tied_with_winner).map(|rank| rank.rank.to_string()).collect();
    let certainty = match tied.len() {
        _ if ranks.len() == 1 => String::new(),
        _ if journal.seeds == 1 => {
            " With one seed the settings cannot be told apart from chance; use --seeds 5.".into()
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
            " Its best seed, alone of all trials, was scored on the test set: {}.",
            percent(test.accuracy)
        )
    });
    format!("The winner is {}.{certainty}{test}", journal.settings[ranks[0].setting].name())
}

fn charts(journal: &Journal, ranks: &[Rank]) -> Vec<Block> {
    let name = |rank: &Rank| journal.settings[rank.setting].name();
    let dot = |rank: &Rank| {
        let (value, spread) =
            (rank.validation_accuracy? * 100.0, rank.validation_accuracy_spread.unwrap_or(0.0) * 100.0);
        Some(Bar {
            name: name(rank),
            value,
            spread,
            colour: usize::from(rank.rank > 1 && !rank.tied_with_winner),
        })
    };
    let dots = Bars {
        label: "mean accuracy (%) ± standard deviation",
        as_dots: true,
        bars: ranks.iter().filter_map(dot).take(DOTS).collect(),
    };
    let mean_curve = |rank: &Rank| -> Curve {
        let scores = || {
            journal
                .trials
                .iter()
                .filter(|trial| trial.setting == rank.setting)
                .filter_map(|trial| trial.score.as_ref())
        };
        let epoch = |epoch: usize| {
            (
                (epoch + 1) as f64,
                scores().filter_map(|score| score.by_epoch.get(epoch).copied()).sum::<Tally>(),
            )
        };
        (name(rank), (0..scores().map(|score| score.by_epoch.len()).max().unwrap_or(0)).map(epoch).collect())
    };
    let leaders = curves(&ranks.iter().take(CURVES).map(mean_curve).collect::<Vec<_>>());
    vec![
        Block::Charts(
            "ranking",
            vec![Chart {
                title: "Validation accuracy (blue: level with the winner)".into(),
                plot: Plot::Bars(dots),
            }],
        ),
        Block::Charts(
            "curves",
            leaders
                .into_iter()
                .map(|chart| Chart {
                    title: format!("Mean validation {} of the leaders", chart.title.to_lowercase()),
                    ..chart
                })
                .collect(),
        ),
    ]
}

fn write_trials(journal: &Journal, folder: &Folder, flags: &[&str]) -> Result<()> {
    let header = flags
        .iter()
        .chain(&["seed", "validation_accuracy", "validation_loss", "train_seconds", "diverged"])
        .map(|name| name.to_string())
        .collect();
    let rows = journal.trials.iter().map(|trial| {
        let figures = trial.score.as_ref().map_or_else(Default::default, |score| {
            [score.best.accuracy(), score.best.loss(), score.seconds].map(|value| format!("{value:.6}"))
        });
        let values = journal.settings[trial.setting].values.iter().map(|(_, value)| value.clone());
        values
            .chain([trial.seed.to_string()])
            .chain(figures)
            .chain([trial.score.is_none().to_string()])
            .collect()
    });
    files::write_csv(&folder.join("trials.csv"), std::iter::once(header).chain(rows))
}

pub(super) fn findings(
    journal: &Journal,
    folder: &Folder,
    device: &Device,
    test: Option<&Evaluation>,
) -> Result<Findings> {
    let (ranks, flags) = (
        rank(&journal.trials),
        journal.settings[0].values.iter().map(|(flag, _)| flag.as_str()).collect::<Vec<_>>(),
    );
    write_trials(journal, folder, &flags)?;
    let values = |rank: &Rank| &journal.settings[rank.setting].values;
    let cells = ranks.iter().map(|rank| {
        let note = match rank.diverged {
            0 if rank.tied_with_winner && journal.seeds > 1 => "level with the winner".into(),
            0 => String::new(),
            count => format!("{count} of {} diverged", rank.seeds),
        };
        let figures = [
            or_dash(rank.validation_accuracy, percent),
            or_dash(rank.validation_accuracy_spread, |spread| format!("{:.2}", spread * 100.0)),
            or_dash(rank.validation_loss, |loss| format!("{loss:.4}")),
            or_dash(rank.train_seconds, |seconds| figure(seconds, 2)),
            note,
        ];
        std::iter::once(rank.rank.to_string())
            .chain(values(rank).iter().map(|(_, value)| value.clone()))
            .chain(figures)
            .collect()
    });
    let header = ["rank"].iter().chain(&flags).chain(&["validation", "± sd", "loss", "seconds", ""]);
    let mut blocks =
        vec![Block::Table(Table::new(header, cells)), Block::Text(verdict(journal, &ranks, test))];
    if ranks[0].validation_accuracy.is_some() {
        blocks.extend(charts(journal, &ranks));
    }
    let row = |rank| Row {
        settings: values(rank).iter().map(|(flag, value)| (flag.as_str(), value.as_str())).collect(),
        rank,
        test_accuracy: test.filter(|_| rank.rank == 1).map(|test| test.accuracy),
    };
    let title = format!(
        "A sweep of {} × {} on {}",
        counted(journal.settings.len(), "setting"),
        counted(journal.seeds, "seed"),
        device.name
    );
    Findings::new(&ranks.iter().map(row).collect::<Vec<_>>(), Document { title, blocks })
}
