//! Does the studio's training, one job at a time, on the thread that owns the device.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::board::{Outcome, Phase, Run};
use super::frames::{self, Frame, Scores};
use super::models::Opened;
use super::{Studio, lock};
use crate::checkpoint::History;
use crate::checkpoint::original::Unseen;
use crate::config::Backend;
use crate::device::Device;
use crate::engine::{Plan, Resident, Sets, Start};
use crate::error::Kind;
use crate::network::{Model, Tensors};
use crate::report::{self, Record};
use crate::scoring::Evaluation;
use crate::train::run::{self, Place};
use crate::train::{self, Task, Watcher};
use crate::{Error, Result, files};

/// Frames of a run on a GPU, where each holds it up noticeably; on the CPU; and when each scores a test set.
const GPU_FRAMES: usize = 10;
const CPU_FRAMES: usize = 30;
const SCORED_FRAMES: usize = 6;

pub enum Job {
    Train(Box<Order>),
    /// It is answered with the folder's name.
    Keep(usize, Sender<Result<String>>),
}

pub struct Order {
    pub number: usize,
    pub plan: Plan,
    pub sets: Sets,
    pub task: Arc<Task>,
    /// For fine-tuning: the test set whose accuracy is followed.
    pub watched: Option<Unseen>,
}

pub struct Worker {
    auto: Device,
    resident: Resident,
    queue: Receiver<Job>,
}

/// A run may have left the board meanwhile.
fn update(studio: &Studio, number: usize, change: impl FnOnce(&mut Run)) {
    if let Ok(run) = lock(&studio.board).run(number) {
        change(run);
    }
}

impl Worker {
    pub fn new(device: Device, queue: Receiver<Job>) -> Self {
        Self { resident: Resident::new(&device), auto: device, queue }
    }

    /// Works until `interrupt` wants it to stop, and then keeps every run that is only in memory.
    pub fn run(mut self, studio: &Studio, interrupt: &dyn Watcher) -> Result<()> {
        while !interrupt.wants_to_stop() {
            match self.queue.recv_timeout(Duration::from_millis(100)) {
                Ok(Job::Train(order)) => {
                    if let Err(error) = self.train(studio, &order, interrupt) {
                        update(studio, order.number, |run| {
                            (run.phase, run.error) = (Phase::Failed, Some(error))
                        });
                    }
                    lock(&studio.board).make_room();
                }
                Ok(Job::Keep(number, reply)) => drop(reply.send(self.keep(studio, number))),
                Err(_) => {}
            }
        }
        let unkept: Vec<usize> = lock(&studio.board)
            .runs()
            .iter()
            .filter(|run| run.outcome.is_some() && run.kept.is_none())
            .map(|run| run.number)
            .collect();
        if !unkept.is_empty() {
            (studio.notify)("\nSaving the runs that are only in memory. Press Ctrl-C again to discard them.");
        }
        unkept.into_iter().try_for_each(|number| self.keep(studio, number).map(drop))
    }

    fn device(&mut self, backend: Backend) -> Result<Device> {
        let backend = if backend == Backend::Auto { self.auto.backend } else { backend };
        if backend != self.resident.device().backend {
            let device =
                if backend == self.auto.backend { self.auto.clone() } else { Device::open(backend, None)?.0 };
            std::mem::replace(&mut self.resident, Resident::new(&device)).release();
        }
        Ok(self.resident.device().clone())
    }

    fn train(&mut self, studio: &Studio, order: &Order, interrupt: &dyn Watcher) -> Result<()> {
        let Order { number, plan, sets, task, .. } = order;
        let device = self.device(plan.config.backend)?;
        // The previous run's engine may be all that is in the way.
        let mode = train::checked_mode(&device, plan).or_else(|_| {
            self.resident.release();
            train::checked_mode(&device, plan)
        })?;
        let engine = self.resident.start(mode, sets, Start::afresh(plan))?;
        update(studio, *number, |run| run.phase = Phase::Training);

        let scored = task.data.test.as_ref().or(sets.validation.as_ref());
        let gallery = frames::gallery(scored.unwrap_or(&task.data.train));
        let (snapshots, to_draw) = sync_channel::<Snapshot>(2);
        let (is_complete, model, evaluation) = std::thread::scope(|scope| {
            let painter = scope.spawn(|| {
                to_draw.into_iter().try_for_each(|(model, step, scores)| {
                    let frame = Arc::new(Frame::of(&model, step, &gallery, scores)?);
                    update(studio, *number, |run| run.frames.push(frame));
                    Ok::<_, Error>(())
                })
            });
            let mut spectator = Spectator::new(studio, order, &device, interrupt, snapshots);
            let mut history = History::default();
            let is_complete = train::fit(engine, plan, &mut history, &mut spectator, &mut |_, _| Ok(()))?;
            let weights =
                if is_complete { engine.result(0)? } else { train::sound_state(engine, plan)?.result() };
            update(studio, *number, |run| run.phase = Phase::Scoring);
            spectator.look(history.step, engine.weights(0)?)?;
            drop(spectator);
            let mut model = plan.model(weights).trained_on(&task.data);
            if is_complete {
                model = train::calibrated(&device, &plan.config, sets, model)?;
            }
            let score = |set| Evaluation::after_training(&device, mode, &model, set);
            let evaluation = scored.filter(|_| is_complete).map(score).transpose()?;
            // It fails only where the weights have diverged, which training reports.
            drop(painter.join());
            Ok::<_, Error>((is_complete, model, evaluation))
        })?;

        let test_accuracy = task.data.test.as_ref().and(evaluation.as_ref()).map(|scored| scored.accuracy);
        let trained_on =
            task.original().map(|original| original.lineage.trained_on.clone()).unwrap_or_default();
        let opened = Opened { trained_on, ..Opened::new(model, Some(plan.config.clone()), None) };
        *lock(&opened.evaluation) = evaluation.map(Arc::new);
        let outcome = Arc::new(Outcome { opened: Arc::new(opened), test_accuracy, state: OnceLock::new() });
        let phase = if is_complete { Phase::Finished } else { Phase::Stopped };
        update(studio, *number, |run| (run.phase, run.outcome) = (phase, Some(outcome.clone())));
        drop(outcome.state.set(engine.state(0)?));
        Ok(())
    }

