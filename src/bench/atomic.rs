//! `bench atomic`: why atomics are needed, what they cost, and what they do to a training run.

use mnist_gpu_kernels::atomic::{self, Addend};
use mnist_gpu_kernels::{Element, Gpu, relative_error};
use serde::Serialize;

use super::agreement::Reference;
use super::rows::{Measured, bar_chart, document, findings};
use super::{Findings, Notify, Spread, step, time};
use crate::Result;
use crate::config::{Augment, Config};
use crate::data::Dataset;
use crate::device::Device;
use crate::document::chart::Bar;
use crate::document::{Block, Table, figure, number};
use crate::engine::{self, Accumulation, Plan, Sets};
use crate::text::count;

const INCREMENTS: usize = 1_000_000;

#[derive(Serialize)]
struct Row {
    experiment: &'static str,
    variant: String,
    result: String,
    microseconds: Option<f64>,
    /// `None` where there is nothing to check: it is unsupported, or meant to go wrong.
    agrees: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lost_updates: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drift: Option<f64>,
}

impl Measured for Row {
    fn name(&self) -> String {
        format!("{} {}", self.experiment, self.variant)
    }

    fn agrees(&self) -> Option<bool> {
        self.agrees
    }
}

impl Row {
    fn new(experiment: &'static str, variant: &str, result: impl ToString, agrees: Option<bool>) -> Self {
        Self {
            experiment,
            variant: variant.into(),
            result: result.to_string(),
            microseconds: None,
            agrees,
            lost_updates: None,
            drift: None,
        }
    }

    /// A wrong result is not timed.
    fn timed(self, gpu: &Gpu, launch: impl Fn() -> mnist_gpu_kernels::Result<()>) -> Result<Self> {
        let seconds = (self.agrees != Some(false)).then(|| time(gpu, || Ok(launch()?))).transpose()?;
        Ok(Self { microseconds: seconds.map(|seconds| seconds.median * 1e6), ..self })
    }
}

fn counter(gpu: &Gpu, atomically: bool) -> Result<Row> {
    let units =
        [1000, 500, 250].into_iter().find(|&units| units <= gpu.capabilities.max_units).unwrap_or(100);
    let (cubes, counter) = (INCREMENTS / units, gpu.upload_words(&[0])?);
    let launch = || atomic::count(gpu, &counter, cubes as u16, units, atomically);
    launch()?;
    let total = gpu.download_words(&counter)?[0] as usize;
    let lost = INCREMENTS.saturating_sub(total);
    let result =
        format!("{} × {} units count to {}: {} lost", count(cubes), count(units), count(total), count(lost));
    let row = Row::new(
        "counter",
        if atomically { "atomic add" } else { "plain add" },
        result,
        atomically.then_some(total == INCREMENTS),
    );
    Row { lost_updates: Some(lost), ..row }.timed(gpu, launch)
}

fn histogram(gpu: &Gpu, pixels: &[u8], shared: bool) -> Result<Row> {
    let mut wanted = vec![0u32; 256];
    pixels.iter().for_each(|&grey| wanted[usize::from(grey)] += 1);
    let (words, bins) = (gpu.upload_bytes(Element::U32, pixels)?, gpu.upload_words(&[0; 256])?);
    let launch = || atomic::histogram(gpu, &words, &bins, shared);
    launch()?;
    let got = gpu.download_words(&bins)?;
    let result = format!("{} bytes, {} of them 0", count(pixels.len()), count(got[0] as usize));
    Row::new(
        "histogram",
        if shared { "shared-memory atomics" } else { "global atomics" },
        result,
        Some(got == wanted),
    )
    .timed(gpu, launch)
}

fn tickets(gpu: &Gpu, addend: Addend) -> Result<Row> {
    if !addend.is_supported(gpu) {
        return Ok(Row::new("type", addend.name, "unsupported", None));
    }
    let seen = gpu.download(&atomic::take_tickets(gpu, addend)?)?;
    let each_once = |lane: usize| {
        let mut tickets: Vec<f32> = seen.iter().skip(lane).step_by(addend.lanes).copied().collect();
        tickets.sort_by(f32::total_cmp);
        tickets.into_iter().eq((0..=255u8).map(f32::from))
    };
    let largest = seen.iter().fold(0.0, |most, &ticket| ticket.max(most));
    Ok(Row::new(
        "type",
        addend.name,
        format!("256 adds of 1 return the old values 0 to {largest}"),
        Some((0..addend.lanes).all(each_once)),
    ))
}

