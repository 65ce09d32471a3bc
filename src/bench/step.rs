//! `bench step`: one training step, defined as in `reports/peers/python_peers.py`.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::agreement::{Agreement, Reference};
use super::rows::{Measured, bar_chart, document, findings};
use super::{Findings, Notify, Spread, build, wake};
use crate::Result;
use crate::config::{Augment, Config, ConvLayer, Engine as Kind, Norm, Schedule};
use crate::data::{Data, Normalisation};
use crate::device::{Device, Mode};
use crate::document::chart::Bar;
use crate::document::{Block, Table, number, or_dash, percent};
use crate::engine::{self, Engine, Plan, Resident, Sets, Start};
use crate::scoring::Evaluation;
use crate::text::{count, time_left};

/// One epoch to warm up, and five to time.
const EPOCHS: usize = 6;
/// The end of an epoch that took this long is announced.
const LONG_EPOCH: Duration = Duration::from_secs(5);
/// On a slow device the epochs are cut short, to keep a workload to about this long.
const BUDGET_SECONDS: f64 = 15.0;
/// Operations a second to expect of a software adapter, until one workload has been timed.
const SOFTWARE_PACE: f64 = 1e9;

/// Each workload is run once for each seed, with `models` models training at once.
#[derive(Clone, Copy)]
pub struct Repeats {
    pub seeds: u16,
    pub models: u16,
}

impl Repeats {
    /// As the peers' do, each model has its own order, and a rate from 0.8 to 1.2 times the plan's.
    fn plans(self, plan: &Plan, run: u16) -> Vec<Plan> {
        let of_model = |model: u16| {
            let mut plan = plan.clone();
            plan.config.seed = u32::from(run) * u32::from(self.models) + u32::from(model);
            if self.models > 1 {
                plan.config.lr *= 0.8 + 0.4 * f64::from(model) / f64::from(self.models - 1);
            }
            plan
        };
        (0..self.models).map(of_model).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub conv: Vec<ConvLayer>,
    pub kernel: usize,
    pub norm: Norm,
    pub hidden: Vec<usize>,
    pub batch_size: usize,
}

impl Workload {
    pub fn standard() -> Vec<Self> {
        let all: [(&str, &[usize], usize); 5] = [
            ("small", &[128], 64),
            ("medium", &[1024, 512], 512),
            ("wide", &[2048; 3], 2048),
            ("large", &[2500, 2000, 1500, 1000, 500], 2048),
            ("huge", &[4096; 2], 4096),
        ];
        all.map(|(name, hidden, batch_size)| Self {
            name: name.into(),
            conv: Vec::new(),
            kernel: 1,
            norm: Norm::None,
            hidden: hidden.into(),
            batch_size,
        })
        .into()
    }

    /// The peers' step: pixels over 255, AdamW at its defaults, and whole batches only.
    fn plan(&self, data: &Data, most_steps: usize) -> Result<(Plan, Sets)> {
        let config = Config {
            conv: self.conv.clone(),
            kernel: self.kernel,
            norm: self.norm,
            hidden: self.hidden.clone(),
            batch_size: self.batch_size,
            epochs: EPOCHS,
            lr: 1e-3,
            schedule: Schedule::Constant,
            label_smoothing: 0.0,
            augment: Augment::None,
            ..Config::default()
        };
        config.check()?;
        let batch = self.batch_size.min(data.train.len());
        let train = data.train.select(0..(data.train.len() / batch).min(most_steps) * batch);
        let mut plan = Plan::new(&config, &train)?;
        (plan.betas, plan.normalisation) = ([0.9, 0.999], Normalisation { mean: 0.0, std: 1.0 });
        Ok((plan, Sets::new(train, None)))
    }
}

/// Forward and weight gradients for every layer, and input gradients for all but the first.
fn operations(plan: &Plan) -> f64 {
    let products = 3 * plan.network.multiply_adds() - plan.network.layers[0].multiply_adds();
    2.0 * (products * plan.batch) as f64
}

/// Seconds a step in each epoch after the first. `advance` returns when the device is done.
pub(super) fn time_epochs(
    device: &Device,
    engine: &mut dyn Engine,
    plan: &Plan,
    notify: Notify,
) -> Result<Vec<f64>> {
    let (steps, epochs) = (plan.steps_per_epoch(), plan.config.epochs);
    let epoch = |epoch: usize| {
        let start = Instant::now();
        engine.advance(epoch * steps..(epoch + 1) * steps)?;
        let spent = start.elapsed();
        // A fast device is never left idle for a notice.
        if spent >= LONG_EPOCH {
            notify(&format!(
                "  epoch {} of {epochs} done{}",
                epoch + 1,
                time_left(spent, 1, epochs - 1 - epoch)
            ));
        }
        Ok(spent.as_secs_f64() / steps as f64)
    };
    wake(device)?;
    Ok((0..epochs).map(epoch).collect::<Result<Vec<_>>>()?.split_off(1))
}

#[derive(Default, Serialize)]
struct Row {
    workload: String,
    network: String,
    batch_size: usize,
    steps_per_epoch: Option<usize>,
    /// That train at once. The times are each model's share.
    models: u16,
    us_per_step: Option<f64>,
    us_per_step_spread: Option<f64>,
    tflops: Option<f64>,
    /// The mean of `test_accuracies`, which has one for each seed and model.
    test_accuracy: Option<f64>,
    test_accuracies: Vec<f64>,
    agrees: Option<bool>,
    agreement: Option<Agreement>,
    note: Option<String>,
}

impl Measured for Row {
    fn name(&self) -> String {
        self.workload.clone()
    }