    /// As `train --resume` would end it. A stopped run stays one that can be resumed.
    fn keep(&mut self, studio: &Studio, number: usize) -> Result<String> {
        let (config, task, history, outcome) = {
            let mut board = lock(&studio.board);
            let run = board.run(number).map_err(|refusal| refusal.error)?;
            if let Some(name) = &run.kept {
                return Ok(name.clone());
            }
            (run.config.clone(), run.task.clone(), run.history.clone(), run.outcome.clone())
        };
        let state = outcome.and_then(|outcome| outcome.state.get().cloned());
        let state =
            state.ok_or_else(|| Error::new(format!("run {number} failed, so there is nothing to keep")))?;
        let device = self.device(config.backend)?;
        // It builds an engine of its own, and there may be no room for two.
        self.resident = Resident::new(&device);
        let mut run = run::Run::new(&config, &task, &device, Place::New(None))?.standing_at(state, history);
        match run.finish(&task, &device, Instant::now(), &mut NoFurther, |_| ()) {
            Err(error) if error.kind != Kind::Interrupted => return Err(error),
            _ => {}
        }
        let folder = run.folder.path();
        update(studio, number, |run| run.kept = Some(files::name_of(folder)));
        (studio.notify)(&format!("Run {number} is kept in {}.", folder.display()));
        report::samples::write(folder, &run.plan, &run.sets.train)?;
        Record::read(folder)?.draw(folder).map(|()| files::name_of(folder))
    }
}

struct NoFurther;

impl Watcher for NoFurther {
    fn wants_to_stop(&self) -> bool {
        true
    }
}

/// A model after so many steps, on its way to becoming a frame.
type Snapshot = (Model, usize, Option<Scores>);

/// Shows a run on the board, and stops it when it is told to.
struct Spectator<'a> {
    studio: &'a Studio,
    order: &'a Order,
    device: &'a Device,
    interrupt: &'a dyn Watcher,
    looks: VecDeque<usize>,
    snapshots: SyncSender<Snapshot>,
}

impl<'a> Spectator<'a> {
    fn new(
        studio: &'a Studio,
        order: &'a Order,
        device: &'a Device,
        interrupt: &'a dyn Watcher,
        snapshots: SyncSender<Snapshot>,
    ) -> Self {
        let looks = match (&order.task.init, device.backend) {
            (Some(_), _) => frames::schedule(&order.plan, SCORED_FRAMES, false),
            (None, Backend::Cpu) => frames::schedule(&order.plan, CPU_FRAMES, true),
            (None, _) => frames::schedule(&order.plan, GPU_FRAMES, true),
        };
        Self { studio, order, device, interrupt, looks: looks.into(), snapshots }
    }

    fn scores(&self, model: &Model) -> Result<Scores> {
        let mode = self.device.mode_of(&self.order.plan.config)?;
        let accuracy =
            |set| Evaluation::after_training(self.device, mode, model, set).map(|scored| scored.accuracy);
        Ok(Scores {
            drawings: accuracy(&self.order.task.data.train)?,
            test: self.order.watched.as_ref().map(|watched| accuracy(&watched.samples)).transpose()?,
        })
    }
}

impl Watcher for Spectator<'_> {
    fn advanced(&mut self, _: &Plan, history: &History) {
        update(self.studio, self.order.number, |run| run.history.clone_from(history));
    }

    fn wants_to_stop(&self) -> bool {
        self.interrupt.wants_to_stop()
            || lock(&self.studio.board).run(self.order.number).map_or(true, |run| run.is_told_to_stop)
    }

    fn next_look(&self) -> Option<usize> {
        self.looks.front().copied()
    }

    fn look(&mut self, step: usize, weights: Tensors) -> Result<()> {
        self.looks.pop_front();
        let model = self.order.plan.model(weights);
        let scores = self.order.task.init.as_ref().map(|_| self.scores(&model)).transpose()?;
        drop(self.snapshots.send((model, step, scores)));
        Ok(())
    }
}