fn kernels(gpu: &Gpu, pixels: &[u8], notify: Notify) -> Result<Vec<Row>> {
    notify("counters");
    let mut rows = vec![counter(gpu, false)?, counter(gpu, true)?];
    notify("histograms");
    rows.extend([histogram(gpu, pixels, false)?, histogram(gpu, pixels, true)?]);
    notify("types");
    for addend in Addend::ALL {
        rows.push(tickets(gpu, addend)?);
    }
    Ok(rows)
}

/// Trains a small network on a large batch, which is summed in slices, twice from one seed.
fn accumulation(device: &Device, train: &Dataset, deterministic: bool, notify: Notify) -> Result<Row> {
    let (batch_size, most) = if device.software { (2048, 4096) } else { (4096, usize::MAX) };
    let train = train.select(0..train.len().min(most));
    let config = Config {
        hidden: vec![128],
        batch_size,
        epochs: 6,
        augment: Augment::None,
        deterministic,
        ..Config::default()
    };
    let (plan, mode, sets) = (Plan::new(&config, &train)?, device.mode_of(&config)?, Sets::new(train, None));
    let variant = if deterministic { "ordered" } else { "atomic" };
    let agrees = Reference::new(&plan, &sets)?.check(device, mode)?.holds();
    let run = || -> Result<_> {
        let mut engine = engine::start(device, mode, &sets, engine::Start::afresh(&plan))?;
        let seconds = Spread::of(step::time_epochs(device, engine.as_mut(), &plan, notify)?);
        Ok((
            engine.strategy(),
            seconds,
            engine.state(0)?.weights.values().flatten().copied().collect::<Vec<f32>>(),
        ))
    };
    let ((strategy, _, first), (_, seconds, second)) = (run()?, run()?);
    if strategy.accumulation != if deterministic { Accumulation::Ordered } else { Accumulation::Atomic } {
        return Ok(Row::new("gradients", variant, "unsupported, or too few samples to slice", None));
    }
    let drift = relative_error(&second, &first);
    let result = format!(
        "batch {} in {} slices: two runs of {} steps drift by {}",
        count(plan.batch),
        strategy.batch_slices,
        plan.total_steps(),
        figure(drift, 2)
    );
    let row = Row::new("gradients", variant, result, Some(agrees && (drift == 0.0 || !deterministic)));
    Ok(Row { microseconds: Some(seconds.median * 1e6), drift: Some(drift), ..row })
}

pub fn run(device: &Device, train: &Dataset, notify: Notify) -> Result<Findings> {
    let pixels =
        &train.pixels[..train.pixels.len().min(if device.software { 4 << 20 } else { 64 << 20 }) / 4 * 4];
    let mut rows = kernels(device.required_gpu()?, pixels, notify)?;
    notify("gradients added with atomics");
    rows.push(accumulation(device, train, false, notify)?);
    notify("gradients added in order");
    rows.push(accumulation(device, train, true, notify)?);

    let table = Table::of(
        &rows,
        &[
            ("experiment", |row| row.experiment.into()),
            ("variant", |row| row.variant.clone()),
            ("µs", |row| number(row.microseconds, 3)),
            ("agrees", Row::verdict),
            ("result", |row| row.result.clone()),
        ],
    );
    let chart = |(experiment, title): (&str, &str)| {
        let bar = |row: &Row| Some(Bar::new(row.variant.clone(), row.microseconds?, 0));
        bar_chart(
            title,
            "µs (lower is better)",
            rows.iter().filter(|row| row.experiment == experiment).filter_map(bar),
        )
    };
    let blocks = vec![
        Block::Table(table),
        Block::Text("The plain add is meant to lose updates. For gradients the time is a whole training step with one hidden layer of 128, and the drift is the relative distance between the weights of two runs from one seed.".into()),
        Block::Charts("atomic", [("counter", "A million adds to one counter"), ("histogram", "A histogram of the pixels"), ("gradients", "A step with a sliced batch")].map(chart).into()),
    ];
    findings(&rows, document("Atomics", device, blocks))
}
