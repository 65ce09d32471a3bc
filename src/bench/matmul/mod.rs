//! `bench matmul`: the ladder from the naive kernel to tensor cores, beside Burn's matmul.

pub mod kernels;

use mnist_gpu_kernels::ladder::GRANULE;
use mnist_gpu_kernels::random::host as random;
use mnist_gpu_kernels::{Element, padded, relative_error};
use serde::{Serialize, Serializer};

use super::rows::{Measured, Timed, bar_chart, document, findings};
use super::{Findings, Notify, Spread, agreement, build, needs_gpu, random_values, time};
use crate::config::{Arithmetic, Engine, Precision};
use crate::device::{Accelerator, BurnRuntime, Device, host_memory, tensor_over, with_accelerator};
use crate::document::chart::Bar;
use crate::document::{Block, Table, number};
use crate::{Error, Result};
use kernels::{Guest, Job, Kernel, matrices};

/// m, n, k: the default model's first layer, a layer of `wide`, and a large square.
const SHAPES: [[usize; 3]; 3] = [[512, 1024, 832], [2048, 2048, 2048], [4096, 4096, 4096]];
const SOFTWARE_SHAPES: [[usize; 3]; 1] = [[256, 256, 256]];
/// Up to this many multiply-adds, the whole product is computed again in f64. Beyond, so many of its
/// elements are, and all are checked to be finite.
const CHECKED_WHOLE: usize = 1 << 27;
const SPOT_CHECKS: u32 = 1000;
/// The row of a reader's own kernel.
const GUEST: &str = "yours";

#[derive(Serialize)]
struct Row {
    shape: String,
    kernel: &'static str,
    #[serde(serialize_with = "precision_or_unsupported")]
    precision: Option<Arithmetic>,
    tflops: Option<f64>,
    #[serde(flatten)]
    timed: Timed,
    /// Where the result is wrong.
    #[serde(skip)]
    diagnosis: Option<String>,
}

impl Row {
    fn label(&self) -> String {
        Kernel::all().find(|kernel| kernel.name() == self.kernel).map_or(self.kernel.into(), Kernel::label)
    }
}

fn precision_name(precision: Option<Arithmetic>) -> String {
    precision.map_or("unsupported".into(), |precision| precision.to_string())
}

fn precision_or_unsupported<S: Serializer>(
    precision: &Option<Arithmetic>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    precision_name(*precision).serialize(serializer)
}

impl Measured for Row {
    fn name(&self) -> String {
        format!("{} at {}", self.kernel, self.shape)
    }

    fn agrees(&self) -> Option<bool> {
        self.timed.agrees
    }
}

/// Random operands, and what their product should be at some places.
pub struct Problem {
    shape: [usize; 3],
    a: Vec<f32>,
    b: Vec<f32>,
    spots: Vec<usize>,
    pub wanted: Vec<f64>,
}

impl Problem {
    pub fn new(shape @ [m, n, k]: [usize; 3]) -> Self {
        let (a, b) = (random_values(1, m * k, -1.0), random_values(2, k * n, -1.0));
        let spots: Vec<usize> = match m * n * k {
            ..=CHECKED_WHOLE => (0..m * n).collect(),
            _ => (0..SPOT_CHECKS).map(|spot| random::draw(3, spot) as usize % (m * n)).collect(),
        };
        let element =
            |at: &usize| (0..k).map(|i| f64::from(a[at / n * k + i]) * f64::from(b[i * n + at % n])).sum();
        Self { wanted: spots.iter().map(element).collect(), shape, a, b, spots }
    }

    fn row(&self, kernel: &'static str, precision: Option<Arithmetic>, timed: Timed) -> Row {
        let [m, n, k] = self.shape;
        Row {
            shape: format!("{m}×{n}×{k}"),
            kernel,
            precision,
            tflops: timed.rate(2e-12 * (m * n * k) as f64),
            timed,
            diagnosis: None,
        }
    }

    /// Where a wrong product is wrong, and what tends to cause that.
    pub fn diagnose(&self, got: &[f32]) -> String {
        let place = |at: usize| format!("row {}, column {}", at / self.shape[1], at % self.shape[1]);
        if let Some(first) = got.iter().position(|value| !value.is_finite()) {
            return format!(
                "{} of C's {} elements are not finite, the first at {}. C starts as NaN: does the grid cover all of it?",
                got.iter().filter(|value| !value.is_finite()).count(),
                got.len(),
                place(first)
            );
        }
        let miss = |(at, wanted): (usize, f64)| (f64::from(got[at]) - wanted).abs();
        let spots = self.spots.iter().copied().zip(self.wanted.iter().copied());
        let (at, wanted) = spots.max_by(|&a, &b| miss(a).total_cmp(&miss(b))).unwrap_or_default();
        format!(
            "At {}, C is {:.4} and should be {wanted:.4}. Check the indices, and that barriers stand between writing shared memory, reading it and writing it again.",
            place(at),
            got[at]
        )
    }

    /// The row of a kernel that gave this product.
    fn judge(
        &self,
        kernel: &'static str,
        precision: Arithmetic,
        got: &[f32],
        time: impl FnOnce() -> Result<Spread>,
    ) -> Result<Row> {
        let picked: Vec<f32> = self.spots.iter().map(|&at| got[at]).collect();
        let error = if got.iter().all(|value| value.is_finite()) {
            relative_error(&picked, &self.wanted)
        } else {
            f64::INFINITY
        };
        let timed = Timed::if_right(error, agreement::tolerance(precision), time)?;
        let diagnosis = (timed.agrees == Some(false)).then(|| self.diagnose(got));
        Ok(Row { diagnosis, ..self.row(kernel, Some(precision), timed) })
    }
}

