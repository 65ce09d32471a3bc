//! The training loop, for one model or a group.

use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::checkpoint::History;
use crate::engine::{Engine, Plan, State, Tally};
use crate::error::Kind;
use crate::network::Tensors;
use crate::{Error, Result};

/// The loop looks up from its work about this often, to report progress and to heed Ctrl-C.
const BURST: Duration = Duration::from_millis(100);

/// The histories of fewer models than this are updated faster than another thread wakes.
const MODELS_A_THREAD: usize = 32;

/// Follows a run, and may stop it.
pub trait Watcher {
    fn advanced(&mut self, _plan: &Plan, _history: &History) {}

    /// Something went wrong that does not end the run.
    fn warn(&self, _problem: &Error) {}

    fn wants_to_stop(&self) -> bool {
        false
    }

    /// The steps to be taken before it next sees the weights, if it wants to. It grows with each look.
    fn next_look(&self) -> Option<usize> {
        None
    }

    /// The time that this takes does not count as training.
    fn look(&mut self, _step: usize, _weights: Tensors) -> Result<()> {
        Ok(())
    }
}

/// Nobody is watching.
impl Watcher for () {}

/// Is called whenever a checkpoint is due, with the history of the first model that is still training.
type Save<'a> = &'a mut dyn FnMut(&dyn Engine, &History) -> Result<()>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// All steps are taken or `--patience` has run out, and the weights are finite.
    Complete,
    /// At this step, counted from 1.
    Diverged(usize),
    /// By the watcher.
    Stopped,
}

/// Trains one model from where `history` stands to the end, or until the watcher stops it; says whether
/// it reached the end.
pub fn fit(
    engine: &mut dyn Engine,
    plan: &Plan,
    history: &mut History,
    watcher: &mut dyn Watcher,
    save: Save,
) -> Result<bool> {
    match fit_group(engine, std::slice::from_ref(plan), std::slice::from_mut(history), watcher, save)?[0] {
        Ending::Diverged(step) => Err(diverged(plan, step)),
        ending => Ok(ending == Ending::Complete),
    }
}

/// Trains a group of models, which share the time equally. A model that has finished keeps taking steps until all
/// have, but its history and its best weights no longer change.
pub fn fit_group(
    engine: &mut dyn Engine,
    plans: &[Plan],
    histories: &mut [History],
    watcher: &mut dyn Watcher,
    save: Save,
) -> Result<Vec<Ending>> {
    let (mut start, earlier_seconds, per_epoch) =
        (Instant::now(), histories[0].seconds, plans[0].steps_per_epoch());
    let mut group = Models { plans, histories, endings: vec![None; plans.len()] };
    let (mut saved, mut strides) = (start, 1);
    group.end_complete(engine)?;
    while let Some(&leader) = group.training().first().filter(|_| !watcher.wants_to_stop()) {
        let (first, began) = (group.histories[leader].step, Instant::now());
        if watcher.next_look() == Some(first) {
            watcher.look(first, engine.weights(leader)?)?;
            start += began.elapsed();
            continue;
        }
        let end = (first + strides * engine.stride()).min((first / per_epoch + 1) * per_epoch);
        let end = watcher.next_look().map_or(end, |step| step.min(end));
        group.add_steps(&engine.advance(first..end)?)?;
        let each = began.elapsed().as_secs_f64() / (end - first) as f64;
        strides = ((BURST.as_secs_f64() / each) as usize / engine.stride()).clamp(1, per_epoch);

        if end.is_multiple_of(per_epoch) {
            group.end_epoch(engine)?;
        }
        let seconds = earlier_seconds + start.elapsed().as_secs_f64() / plans.len() as f64;
        let training = group.training();
        training.iter().for_each(|&model| group.histories[model].seconds = seconds);
        if let Some(&model) = training.first() {
            watcher.advanced(&plans[model], &group.histories[model]);
        }
        group.end_complete(engine)?;
        if let Some(&model) = group.training().first()
            && saved.elapsed().as_secs_f64() >= plans[0].config.checkpoint_every
        {
            save(engine, &group.histories[model])?;
            saved = Instant::now();
        }
    }
    Ok(group.endings.into_iter().map(|ending| ending.unwrap_or(Ending::Stopped)).collect())
}

struct Models<'a> {
    plans: &'a [Plan],
    histories: &'a mut [History],
    endings: Vec<Option<Ending>>,
}

impl Models<'_> {
    fn training(&self) -> Vec<usize> {
        (0..self.plans.len()).filter(|&model| self.endings[model].is_none()).collect()
    }

    fn add_steps(&mut self, tallies: &[Tally]) -> Result<()> {
        let (plans, models) = (self.plans, self.histories.par_iter_mut().zip(&mut self.endings).enumerate());
        models.with_min_len(MODELS_A_THREAD).try_for_each(|(model, (history, ending))| {
            for &tally in tallies[model..].iter().step_by(plans.len()) {
                if ending.is_some() {
                    break;
                } else if !tally.loss_sum.is_finite() {
                    *ending = Some(Ending::Diverged(history.step + 1));
                } else if tally.samples == plans[model].positions(history.step).len() {
                    history.add_step(&plans[model], tally);
                } else {
                    return Err(skipped(history.step + 1));
                }
            }
            Ok(())
        })
    }

    fn end_epoch(&mut self, engine: &mut dyn Engine) -> Result<()> {
        let (tallies, mut improved) = (engine.validate()?, Vec::new());
        for model in self.training() {
            let (history, validation) = (&mut self.histories[model], tallies.as_ref().map(|all| all[model]));
            if validation.is_some_and(|tally| !tally.loss_sum.is_finite()) {
                self.endings[model] = Some(Ending::Diverged(history.step));
                continue;
            }
            history.end_epoch(&self.plans[model], validation);
            if history.best().is_some_and(|(best, _)| best + 1 == history.epochs.len()) {
                improved.push(model);
            }
        }
        engine.keep_best(&improved)
    }

    /// A last step may spoil the weights with no loss to show it.
    fn end_complete(&mut self, engine: &dyn Engine) -> Result<()> {
        let mut complete = self.training();
        complete.retain(|&model| self.histories[model].is_complete(&self.plans[model]));
        let are_finite = if complete.is_empty() { Vec::new() } else { engine.are_finite()? };
        for model in complete {
            let step = self.histories[model].step;
            self.endings[model] =
                Some(if are_finite[model] { Ending::Complete } else { Ending::Diverged(step) });
        }
        Ok(())
    }
}

/// The state of an engine's one model, unless the last step has spoiled it.
pub fn sound_state(engine: &dyn Engine, plan: &Plan) -> Result<State> {
    let state = engine.state(0)?;
    if state.is_finite() { Ok(state) } else { Err(diverged(plan, state.step)) }
}

fn diverged(plan: &Plan, step: usize) -> Error {
    Error::new(format!(
        "training diverged: the loss or the weights are not finite at step {step}, in epoch {}",
        plan.epoch_of(step.max(1) - 1) + 1
    ))
    .fix(format!("Lower --lr, which is {:?}.", plan.config.lr))
    .of_kind(Kind::Diverged)
}

/// The kernels count the samples that they score, so a wrong count means that some never ran.
fn skipped(step: usize) -> Error {
    Error::new(format!("the device reported no error, but did not compute step {step}"))
        .fix("Update its driver, or choose another --backend.")
}
