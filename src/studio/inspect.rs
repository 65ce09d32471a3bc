//! Looking into a model: its curves, its weights, and its confusion matrix down to the samples.

use std::sync::Arc;

use serde_json::{Value, json};

use super::models::Opened;
use super::reading::sample;
use super::reply::{Reply, charts, pictures};
use super::{Studio, lock};
use crate::checkpoint::original::Unseen;
use crate::data::Dataset;
use crate::document::chart::Grid;
use crate::files::Folder;
use crate::report::first_layer::{Choice, FirstLayer};
use crate::report::{Record, results, training};
use crate::runs::{self, Kind};
use crate::scoring::Evaluation;
use crate::text::count;
use crate::train::split;
use crate::{Error, Result};

const NEURONS_SHOWN: usize = 36;
const SAMPLES_AT_ONCE: usize = 48;

impl Studio {
    /// The samples that a model can fairly be scored on, and their name. No other data is ever read.
    pub(super) fn test_set(&self, opened: &Opened) -> Result<(Dataset, String)> {
        let (whole, name) = self.whole_test_set(opened)?;
        if opened.trained_on.is_empty() {
            return Ok((whole, name));
        }
        let Unseen { samples, left_out, .. } = Unseen::of(&whole, &name, &opened.trained_on);
        if samples.is_empty() {
            return Err(Error::new(format!("this model was fine-tuned on all of {name}")));
        }
        Ok((samples, name + &results::left_out(left_out)))
    }

    fn whole_test_set(&self, opened: &Opened) -> Result<(Dataset, String)> {
        let (data, model, config) =
            (&self.task.data, &opened.model, opened.config.as_ref().unwrap_or(&self.data));
        let is_taught =
            self.drawings.are(config.data.as_deref()) || config.replay.is_some_and(|count| count > 0);
        let is_alike = is_taught || (&config.data, &config.split) == (&self.data.data, &self.data.split);
        if !is_alike || model.classes != data.train.classes || model.image_size() != data.train.size {
            return Err(Error::new(format!(
                "this model was not trained on the studio's data, which is {}",
                data.origin
            ))
            .fix("To see its samples, start the studio with its run, or with --data."));
        }
        if let Some(test) = &data.test {
            return Ok((
                test.clone(),
                format!("{}, test set", data.test_origin.as_ref().unwrap_or(&data.origin)),
            ));
        }
        let held_out = split(data, if is_taught { &self.data } else { config })?.validation;
        let samples = held_out.ok_or_else(|| {
            Error::new("there is neither a test set nor a validation set")
                .fix("Start the studio with --test-data.")
        })?;
        Ok((samples, format!("{}, validation set", data.origin)))
    }

    fn evaluation(&self, opened: &Opened, set: &Dataset) -> Result<Arc<Evaluation>> {
        let mut known = lock(&opened.evaluation);
        let score = || Evaluation::on_cpu(&opened.model, set).map(Arc::new);
        let evaluation = known.take().map_or_else(score, Ok)?;
        Ok(known.insert(evaluation).clone())
    }

