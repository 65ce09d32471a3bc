//! The tables and charts of a comparison.

use super::Row;
use crate::bench::agreement::FLIPPED_RELU_TOLERANCE;
use crate::bench::build;
use crate::bench::rows::{Measured, bar_chart};
use crate::config::Engine;
use crate::document::chart::{Bar, Chart, Lines, Plot, Series};
use crate::document::{Block, Document, Table, figure, number, or_dash, percent};
use crate::engine::Plan;
use crate::text::count;

const STOCK_BURN: &str = "Stock Burn gets its batches on the device, but its fusion and autotuning are off: \
    they would double the build time, and autotuning even the smallest model takes over a minute. On CUDA its matmul rounds to TF32.";

fn speed(rows: &[Row]) -> Table {
    Table::of(
        rows,
        &[
            ("backend", |row| row.backend.to_string()),
            ("engine", |row| or_dash(row.engine, |engine| engine.to_string())),
            ("precision", |row| or_dash(row.precision, |precision| precision.to_string())),
            ("set-up s", |row| number(row.setup_seconds, 2)),
            ("train s", |row| number(row.train_seconds, 3)),
            ("µs a step", |row| number(row.us_per_step, 3)),
            ("±", |row| number(row.us_per_step_spread, 2)),
            ("samples/s", |row| or_dash(row.samples_per_second, |rate| count(rate as usize))),
            ("speed-up", |row| or_dash(row.speed_up, |factor| format!("{}×", figure(factor, 3)))),
            ("MiB", |row| or_dash(row.device_bytes, |bytes| (bytes >> 20).to_string())),
            ("accuracy", |row| or_dash(row.test_accuracy, percent)),
            ("agrees", Row::verdict),
            ("", |row| row.unavailable.clone().unwrap_or_default()),
        ],
    )
}

fn agreement(rows: &[Row]) -> Table {
    let cells = rows.iter().filter_map(|row| {
        let found = row.agreement?;
        let errors = [
            Some(found.tolerance),
            Some(found.logit_error),
            Some(found.gradient_error),
            found.smooth_gradient_error,
            Some(found.loss_error),
        ];
        Some(
            std::iter::once(row.name())
                .chain(errors.map(|error| or_dash(error, |error| format!("{error:.1e}"))))
                .collect(),
        )
    });
    Table::new(["row", "tolerance", "logits", "gradients", "with GELU", "first losses"], cells)
}

/// The time at which a step ended, between the looks at the clock.
fn seconds_at(row: &Row, step: usize) -> f64 {
    let between = row.clock.windows(2).find(|pair| step <= pair[1].0);
    between.map_or(0.0, |pair| {
        pair[0].1 + (pair[1].1 - pair[0].1) * (step - pair[0].0) as f64 / (pair[1].0 - pair[0].0) as f64
    })
}

fn charts(rows: &[Row]) -> Vec<Block> {
    let trained = || rows.iter().filter(|row| row.steps.is_some());
    let loss = |title: &str, x_label: &str, log_x, x: &dyn Fn(&Row, usize) -> f64| {
        let points = |row: &Row| {
            row.history.curve.iter().map(|point| (x(row, point.step), point.train.loss())).collect()
        };
        let series = trained().map(|row| Series::new(row.name(), points(row)));
        let lines = Lines {
            x_label: x_label.into(),
            y_label: "cross-entropy",
            log_x,
            log_y: true,
            series: series.collect(),
            ..Lines::default()
        };
        Chart { title: title.into(), plot: Plot::Lines(lines) }
    };
    let bar =
        |(colour, row): (usize, &Row)| Some(Bar::new(row.name(), row.samples_per_second? / 1e3, colour));
    let speed =
        bar_chart("Training speed", "thousand samples a second", trained().enumerate().filter_map(bar));
    vec![
        Block::Charts("speed", vec![speed]),
        Block::Charts(
            "loss",
            vec![
                loss("Training loss by step", "step", false, &|_, step| step as f64),
                loss("Training loss by time", "seconds", true, &seconds_at),
            ],
        ),
    ]
}

pub(super) fn document(rows: &[Row], plan: &Plan, notes: Vec<String>) -> Document {
    let mut devices: Vec<String> =
        rows.iter().filter_map(|row| Some(format!("{}: {}", row.backend, row.device.as_ref()?))).collect();
    devices.dedup();
    let (model, steps, samples) = (&plan.network, count(plan.total_steps()), count(plan.samples));
    let budget = format!(
        "Every row trains {model} from the same weights on the same batches: {steps} steps of {} on {samples} samples.",
        plan.batch * plan.micro_batches
    );
    let mut blocks = vec![
        Block::Text([vec![budget], notes, vec![format!("Devices are {}.", devices.join("; "))]].concat().join(" ")),
        Block::Table(speed(rows)),
        Block::Text("Set-up is uploading and compiling, or loading from the kernel cache. A step's time is the median over stretches of the run, ± half their range. The speed-up is relative to the slowest row. MiB is the device memory held between steps. Accuracy is on the test set, scored in f32.".into()),
        Block::Text(STOCK_BURN.into()),
    ];
    let through_burn = rows.iter().filter(|row| row.engine.is_some_and(|engine| engine != Engine::Fused));
    blocks.extend(build::caveat(through_burn.map(|row| row.backend)).map(Block::Text));
    blocks.extend(charts(rows));
    blocks.extend([
        Block::Heading("Agreement with stock Burn on the CPU".into()),
        Block::Table(agreement(rows)),
        Block::Text(format!(
            "An error is ‖result − reference‖ / ‖reference‖. For gradients, the worst tensor's error is shown. Rounding can flip a ReLU, which changes a gradient by far more than the rounding itself. So gradients over the tolerance pass only if they are within {FLIPPED_RELU_TOLERANCE}, and within the tolerance when GELU replaces ReLU."
        )),
    ]);
    Document { title: "Backends, engines and precisions compared".into(), blocks }
}
