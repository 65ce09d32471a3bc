//! `bench reduce`: three ways to sum an array, beside Burn's sum and the speed of a plain copy.

use mnist_gpu_kernels::reduce::{self, Rung};
use mnist_gpu_kernels::{Element, KernelError, copy, relative_error};
use serde::Serialize;

use super::rows::{Measured, Timed, bar_chart, document, findings};
use super::{Findings, Notify, build, needs_gpu, random_values, time};
use crate::Result;
use crate::device::{Accelerator, BurnRuntime, Device, tensor_over, with_accelerator};
use crate::document::chart::Bar;
use crate::document::{Block, Table, figure, number, or_dash};
use crate::text::count;

/// Many times any GPU's cache.
const VALUES: usize = 128 << 20;
const SOFTWARE_VALUES: usize = 1 << 20;
/// One f32 total stops growing when it dwarfs what is added, so the atomic rung gets fewer values.
const ATOMIC_VALUES: usize = 1 << 20;
const TOLERANCE: f64 = 1e-4;

#[derive(Default, Serialize)]
struct Row {
    kernel: &'static str,
    values: usize,
    gigabytes_per_second: Option<f64>,
    share_of_copy: Option<f64>,
    #[serde(flatten)]
    timed: Timed,
}

impl Measured for Row {
    fn name(&self) -> String {
        self.kernel.into()
    }

    fn agrees(&self) -> Option<bool> {
        self.timed.agrees
    }
}

fn measure<R: BurnRuntime>(on: &Accelerator<R>, most: usize, notify: Notify) -> Result<Vec<Row>> {
    let gpu = &on.gpu;
    let host = random_values(4, most.min(gpu.capabilities.max_buffer_bytes as usize / 4 / 64 * 64), 0.0);
    let (all, len) = (gpu.upload(Element::F32, &host)?, host.len());
    let sum_error = |parts: Vec<f32>, len: usize| {
        relative_error(
            &[parts.into_iter().map(f64::from).sum::<f64>()],
            &[host[..len].iter().map(|&value| f64::from(value)).sum::<f64>()],
        )
    };
    let row = |kernel,
               values: usize,
               bytes_each: usize,
               error: f64,
               launch: &dyn Fn() -> Result<()>|
     -> Result<Row> {
        notify(kernel);
        let timed = Timed::if_right(error, TOLERANCE, || time(gpu, launch))?;
        Ok(Row {
            kernel,
            values,
            gigabytes_per_second: timed.rate((values * bytes_each) as f64 / 1e9),
            share_of_copy: None,
            timed,
        })
    };

    let target = gpu.empty(Element::F32, len)?;
    copy::copy(gpu, &all, 0, &target)?;
    let mut rows =
        vec![row("copy (read + written)", len, 8, relative_error(&gpu.download(&target)?, &host), &|| {
            Ok(copy::copy(gpu, &all, 0, &target)?)
        })?];
    for (kernel, rung, len) in [
        ("one atomic an element", Rung::Atomic, len.min(ATOMIC_VALUES)),
        ("shared-memory tree", Rung::Tree, len),
        ("plane shuffles", Rung::Planes, len),
    ] {
        let (values, total) = (
            all.slice(0, len)?,
            gpu.upload(Element::F32, &[if rung == Rung::Atomic { 0.0 } else { f32::NAN }; 4])?,
        );
        rows.push(match reduce::sum(gpu, rung, &values, &total) {
            Err(KernelError::Unsupported(_)) => Row { kernel, values: len, ..Row::default() },
            launched => {
                row(kernel, len, 4, sum_error(launched.and_then(|()| gpu.download(&total))?, len), &|| {
                    Ok(reduce::sum(gpu, rung, &values, &total)?)
                })?
            }
        });
    }
    let tensor = R::floats::<2>(tensor_over(on, &all, &[1, len], &[len, 1]));
    let launch = || {
        tensor.clone().sum();
        Ok(())
    };
    rows.push(row("Burn's sum", len, 4, sum_error(on.read([tensor.clone().sum()])?.concat(), len), &launch)?);
    let copy_rate = rows[0].gigabytes_per_second;
    rows.iter_mut().for_each(|row| {
        row.share_of_copy = row.gigabytes_per_second.zip(copy_rate).map(|(own, copy)| own / copy)
    });
    Ok(rows)
}

pub fn run(device: &Device, notify: Notify) -> Result<Findings> {
    let rows = with_accelerator!(device, on => measure(on, if device.software { SOFTWARE_VALUES } else { VALUES }, notify), cpu => needs_gpu())?;
    let table = Table::of(
        &rows,
        &[
            ("kernel", Row::name),
            ("f32 values", |row| count(row.values)),
            ("µs", |row| number(row.timed.microseconds, 4)),
            ("GB/s", |row| number(row.gigabytes_per_second, 3)),
            ("of copy", |row| or_dash(row.share_of_copy, |share| format!("{}%", figure(share * 100.0, 2)))),
            ("error", |row| number(row.timed.error, 2)),
            ("agrees", |row| row.agrees().map_or("unsupported".into(), |_| row.verdict())),
        ],
    );
    let bar = |row: &Row| {
        Some(Bar::new(row.name(), row.gigabytes_per_second?, usize::from(row.kernel.starts_with(['c', 'B']))))
    };
    let mut blocks = vec![
        Block::Table(table),
        Block::Text("A sum reads each value once, so the copy's rate is about its ceiling. Times are medians of five rounds; the error is against f64.".into()),
        Block::Charts("reduce", vec![bar_chart("Summing an array", "GB/s (higher is better)", rows.iter().filter_map(bar))]),
    ];
    blocks.extend(build::caveat([device.backend]).map(Block::Text));
    findings(&rows, document("The reduction ladder", device, blocks))
}
