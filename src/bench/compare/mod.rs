//! `compare`: one model, trained on every backend, engine and precision from the same start.

mod document;

use std::time::Instant;

use serde::Serialize;

use super::agreement::{Agreement, Reference};
use super::rows::{Measured, findings};
use super::{Findings, Notify, Spread, wake};
use crate::checkpoint::History;
use crate::config::{Arithmetic, Backend, Config, Engine, Precision};
use crate::data::Data;
use crate::device::{Device, Mode};
use crate::engine::{self, Plan, Sets};
use crate::scoring::Evaluation;
use crate::text::count;
use crate::train::{self, Watcher};
use crate::{Error, Result};

/// Unless the flags say how long to train, all rows together train for about this long at most.
const BUDGET_SECONDS: f64 = 10.0;
/// A slow set-up shrinks that budget, as far as the least, so that both end within the most.
const LEAST_SECONDS: f64 = 6.0;
const MOST_SECONDS: f64 = 20.0;

/// The devices to compare, or why a backend has none.
pub type Devices = Vec<(Backend, Result<Device>)>;

#[derive(Default, Serialize)]
struct Row {
    backend: Backend,
    device: Option<String>,
    engine: Option<Engine>,
    precision: Option<Arithmetic>,
    steps: Option<usize>,
    setup_seconds: Option<f64>,
    train_seconds: Option<f64>,
    us_per_step: Option<f64>,
    us_per_step_spread: Option<f64>,
    samples_per_second: Option<f64>,
    /// Over the slowest row.
    speed_up: Option<f64>,
    device_bytes: Option<u64>,
    test_accuracy: Option<f64>,
    agrees: Option<bool>,
    agreement: Option<Agreement>,
    /// Why there are no figures.
    unavailable: Option<String>,
    #[serde(skip)]
    history: History,
    /// The step and the time at each look at the clock.
    #[serde(skip)]
    clock: Vec<(usize, f64)>,
}

impl Measured for Row {
    fn name(&self) -> String {
        format!("{} {} {}", self.backend, self.engine.unwrap_or_default(), self.precision.unwrap_or_default())
    }

    fn agrees(&self) -> Option<bool> {
        self.agrees
    }
}

impl Watcher for Row {
    fn advanced(&mut self, _: &Plan, history: &History) {
        self.clock.push((history.step, history.seconds));
    }
}

/// Opens each backend, or just the one that is named, which must then be there.
pub fn devices(config: &Config) -> Result<Devices> {
    let open = |backend, index| Device::open(backend, index).map(|(device, _)| device);
    match config.backend {
        Backend::Auto => Ok(Device::BACKENDS
            .map(|backend| (backend, open(backend, config.device.filter(|_| backend != Backend::Cpu))))
            .into()),
        named => Ok(vec![(named, Ok(open(named, config.device)?))]),
    }
}

/// What the flags leave of all that a device can run.
fn modes(device: &Device, config: &Config) -> Vec<Mode> {
    let engines = [Engine::Fused, Engine::Autodiff, Engine::Stock]
        .into_iter()
        .filter(|&engine| config.engine.is_none_or(|named| named == engine));
    let precisions = [Precision::Mixed, Precision::F32]
        .into_iter()
        .filter(|&precision| [Precision::Auto, precision].contains(&config.precision));
    engines
        .flat_map(|engine| {
            precisions.clone().filter_map(move |precision| device.mode(Some(engine), precision).ok())
        })
        .collect()
}

/// Sets an engine up for the first time. Gives the seconds that took, and those of one step.
fn probe(device: &Device, mode: Mode, plan: &Plan, sets: &Sets) -> Result<(f64, f64)> {
    engine::check_fit(device, mode, plan)?;
    let start = Instant::now();
    let mut engine = engine::start(device, mode, sets, engine::Start::afresh(plan))?;
    let (setup, steps) = (start.elapsed().as_secs_f64(), plan.steps_per_epoch().min(4));
    engine.advance(0..steps)?;
    Ok((setup, (start.elapsed().as_secs_f64() - setup) / steps as f64))
}

/// The plan with at most so many steps: fewer epochs first, then fewer samples.
fn shortened(plan: &Plan, sets: &Sets, steps: usize) -> Result<(Plan, Sets)> {
    let config = Config { epochs: (steps / plan.steps_per_epoch()).max(1), ..plan.config.clone() };
    let train = sets.train.select(0..plan.samples.min(steps.max(10) * plan.batch * plan.micro_batches));
    Ok((Plan::new(&config, &train)?, Sets::new(train, sets.validation.clone())))
}

