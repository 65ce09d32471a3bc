//! Starting, stopping and keeping runs. The worker does the work.

use std::sync::Arc;
use std::sync::mpsc::channel;

use serde_json::{Value, json};

use super::models::{Opened, folder_id};
use super::reply::{Refusal, Reply};
use super::worker::{Job, Order};
use super::{Studio, lock, settings};
use crate::config::{DataFlags, InitFlags, Overrides};
use crate::data::Dataset;
use crate::train::Task;
use crate::{Config, Error, Result};

impl Studio {
    pub(super) fn start_first(&self) -> Result<()> {
        self.train("", settings::values(&settings::starter(self.device.1)))
            .map(drop)
            .map_err(|refusal| refusal.error)
    }

    pub(super) fn train(&self, tab: &str, flags: Vec<(String, String)>) -> Reply {
        let flags = settings::overrides(flags)?;
        let config = flags.over(&self.data.clone().suited_to(flags.optimizer.unwrap_or_default()))?;
        self.start(tab, &config, self.task.clone(), None)
    }

    /// Fine-tunes a model on the drawings, as `train --init` would.
    pub(super) fn teach(&self, tab: &str, opened: Arc<Opened>, flags: Vec<(String, String)>) -> Reply {
        self.drawings.check_fit(&opened.model)?;
        let path = opened.path.clone().ok_or_else(|| {
            Error::usage("this model is only in memory, so fine-tuning it could not be repeated")
                .fix("Keep its run first.")
        })?;
        let import = opened.import.clone().unwrap_or_default();
        let flags = Overrides {
            init: InitFlags {
                init: Some(path),
                layers: import.layers,
                input_mean: import.input_mean,
                input_std: import.input_std,
            },
            activation: import.activation,
            data: DataFlags { data: Some(self.drawings.folder.clone()), ..DataFlags::default() },
            validation: Some(0),
            ..settings::overrides(flags)?
        };
        let task = Task::load(&flags.resolve()?, None)?;
        let config = task.settle(&flags)?;
        self.start(tab, &config, Arc::new(task), self.test_set(&opened).ok().map(|(set, _)| set))
    }

    fn start(&self, tab: &str, config: &Config, task: Arc<Task>, watched: Option<Dataset>) -> Reply {
        let (plan, sets) = task.plan(config)?;
        // Jobs join the queue in the order of the board.
        let mut board = lock(&self.board);
        let number = board.add(tab, &plan, task.clone())?;
        self.send(Job::Train(Box::new(Order { number, plan, sets, task, watched })))?;
        Ok(json!({ "run": number }))
    }

    fn send(&self, job: Job) -> Result<()> {
        self.jobs.send(job).map_err(|_| ending())
    }

    pub(super) fn stop(&self) -> Value {
        let stopped = lock(&self.board).under_way().map(|run| {
            run.is_told_to_stop = true;
            run.number
        });
        json!({ "run": stopped })
    }

    pub(super) fn leave(&self, tab: &str) -> Value {
        if let Some(run) = lock(&self.board).under_way().filter(|run| run.tab == tab) {
            run.is_tab_closed = true;
            (self.notify)(&format!(
                "The tab of run {} was closed. The run goes on; open the page again to see it.",
                run.number
            ));
        }
        json!({})
    }

    /// Writes a run as an ordinary folder, once.
    pub(super) fn keep(&self, number: usize) -> Reply {
        let (reply, answer) = channel();
        {
            let mut board = lock(&self.board);
            if let Some(name) = &board.run(number)?.kept {
                return Ok(json!({ "model": folder_id(name) }));
            }
            if let Some(run) = board.under_way() {
                let error = Error::new(format!("run {} is still training", run.number));
                return Err(Refusal::busy(error.fix("Wait for it, or press Stop.")));
            }
            self.send(Job::Keep(number, reply))?;
        }
        Ok(json!({ "model": folder_id(&answer.recv().map_err(|_| ending())??) }))
    }
}

fn ending() -> Error {
    Error::new("the studio is ending")
}