    fn agrees(&self) -> Option<bool> {
        self.agrees
    }
}

/// `pace` is the operations a second that earlier workloads reached.
fn measure(
    device: &Device,
    mode: Mode,
    data: &Data,
    workload: &Workload,
    repeats @ Repeats { seeds, models }: Repeats,
    pace: Option<f64>,
    notify: Notify,
) -> Result<Row> {
    let (plan, _) = workload.plan(data, 1)?;
    engine::check_fit(device, mode, &plan)?;
    engine::check_group(device, mode, &plan, models.into())?;
    let row = Row {
        workload: workload.name.clone(),
        network: plan.network.to_string(),
        batch_size: plan.batch,
        models,
        ..Row::default()
    };
    // A real GPU is never held back: its pace on a small workload says nothing of a large one.
    let slow = device.software || device.capabilities().is_none();
    let within_budget =
        |pace: f64| (BUDGET_SECONDS * pace / operations(&plan)) as usize / EPOCHS / usize::from(models);
    let affordable = match pace {
        Some(pace) if slow => within_budget(pace),
        None if device.software => within_budget(SOFTWARE_PACE).max(1),
        _ => usize::MAX,
    };
    if affordable == 0 {
        return Ok(Row {
            note: Some("skipped: too slow here; choose only this workload to run it".into()),
            ..row
        });
    }
    let (plan, sets) = workload.plan(data, affordable)?;
    let agreement = Reference::new(&plan, &sets)?.check(device, mode)?;
    let row = Row { agrees: Some(agreement.holds()), agreement: Some(agreement), ..row };
    if !agreement.holds() {
        return Ok(row);
    }
    let (mut seconds, mut test_accuracies) = (Vec::new(), Vec::new());
    let mut resident = Resident::new(device);
    for seed in 0..seeds {
        let engine = resident.start(mode, &sets, Start::Afresh(&repeats.plans(&plan, seed)))?;
        seconds.extend(
            time_epochs(device, engine, &plan, notify)?.into_iter().map(|all| all / f64::from(models)),
        );
        for (test, model) in data.test.iter().flat_map(|test| (0..models).map(move |model| (test, model))) {
            let model = plan.model(engine.result(model.into())?);
            test_accuracies.push(Evaluation::of(device, mode, &model, test)?.accuracy);
        }
    }
    let seconds = Spread::of(seconds);
    Ok(Row {
        steps_per_epoch: Some(plan.steps_per_epoch()),
        us_per_step: Some(seconds.median * 1e6),
        us_per_step_spread: Some(seconds.half_range * 1e6),
        tflops: Some(operations(&plan) / seconds.median / 1e12),
        test_accuracy: data
            .test
            .is_some()
            .then(|| test_accuracies.iter().sum::<f64>() / test_accuracies.len() as f64),
        test_accuracies,
        note: (plan.samples + plan.batch <= data.train.len())
            .then(|| format!("shortened to {} samples", count(plan.samples))),
        ..row
    })
}

pub fn run(
    device: &Device,
    mode: Mode,
    data: &Data,
    workloads: &[Workload],
    repeats @ Repeats { seeds, models }: Repeats,
    notify: Notify,
) -> Result<Findings> {
    let mut rows: Vec<Row> = Vec::new();
    for workload in workloads {
        notify(&workload.name);
        let pace = rows.iter().filter_map(|row| row.tflops).reduce(f64::max).map(|tflops| tflops * 1e12);
        rows.push(measure(device, mode, data, workload, repeats, pace, notify)?);
    }
    let table = Table::of(
        &rows,
        &[
            ("workload", Row::name),
            ("network", |row| row.network.clone()),
            ("batch", |row| row.batch_size.to_string()),
            ("µs a step", |row| number(row.us_per_step, 4)),
            ("±", |row| number(row.us_per_step_spread, 2)),
            ("TFLOP/s", |row| number(row.tflops, 3)),
            ("test accuracy", |row| or_dash(row.test_accuracy, percent)),
            ("agrees", Row::verdict),
            ("", |row| row.note.clone().unwrap_or_default()),
        ],
    );
    let bar = |row: &Row| {
        Some(Bar { spread: row.us_per_step_spread?, ..Bar::new(row.name(), row.us_per_step?, 0) })
    };
    let mut blocks = vec![
        Block::Table(table),
        Block::Text(format!(
            "The {} engine in {} precision. A step gathers a shuffled batch and runs forward, cross-entropy, backward and AdamW. The time is the median of five epochs after one to warm up, ± half their range; the accuracy is after all six.{}{}",
            mode.engine,
            mode.precision,
            if seeds > 1 {
                format!(" The epochs of {seeds} seeds are pooled, and the accuracy is their mean.")
            } else {
                String::new()
            },
            if models > 1 {
                format!(
                    " {models} models train at once, each with its own seed and learning rate. The time is divided by their number, and the accuracy is their mean."
                )
            } else {
                String::new()
            }
        )),
        Block::Charts(
            "step",
            vec![bar_chart("One training step", "µs a step (lower is better)", rows.iter().filter_map(bar))],
        ),
    ];
    blocks.extend(build::caveat((mode.engine != Kind::Fused).then_some(device.backend)).map(Block::Text));
    findings(&rows, document("A training step", device, blocks))
}
