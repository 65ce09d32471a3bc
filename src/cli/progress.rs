//! Shows a run's progress.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use super::console::Console;
use super::interrupt::Interrupt;
use super::terminal;
use crate::checkpoint::History;
use crate::document::{accuracy, figure};
use crate::engine::{Plan, Tally};
use crate::text::count;
use crate::train::Watcher;

/// A log gets a line for each epoch, or this many for a longer run, and one after any long silence.
const LINES: usize = 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const BAR_COLUMNS: usize = 10;

pub struct Progress {
    console: Console,
    interrupt: Interrupt,
    /// Only on a terminal.
    bar: Option<ProgressBar>,
    last_line: Instant,
}

impl Progress {
    pub fn new(console: Console, interrupt: Interrupt, plan: &Plan) -> Self {
        let style = ProgressStyle::with_template(&format!("{{bar:{BAR_COLUMNS}.cyan/blue}} {{msg}}"))
            .ok()
            .filter(|_| !console.quiet && terminal::notice_width().is_some());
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

pub fn time_left(seconds: f64) -> String {
    match seconds {
        600.0.. => format!("{} left", HumanDuration(Duration::from_secs(seconds as u64))),
        _ => format!("{} s left", figure(seconds, 2)),
    }
}

impl Watcher for Progress {
    fn advanced(&mut self, plan: &Plan, history: &History) {
        let (epochs, epoch) = (plan.config.epochs, plan.epoch_of(history.step - 1) + 1);
        let ended = history.epochs.get(epoch - 1);
        let figures = |tally: Tally| {
            format!("loss {:.4}  acc {}", tally.loss(), accuracy(tally.accuracy(), tally.samples))
        };
        let done = history.step as f64 / plan.total_steps() as f64;
        let rate = done * (plan.samples * epochs) as f64 / history.seconds;
        let training = format!(
            "epoch {epoch:>0$}/{epochs}  {1}",
            epochs.to_string().len(),
            figures(ended.map_or(history.current, |epoch| epoch.train))
        );
        let speed = format!("{} samples/s", count(rate as usize));
        let left = time_left(history.seconds * (1.0 / done - 1.0));
        let width = terminal::notice_width();
        if let Some((bar, width)) = self.bar.as_ref().zip(width) {
            let fields = [training.clone(), left.clone(), speed.clone()];
            bar.set_message(terminal::leading_fields(&fields, width.saturating_sub(BAR_COLUMNS + 2)));
            bar.set_position(history.step as u64);
        }

        let due = ended.is_some() && (epoch.is_multiple_of(epochs.div_ceil(LINES)) || epoch == epochs);
        if due || self.bar.is_none() && self.last_line.elapsed() > LONGEST_SILENCE {
            let validation = ended
                .and_then(|epoch| epoch.validation)
                .map_or(String::new(), |tally| format!("  validation {}", figures(tally)));
            match &self.bar {
                Some(bar) => bar.println(terminal::fit(&format!("{training}{validation}"), width)),
                None => self.console.notice(format!("{training}{validation}  {speed}  {left}")),
            }
            self.last_line = Instant::now();
        }
    }

    fn warn(&self, problem: &crate::Error) {
        Console::warn(problem);
    }

    fn wants_to_stop(&self) -> bool {
        self.interrupt.wants_to_stop()
    }
}
