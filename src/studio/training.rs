//! Starting, stopping and keeping runs. The worker does the work.

use std::sync::Arc;
use std::sync::mpsc::channel;

use serde_json::{Value, json};

use super::board::Starter;
use super::models::{Opened, folder_id};
use super::reply::{Refusal, Reply};
use super::worker::{Job, Order};
use super::{Studio, lock, settings};
use crate::checkpoint::original::{Lineage, Original};
use crate::config::{DataFlags, InitFlags, Overrides};
use crate::interchange::Loaded;
use crate::train::Task;
use crate::{Config, Error, Result};

impl Studio {
    pub(super) fn start_first(&self) -> Result<()> {
        self.train(Starter::default(), settings::values(&settings::starter(self.device.1)))
            .map(drop)
            .map_err(|refusal| refusal.error)
    }

    pub(super) fn train(&self, starter: Starter, flags: Vec<(String, String)>) -> Reply {
        let flags = settings::overrides(flags)?;
        let config = flags.over(&self.data.clone().suited_to(flags.optimizer.unwrap_or_default()))?;
        self.start(starter, &self.task.complete(config)?, self.task.clone())
    }

    /// Fine-tunes a model on the drawings, as `train --init` would.
    pub(super) fn teach(&self, starter: Starter, opened: Arc<Opened>, flags: Vec<(String, String)>) -> Reply {
        self.drawings.check_fit(&opened.model)?;
        let path = opened.path.clone().ok_or_else(|| {
            Error::usage("this model is only in memory, so fine-tuning it could not be repeated")
                .fix("Keep its run first.")
        })?;
        // A model without a run is taken to be of the data that the studio was started with.
        let lineage = Lineage::of(&opened.model);
        let replay_data = self.data.data.clone().filter(|_| lineage.sources.is_empty());
        let flags = Overrides {
            init: InitFlags { init: Some(path), replay_data, ..InitFlags::default() },
            data: DataFlags { data: Some(self.drawings.folder.clone()), ..DataFlags::default() },
            validation: Some(0),
            ..settings::overrides(flags)?
        };
        let (given, init) =
            (flags.resolve()?, Loaded { reading: opened.import.clone(), ..opened.model.clone().into() });
        let task = Task::fine_tuning(opened.model.read_data(&given)?, init, lineage, &given)?;
        self.start(starter, &task.settle(&flags)?, Arc::new(task))
    }

    fn start(&self, starter: Starter, config: &Config, task: Arc<Task>) -> Reply {
        let (plan, sets) = task.plan(config)?;
        let watched = task.original().and_then(Original::unseen);
        // Jobs join the queue in the order of the board.
        let mut board = lock(&self.board);
        let number = board.add(starter, &plan, task.clone())?;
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
            (self.notify)(&format!("The tab of run {} was closed or reloaded. The run goes on.", run.number));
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