    pub(super) fn inspect(&self, id: &str) -> Reply {
        let folder = self.folder_of(id)?.filter(|folder| runs::kind_of(folder) == Some(Kind::Run));
        let record = folder.as_deref().map(Record::read).transpose()?;
        let progress = match &record {
            Some(record) => Some((record.details.history.clone(), record.classes)),
            None => lock(&self.board)
                .runs()
                .iter()
                .find(|run| run.id() == id)
                .map(|run| (run.history.clone(), Some(run.classes))),
        };
        let curves = progress.as_ref().map(|(history, classes)| training::charts(history, *classes));
        let mut view = json!({
            "charts": charts(&curves.unwrap_or_default())?,
            "notes": Vec::from_iter(progress.and_then(|(history, _)| training::overfitting(&history))),
        });
        if let Some(record) = record.as_ref().filter(|record| record.summary.is_none()) {
            let (history, is_live) =
                (&record.details.history, folder.as_deref().is_some_and(Folder::is_in_use));
            let state = if is_live { "Another process is training this run" } else { "This run was stopped" };
            let done = format!(
                "{} of {} epochs are done, in {} steps",
                history.epochs.len(),
                record.config.epochs,
                count(history.step)
            );
            view["progress"] = format!("{state}: {done}.").into();
            // Scoring each of its checkpoints would take the cores that it trains on.
            if is_live || record.model.is_none() {
                return Ok(view);
            }
        }
        let opened = self.open(id)?;
        let FirstLayer { title, about, pictures: weights } =
            FirstLayer::of(&opened.model, Choice::Strongest(NEURONS_SHOWN));
        view["network"] = format!(
            "{}, with {} parameters",
            opened.model.network,
            count(opened.model.network.parameter_count())
        )
        .into();
        view["weights"] = json!({ "title": title, "about": about, "pictures": pictures(&weights)? });
        match self.test_set(&opened) {
            Ok((set, name)) => {
                view["results"] = results(&opened, self.evaluation(&opened, &set)?.as_ref(), &name)?
            }
            Err(why) => {
                view["unscored"] = super::reply::problem(&why);
                let stored = record
                    .as_ref()
                    .and_then(|record| Some((record.details.evaluation.as_ref()?, record.data())));
                if let Some((evaluation, data)) = stored {
                    view["results"] = results(&opened, evaluation, &format!("{data}, as its run recorded"))?;
                }
            }
        }
        Ok(view)
    }

    /// The samples in one cell of the confusion matrix, the most confident first.
    pub(super) fn samples(
        &self,
        opened: &Opened,
        [label, predicted]: [usize; 2],
        from: usize,
    ) -> Result<Value> {
        let set = self.test_set(opened)?.0;
        let answers = &self.evaluation(opened, &set)?.answers;
        let mut cell: Vec<usize> = (0..set.len())
            .filter(|&at| set.labels[at] as usize == label && answers[at].0 == predicted)
            .collect();
        cell.sort_by(|&a, &b| answers[b].1.total_cmp(&answers[a].1));
        let show = |&at: &usize| {
            sample(&opened.model, set.image(at), format!("no. {}, {:.0}%", at + 1, answers[at].1 * 100.0))
        };
        let shown: Vec<Value> =
            cell.iter().skip(from).take(SAMPLES_AT_ONCE).map(show).collect::<Result<_>>()?;
        Ok(json!({ "count": cell.len(), "samples": shown }))
    }

    /// Something to try without drawing.
    pub(super) fn example(&self, opened: &Opened, nth: usize) -> Result<Value> {
        let (set, name) = self.test_set(opened)?;
        let at = nth % set.len();
        let class = &set.classes[set.labels[at] as usize];
        sample(
            &opened.model,
            set.image(at),
            format!("Sample {} of {name}. Its label is {class}.", count(at + 1)),
        )
    }
}

fn results(opened: &Opened, evaluation: &Evaluation, set: &str) -> Result<Value> {
    let (classes, confusion) = (&opened.model.classes, &evaluation.confusion);
    let (shown, table) =
        (confusion.most_missed(Grid::MOST_CLASSES), results::class_table(classes, confusion));
    let row = |&label: &usize| {
        let counts: Vec<usize> = shown.iter().map(|&predicted| confusion.count(label, predicted)).collect();
        json!({ "class": label, "name": classes[label], "counts": counts })
    };
    let some = if shown.len() < classes.len() {
        format!(" The matrix has the {} most confused classes.", shown.len())
    } else {
        String::new()
    };
    Ok(json!({
        "about": format!("Scored on {} samples of {set}.{some}", count(evaluation.samples)),
        "figures": results::figures(evaluation),
        "matrix": shown.iter().map(row).collect::<Value>(),
        "table": { "header": table.header, "rows": table.rows },
        "charts": charts(results::reliability(evaluation).as_slice())?,
    }))
}