fn measure<R: BurnRuntime>(
    device: &Device,
    on: &Accelerator<R>,
    problem: &Problem,
    guest: Option<Guest>,
    notify: Notify,
) -> Result<Vec<Row>> {
    let (gpu, &Problem { shape: shape @ [m, n, k], ref a, ref b, .. }) = (&on.gpu, problem);
    let mut rows = Vec::new();
    for kernel in Kernel::all() {
        notify(&format!("{m}×{n}×{k}: {}", kernel.label()));
        let Some([operands, _]) = kernel.elements(&gpu.capabilities) else {
            rows.push(problem.row(kernel.name(), None, Timed::default()));
            continue;
        };
        let job = Job::new(gpu, kernel, shape, a, b)?.in_short_launches(gpu)?;
        job.launch(gpu)?;
        let precision = if operands == Element::F32 { Arithmetic::F32 } else { Arithmetic::Mixed };
        rows.push(problem.judge(
            kernel.name(),
            precision,
            &gpu.download(job.matrices[2].buffer())?,
            || job.time(gpu),
        )?);
    }

    notify(&format!("{m}×{n}×{k}: Burn"));
    let matrices = matrices(gpu, [Element::F32; 2], shape, a, b)?;
    let [lhs, rhs] = [&matrices[0], &matrices[1]].map(|matrix| {
        R::floats::<2>(tensor_over(on, matrix.buffer(), &[matrix.rows(), matrix.cols()], &[matrix.cols(), 1]))
    });
    let product = || lhs.clone().matmul(rhs.clone());
    let launch = || {
        product();
        Ok(())
    };
    let stock = device.mode(Some(Engine::Stock), Precision::Auto)?.precision;
    rows.push(problem.judge("Burn's matmul", stock, &on.read([product()])?.concat(), || time(gpu, launch))?);

    if let Some(guest) = guest {
        notify(&format!("{m}×{n}×{k}: {GUEST}"));
        let launch = || {
            guest(gpu, &matrices[0], &matrices[1], &matrices[2]);
            Ok(())
        };
        launch()?;
        rows.push(
            problem
                .judge(GUEST, Arithmetic::F32, &gpu.download(matrices[2].buffer())?, || time(gpu, launch))?,
        );
    }
    Ok(rows)
}

/// The nearest shape above that all kernels take, if there is room for it.
fn rounded_up(wanted @ [m, n, k]: [usize; 3], device: &Device, notify: Notify) -> Result<[usize; 3]> {
    let shape @ [m, n, k] = [m.next_multiple_of(GRANULE), n.next_multiple_of(GRANULE), padded(k)];
    if shape != wanted {
        notify(&format!("these kernels have no bounds checks, so the shape is rounded up to {m}×{n}×{k}"));
    }
    // Each matrix is held a few times over, on its way there and back.
    let bytes = 16 * (m * k + k * n + m * n) as u64;
    if [host_memory(), device.free_memory()].into_iter().flatten().any(|room| bytes > room.bytes) {
        return Err(Error::new(format!(
            "{m}×{n}×{k} needs about {} MiB of memory, which is more than is free",
            bytes >> 20
        ))
        .fix("Give a smaller --shape."));
    }
    Ok(shape)
}

/// `guest` is a kernel to time beside ours.
pub fn run(
    device: &Device,
    shape: Option<[usize; 3]>,
    guest: Option<Guest>,
    notify: Notify,
) -> Result<Findings> {
    let shapes = match shape {
        Some(shape) => vec![rounded_up(shape, device, notify)?],
        None if device.software => SOFTWARE_SHAPES.into(),
        None => SHAPES.into(),
    };
    let (mut rows, mut charts) = (Vec::new(), Vec::new());
    for shape in shapes {
        let measured = with_accelerator!(device, on => measure(device, on, &Problem::new(shape), guest, notify), cpu => needs_gpu())?;
        let bar = |row: &Row| {
            let name = format!("{}, {}", row.label(), row.precision?);
            Some(Bar::new(
                name,
                row.tflops?,
                usize::from(row.kernel.starts_with("Burn") || row.kernel == GUEST),
            ))
        };
        let title = format!("m×n×k = {}", measured[0].shape);
        charts.push(bar_chart(title, "TFLOP/s (higher is better)", measured.iter().filter_map(bar)));
        rows.extend(measured);
    }
    let table = Table::of(
        &rows,
        &[
            ("m×n×k", |row| row.shape.clone()),
            ("kernel", Row::label),
            ("precision", |row| precision_name(row.precision)),
            ("µs", |row| number(row.timed.microseconds, 4)),
            ("±", |row| number(row.timed.microseconds_spread, 2)),
            ("TFLOP/s", |row| number(row.tflops, 3)),
            ("error", |row| number(row.timed.error, 2)),
            ("agrees", Row::verdict),
        ],
    );
    let mut blocks = vec![
        Block::Table(table),
        Block::Text("Each rung adds one idea to the one before. Training's kernel has them all, and takes any shape. Mixed precision has 16-bit operands and f32 sums; rungs 8 to 10 and training's kernel also write 16-bit results, as cuBLAS does. Unsupported means that this device lacks the instructions. Times are medians of five rounds on random data. The error is against f64. Burn's matmul runs without autotuning.".into()),
        Block::Charts("matmul", charts),
    ];
    // An example is built with the features of the moment, and its reader compares it with the rungs.
    blocks.extend(build::caveat([device.backend]).filter(|_| guest.is_none()).map(Block::Text));
    let findings = findings(&rows, document("The matmul ladder", device, blocks))?;
    let is_only_guest_wrong = rows.iter().all(|row| row.diagnosis.is_none() || row.kernel == GUEST);
    let advice = rows.into_iter().find_map(|row| row.diagnosis).filter(|_| is_only_guest_wrong);
    Ok(Findings { advice, ..findings })
}