fn train_row(
    row: &mut Row,
    device: &Device,
    mode: Mode,
    plan: &Plan,
    sets: &Sets,
    data: &Data,
) -> Result<()> {
    let (before, mut history) = (device.bytes_in_use(), History::default());
    let mut engine = engine::start(device, mode, sets, engine::Start::afresh(plan))?;
    wake(device)?;
    row.clock.push((0, 0.0));
    train::fit(engine.as_mut(), plan, &mut history, row, &mut |_, _| Ok(()))?;
    row.device_bytes = device.bytes_in_use().zip(before).map(|(now, before)| now.saturating_sub(before));
    let state = train::sound_state(engine.as_ref(), plan)?;
    let model = plan.model(state.result());
    row.test_accuracy = data
        .test
        .as_ref()
        .map(|test| Evaluation::after_training(device, mode, &model, test))
        .transpose()?
        .map(|test| test.accuracy);

    // The spread is over five stretches of the run, or as many as the clock was read for.
    let mut marks = row.clock.clone();
    marks.dedup_by_key(|(step, _)| *step * 5 / history.step);
    let spread = Spread::of(
        marks.windows(2).map(|pair| (pair[1].1 - pair[0].1) / (pair[1].0 - pair[0].0) as f64).collect(),
    );
    (row.steps, row.train_seconds) = (Some(history.step), Some(history.seconds));
    (row.us_per_step, row.us_per_step_spread) = (Some(spread.median * 1e6), Some(spread.half_range * 1e6));
    row.samples_per_second = Some((plan.samples * plan.config.epochs) as f64 / history.seconds);
    row.history = history;
    Ok(())
}

/// `may_shorten` allows a smaller budget than the settings ask for.
pub fn run(
    devices: &Devices,
    config: &Config,
    data: &Data,
    may_shorten: bool,
    notify: Notify,
) -> Result<Findings> {
    let mut sets = train::split(data, config)?;
    let mut plan = Plan::new(config, &sets.train)?;
    let started = Instant::now();
    let (mut entries, mut missing, mut step_seconds) = (Vec::new(), Vec::new(), 0.0);
    for (backend, device) in devices {
        let modes = device.as_ref().map_or(Vec::new(), |device| modes(device, config));
        if modes.is_empty() {
            let why = device
                .as_ref()
                .map_or_else(|why| why.cause.clone(), |_| "it cannot run that engine or precision".into());
            missing.push(Row { backend: *backend, unavailable: Some(why), ..Row::default() });
        }
        for (device, mode) in device.iter().flat_map(|device| modes.iter().map(move |&mode| (device, mode))) {
            let row = Row {
                backend: *backend,
                device: Some(device.name.clone()),
                engine: Some(mode.engine),
                precision: Some(mode.precision),
                ..Row::default()
            };
            notify(&format!("setting up {}", row.name()));
            let (setup, step) = probe(device, mode, &plan, &sets)?;
            step_seconds += step;
            entries.push((Row { setup_seconds: Some(setup), ..row }, device, mode));
        }
    }
    if entries.is_empty() {
        return Err(Error::new("no device here can run that engine and precision")
            .fix("Leave out --engine or --precision; `devices` shows what there is."));
    }
    let mut notes = Vec::new();
    let budget = (MOST_SECONDS - started.elapsed().as_secs_f64()).clamp(LEAST_SECONDS, BUDGET_SECONDS);
    let affordable = (budget / step_seconds) as usize;
    if may_shorten && affordable < plan.total_steps() {
        let wanted = plan.total_steps();
        (plan, sets) = shortened(&plan, &sets, affordable)?;
        notes.push(format!(
            "To save time, every row takes {} steps instead of {}. Give --epochs for a full run.",
            count(plan.total_steps()),
            count(wanted)
        ));
    }

    let mut reference = Reference::new(&plan, &sets)?;
    let mut rows = Vec::new();
    for (mut row, device, mode) in entries {
        notify(&format!("checking and training {}", row.name()));
        let agreement = reference.check(device, mode)?;
        (row.agrees, row.agreement) = (Some(agreement.holds()), Some(agreement));
        train_row(&mut row, device, mode, &plan, &sets, data)?;
        rows.push(row);
    }
    let slowest = rows.iter().filter_map(|row| row.us_per_step).fold(0.0, f64::max);
    rows.iter_mut().for_each(|row| row.speed_up = row.us_per_step.map(|own| slowest / own));
    rows.extend(missing);
    findings(&rows, document::document(&rows, &plan, notes))
}
