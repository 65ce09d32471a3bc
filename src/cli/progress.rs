//! Shows a run's progress, and turns Ctrl-C into a request to stop.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::console::Console;
use crate::engine::{Plan, Tally};
use crate::report::{count, figure, percent};
use crate::train::{History, Watcher};
use crate::{Error, Result};

/// A log gets a line for each epoch, or this many for a longer run, and one after any long silence.
const LINES: usize = 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

/// Set by the first SIGINT or SIGTERM. A second Ctrl-C ends the process at once.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn listen() -> Result<Self> {
        let raised = Arc::new(AtomicBool::new(false));
        let listening = flag::register_conditional_shutdown(SIGINT, 130, raised.clone())
            .and_then(|_| flag::register(SIGINT, raised.clone()))
            .and_then(|_| flag::register(SIGTERM, raised.clone()));
        listening
            .map(|_| Self(raised))
            .map_err(|cause| Error::new(format!("cannot listen for Ctrl-C: {cause}")))
    }
}

impl Watcher for Interrupt {
    fn wants_to_stop(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub struct Progress {
    console: Console,
    interrupt: Interrupt,
    /// Only on a terminal.
    bar: Option<ProgressBar>,
    last_line: Instant,
}

impl Progress {
    pub fn new(console: Console, interrupt: Interrupt, plan: &Plan) -> Self {
        let style = ProgressStyle::with_template("{bar:16.cyan/blue} {wide_msg}")
            .ok()
            .filter(|_| !console.quiet && std::io::stderr().is_terminal());
        Self {
            console,
            interrupt,
            bar: style.map(|style| ProgressBar::new(plan.total_steps() as u64).with_style(style)),
            last_line: Instant::now(),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

impl Watcher for Progress {
    fn advanced(&mut self, plan: &Plan, history: &History) {
        let (epochs, epoch) = (plan.config.epochs, plan.epoch_of(history.step - 1) + 1);
        let ended = history.epochs.get(epoch - 1);
        let figures = |tally: Tally| format!("loss {:.4}  acc {}", tally.loss(), percent(tally.accuracy()));
        let done = history.step as f64 / plan.total_steps() as f64;
        let rate = done * (plan.samples * epochs) as f64 / history.seconds;
        let training = format!(
            "epoch {epoch:>0$}/{epochs}  {1}",
            epochs.to_string().len(),
            figures(ended.map_or(history.current, |epoch| epoch.train))
        );
        let pace = format!(
            "{} samples/s  {} s left",
            count(rate as usize),
            figure(history.seconds * (1.0 / done - 1.0), 2)
        );
        if let Some(bar) = &self.bar {
            bar.set_message(format!("{training}  {pace}"));
            bar.set_position(history.step as u64);
        }

        let due = ended.is_some() && (epoch.is_multiple_of(epochs.div_ceil(LINES)) || epoch == epochs);
        if due || self.bar.is_none() && self.last_line.elapsed() > LONGEST_SILENCE {
            let validation = ended
                .and_then(|epoch| epoch.validation)
                .map_or(String::new(), |tally| format!("  validation {}", figures(tally)));
            match &self.bar {
                Some(bar) => bar.println(format!("{training}{validation}")),
                None => self.console.notice(format!("{training}{validation}  {pace}")),
            }
            self.last_line = Instant::now();
        }
    }

    fn wants_to_stop(&self) -> bool {
        self.interrupt.wants_to_stop()
    }
}
