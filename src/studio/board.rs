//! The studio's own runs, which live in memory until they are kept. At most the last is under way.

use std::sync::{Arc, OnceLock};

use serde::Serialize;

use super::frames::Frame;
use super::models::Opened;
use super::reply::{Refusal, Reply};
use crate::checkpoint::History;
use crate::engine::{Plan, State};
use crate::train::Task;
use crate::{Config, Error};

/// The oldest runs make way beyond these. Each parameter is held six times, as f32.
const MOST_RUNS: usize = 7;
const MOST_PARAMETERS: usize = 32_000_000;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Starting,
    Training,
    Scoring,
    Finished,
    Stopped,
    Failed,
}

pub struct Run {
    /// From 1.
    pub number: usize,
    /// The tab that started it; empty for the first model's, which the studio did.
    pub tab: String,
    pub is_tab_closed: bool,
    pub config: Config,
    pub task: Arc<Task>,
    pub network: String,
    pub parameters: usize,
    pub classes: usize,
    pub total_steps: usize,
    pub phase: Phase,
    pub is_told_to_stop: bool,
    pub history: History,
    pub frames: Vec<Arc<Frame>>,
    pub error: Option<Error>,
    pub outcome: Option<Arc<Outcome>>,
    /// The name of its folder.
    pub kept: Option<String>,
}

pub struct Outcome {
    pub opened: Arc<Opened>,
    pub test_accuracy: Option<f64>,
    /// For keeping it. It is read after the rest has been shown.
    pub state: OnceLock<State>,
}

impl Run {
    pub fn id(&self) -> String {
        format!("studio:{}", self.number)
    }

    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Training | Phase::Scoring)
    }

    pub fn is_fine_tuning(&self) -> bool {
        self.config.init.is_some()
    }
}

#[derive(Default)]
pub struct Board {
    runs: Vec<Run>,
    started: usize,
}

impl Board {
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn run(&mut self, number: usize) -> Reply<&mut Run> {
        let run = self.runs.iter_mut().find(|run| run.number == number);
        run.ok_or_else(|| Refusal::missing(format!("run {number} among the studio's last {MOST_RUNS}")))
    }

    pub fn under_way(&mut self) -> Option<&mut Run> {
        self.runs.last_mut().filter(|run| run.is_under_way())
    }

    /// A tab's new run takes the place of its own that is still under way, but not of another tab's.
    pub fn add(&mut self, tab: &str, plan: &Plan, task: Arc<Task>) -> Reply<usize> {
        if let Some(run) = self.under_way() {
            if run.tab != tab {
                let whose = if run.tab.is_empty() { "the first model" } else { "from another tab" };
                let error = Error::new(format!("run {} ({whose}) is still training", run.number));
                return Err(Refusal::busy(error.fix("Wait for it, or press Stop.")));
            }
            self.runs.pop();
        }
        self.started += 1;
        self.runs.push(Run {
            number: self.started,
            tab: tab.into(),
            is_tab_closed: false,
            config: plan.config.clone(),
            task,
            network: plan.network.to_string(),
            parameters: plan.network.parameter_count(),
            classes: plan.network.classes(),
            total_steps: plan.total_steps(),
            phase: Phase::Starting,
            is_told_to_stop: false,
            history: History::default(),
            frames: Vec::new(),
            error: None,
            outcome: None,
            kept: None,
        });
        Ok(self.started)
    }

    /// Drops old runs once a new one has ended: first those that have no model, or are on the disk.
    pub fn make_room(&mut self) {
        let parameters = |runs: &[Run]| {
            runs.iter().filter(|run| run.outcome.is_some()).map(|run| run.parameters).sum::<usize>()
        };
        while self.runs.len() > MOST_RUNS || self.runs.len() > 1 && parameters(&self.runs) > MOST_PARAMETERS {
            let earlier = &self.runs[..self.runs.len() - 1];
            let dispensable = earlier.iter().position(|run| run.outcome.is_none() || run.kept.is_some());
            self.runs.remove(dispensable.unwrap_or(0));
        }
    }
}
