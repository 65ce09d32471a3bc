//! The results of `eval` for people. The conclusions come last, where a terminal still shows them, and a page
//! also has them at its top.

use std::iter::once;

use super::paired::{Paired, disagreements};
use super::scores::Scored;
use crate::document::{Block, Document, Table, accuracy, or_dash, percent};
use crate::limits::HANDFUL;
use crate::scoring::Confusion;
use crate::text::count;

/// A larger confusion matrix would not fit a terminal.
const MATRIX_CLASSES: usize = 26;
/// The most samples on which two models differ that are listed, and that are pictured on the page.
const LISTED_SAMPLES: usize = 10;
const PICTURED_SAMPLES: usize = 120;

pub fn document(all: &[Scored]) -> Document {
    let mut blocks = vec![Block::Table(overview(all))];
    let verdicts = || all[1..].iter().map(|scored| verdict(scored, &all[0]));
    blocks.extend(verdicts().map(Block::Caption));
    if all.iter().all(|scored| scored.classes() == all[0].classes()) {
        blocks.push(Block::Table(class_table(all)));
    }
    blocks.extend(all.iter().flat_map(confusion_matrix));
    if !all[0].robustness.is_empty() {
        blocks.extend(super::robustness::blocks(all));
    }
    blocks.extend((1..all.len()).flat_map(|index| differences(all, index)));
    blocks.extend(verdicts().map(Block::Text));
    let names: Vec<String> = all.iter().map(Scored::name).collect();
    Document { title: format!("Evaluation of {}", crate::text::list(&names)), blocks }
}

/// The best model comes first. The number before a name is its place on the command line.
fn overview(all: &[Scored]) -> Table {
    let mut ranked: Vec<_> =
        all.iter().zip(1..).map(|(scored, number)| (scored.rank_among(all), scored, number)).collect();
    ranked.sort_by_key(|&(rank, ..)| rank);
    let is_ranked = all.len() > 1 && ranked[0].0.is_some();
    let rows = ranked.into_iter().map(|(rank, scored, number): (_, _, usize)| {
        let evaluation = &scored.evaluation;
        let [low, high] = evaluation.interval().map(percent);
        let cells = [
            if all.len() > 1 { format!("({number}) {}", scored.name()) } else { scored.name() },
            scored.set.name.clone(),
            count(evaluation.samples),
            accuracy(evaluation.accuracy, evaluation.samples),
            format!("{low} to {high}"),
            format!("{:.4}", evaluation.loss),
            or_dash(
                (evaluation.samples >= HANDFUL).then(|| evaluation.confusion.balanced_accuracy()),
                percent,
            ),
            or_dash(evaluation.calibration_error, percent),
        ];
        rank.filter(|_| is_ranked).map(|rank| rank.to_string()).into_iter().chain(cells).collect()
    });
    let header = [
        "checkpoint",
        "scored on",
        "samples",
        "accuracy",
        "95% interval",
        "loss",
        "balanced accuracy",
        "calibration error",
    ];
    Table::new(is_ranked.then_some("rank").into_iter().chain(header), rows)
}

/// Models with the same classes stand side by side.
fn class_table(all: &[Scored]) -> Table {
    let names = ["samples", "precision", "recall", "F1"];
    let numbered = |number: usize| {
        names.map(|name| if all.len() > 1 { format!("{name} {number}") } else { name.into() })
    };
    let row = |(class, name): (usize, &String)| {
        let figures = |scored: &Scored| {
            let confusion = &scored.evaluation.confusion;
            let shares =
                [Confusion::precision, Confusion::recall, Confusion::f1].map(|share| share(confusion, class));
            once(count(confusion.samples(class))).chain(shares.map(|share| or_dash(share, percent)))
        };
        once(name.clone()).chain(all.iter().flat_map(figures)).collect()
    };
    let header = once("class".to_string()).chain((1..=all.len()).flat_map(numbered));
    Table::new(header, all[0].classes().iter().enumerate().map(row))
}

fn confusion_matrix(scored: &Scored) -> Vec<Block> {
    let (name, classes) = (scored.name(), scored.classes());
    if classes.len() > MATRIX_CLASSES {
        return vec![Block::Text(format!(
            "The confusion matrix of {name} is too wide to print; --json has it."
        ))];
    }
    let rows = classes.iter().enumerate().map(|(class, name)| {
        once(name.clone())
            .chain(scored.evaluation.confusion.row(class).iter().map(usize::to_string))
            .collect()
    });
    vec![
        Block::Heading(format!("Confusion matrix of {name} (rows are true classes, columns are predicted)")),
        Block::Table(Table::new(once("").chain(classes.iter().map(String::as_str)), rows)),
    ]
}

/// The samples that only one of a model and the first gets right.
fn differences(all: &[Scored], index: usize) -> Vec<Block> {
    let (this, first) = (&all[index], &all[0]);
    let samples: Vec<usize> =
        if this.set.has_samples_of(&first.set) { disagreements(this, first).collect() } else { Vec::new() };
    if samples.is_empty() {
        return Vec::new();
    }
    let set = &first.set;
    let row = |&sample: &usize| {
        [
            set.sample_name(sample),
            set.label(sample).into(),
            first.answer(sample).into(),
            this.answer(sample).into(),
        ]
        .into()
    };
    let picture = |&sample: &usize| {
        let answers =
            format!("(1) says {}, ({}) says {}", first.answer(sample), index + 1, this.answer(sample));
        let caption = format!("Sample {}, label {}: {answers}", set.sample_name(sample), set.label(sample));
        (crate::report::pictures::grey(set.samples.image(sample), set.samples.size), caption)
    };
    let extent = match samples.len() {
        ..=LISTED_SAMPLES => String::new(),
        total => format!(": the first {LISTED_SAMPLES} of {}", count(total)),
    };
    let header = ["sample".into(), "label".into(), first.name(), this.name()];
    let mut blocks = vec![
        Block::Heading(format!(
            "Samples that only one of {} and {} gets right{extent}",
            first.name(),
            this.name()
        )),
        Block::Table(Table::new(header, samples.iter().take(LISTED_SAMPLES).map(row))),
        Block::Pictures(samples.iter().take(PICTURED_SAMPLES).map(picture).collect()),
    ];
    if samples.len() > LISTED_SAMPLES {
        blocks.push(Block::Text(format!("--mistakes lists every mistake, and the page that --out writes shows up to {PICTURED_SAMPLES} of these.")));
    }
    blocks
}

fn verdict(this: &Scored, first: &Scored) -> String {
    let (name, first_name) = (this.name(), first.name());
    match Paired::of(this, first) {
        Some(paired) => paired.verdict(&name, &first_name),
        None => format!(
            "{name} and {first_name} were scored on different samples, so they are not compared. Name one set for both with --data."
        ),
    }
}
