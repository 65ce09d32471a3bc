//! `bench matmul`: the ladder from the naive kernel to tensor cores, beside Burn's matmul.

use mnist_gpu_kernels::matmul::{Form, Loading, Product, Tiling, simple};
use mnist_gpu_kernels::random::host as random;
use mnist_gpu_kernels::{Element, Gpu, Matrix, Recording, relative_error};
use serde::{Serialize, Serializer};

use super::rows::{Measured, Timed, bar_chart, document, findings};
use super::{Findings, Notify, Spread, agreement, build, needs_gpu, random_values, time};
use crate::Result;
use crate::config::{Arithmetic, Engine, Precision};
use crate::device::{Accelerator, BurnRuntime, Device, tensor_over, with_accelerator};
use crate::document::chart::Bar;
use crate::document::{Block, Table, number};

/// m, n, k: the default model's first layer, a layer of `wide`, and a large square.
const SHAPES: [[usize; 3]; 3] = [[512, 1024, 832], [2048, 2048, 2048], [4096, 4096, 4096]];
const SOFTWARE_SHAPES: [[usize; 3]; 2] = [[128, 128, 832], [256, 256, 256]];
/// Elements of each product that are computed again in f64. All are checked to be finite.
const SPOT_CHECKS: u32 = 1000;
/// Products in one graph, so that a small one is not timed as the cost of a launch.
const RECORDED: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Kernel {
    Simple(simple::Rung),
    Tiled(Tiling, Element),
}

/// The rungs for an m×n output. The last two are what training would choose.
pub(super) fn ladder<R: cubecl::Runtime>(
    gpu: &Gpu<R>,
    m: usize,
    n: usize,
) -> [(&'static str, Option<Kernel>); 7] {
    let chosen = |element| Tiling::choose(&gpu.can, element, m, n);
    let (best, f32) = (chosen(Element::F32), |tiling| Some(Kernel::Tiled(tiling, Element::F32)));
    [
        ("naive", Some(Kernel::Simple(simple::Rung::Naive))),
        ("coalesced", Some(Kernel::Simple(simple::Rung::Coalesced))),
        ("shared tiles", Some(Kernel::Simple(simple::Rung::Tiled))),
        ("register blocks", f32(Tiling { loading: Loading::Direct, spread: false, ..best })),
        ("padding", f32(Tiling { loading: Loading::Direct, ..best })),
        ("double buffering", f32(best)),
        ("tensor cores", gpu.can.mixed_element().map(|element| Kernel::Tiled(chosen(element), element))),
    ]
}

/// A kernel with its operands, and an output full of NaN.
#[derive(Clone)]
pub(super) struct Job {
    kernel: Kernel,
    matrices: [Matrix; 3],
}

impl Job {
    pub fn new<R: cubecl::Runtime>(
        gpu: &Gpu<R>,
        kernel: Kernel,
        [m, n, k]: [usize; 3],
        a: &[f32],
        b: &[f32],
    ) -> Result<Self> {
        let element = if let Kernel::Tiled(_, element) = kernel { element } else { Element::F32 };
        let matrix = |element, values: &[f32], rows, cols| gpu.upload(element, values)?.matrix(0, rows, cols);
        Ok(Self {
            kernel,
            matrices: [
                matrix(element, a, m, k)?,
                matrix(element, b, k, n)?,
                matrix(Element::F32, &vec![f32::NAN; m * n], m, n)?,
            ],
        })
    }

    pub fn launch<R: cubecl::Runtime>(&self, gpu: &Gpu<R>) -> mnist_gpu_kernels::Result<()> {
        let [lhs, rhs, output] = &self.matrices;
        match self.kernel {
            Kernel::Simple(rung) => simple::multiply(gpu, rung, lhs, rhs, output),
            Kernel::Tiled(tiling, _) => {
                Product { lhs, rhs, form: Form::Plain, tiling }.store(gpu, None, output)
            }
        }
    }

    fn time<R: cubecl::Runtime>(&self, gpu: &Gpu<R>) -> Result<Spread> {
        let direct = time(gpu, || Ok(self.launch(gpu)?))?;
        if !gpu.can.graphs || direct.median > 1e-4 {
            return Ok(direct);
        }
        let recording =
            Recording::new(gpu, self.clone(), |gpu, job| (0..RECORDED).try_for_each(|_| job.launch(gpu)))?;
        let replay = || {
            recording.replay();
            Ok(())
        };
        time(gpu, replay).map(|all| Spread {
            median: all.median / RECORDED as f64,
            half_range: all.half_range / RECORDED as f64,
        })
    }
}

#[derive(Serialize)]
struct Row {
    shape: String,
    kernel: &'static str,
    #[serde(serialize_with = "precision_or_unsupported")]
    precision: Option<Arithmetic>,
    tflops: Option<f64>,
    #[serde(flatten)]
    timed: Timed,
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

fn measure<R: BurnRuntime>(
    on: &Accelerator<R>,
    stock_precision: Arithmetic,
    shape: [usize; 3],
    notify: Notify,
) -> Result<Vec<Row>> {
    let (gpu, [m, n, k]) = (&on.gpu, shape);
    let (a, b, name) = (random_values(1, m * k, -1.0), random_values(2, k * n, -1.0), format!("{m}×{n}×{k}"));
    let spots: Vec<usize> = (0..SPOT_CHECKS).map(|spot| random::draw(3, spot) as usize % (m * n)).collect();
    let wanted: Vec<f64> = spots
        .iter()
        .map(|at| (0..k).map(|i| f64::from(a[at / n * k + i]) * f64::from(b[i * n + at % n])).sum())
        .collect();
    let row = |kernel, precision, got: Vec<f32>, time: &dyn Fn() -> Result<Spread>| -> Result<Row> {
        let picked: Vec<f32> = spots.iter().map(|&at| got[at]).collect();
        let error = if got.iter().all(|value| value.is_finite()) {
            relative_error(&picked, &wanted)
        } else {
            f64::INFINITY
        };
        let timed = Timed::if_right(error, agreement::tolerance(precision), time)?;
        Ok(Row {
            shape: name.clone(),
            kernel,
            precision: Some(precision),
            tflops: timed.rate(2e-12 * (m * n * k) as f64),
            timed,
        })
    };

    let mut rows = Vec::new();
    for (rung, kernel) in ladder(gpu, m, n) {
        notify(&format!("{name}: {rung}"));
        let Some(kernel) = kernel else {
            rows.push(Row {
                shape: name.clone(),
                kernel: rung,
                precision: None,
                tflops: None,
                timed: Timed::default(),
            });
            continue;
        };
        let job = Job::new(gpu, kernel, shape, &a, &b)?;
        job.launch(gpu)?;
        let precision =
            if job.matrices[0].element() == Element::F32 { Arithmetic::F32 } else { Arithmetic::Mixed };
        rows.push(row(rung, precision, gpu.download(job.matrices[2].buffer())?, &|| job.time(gpu))?);
    }
    notify(&format!("{name}: Burn"));
    let tensor = |values: &[f32], rows, cols| {
        gpu.upload(Element::F32, values)
            .map(|buffer| R::floats::<2>(tensor_over(on, &buffer, &[rows, cols], &[cols, 1])))
    };
    let (lhs, rhs) = (tensor(&a, m, k)?, tensor(&b, k, n)?);
    let product = || lhs.clone().matmul(rhs.clone());
    let launch = || {
        product();
        Ok(())
    };
    rows.push(row("Burn's matmul", stock_precision, on.read([product()])?.concat(), &|| time(gpu, launch))?);
    Ok(rows)
}

pub fn run(device: &Device, notify: Notify) -> Result<Findings> {
    let stock = device.mode(Some(Engine::Stock), Precision::Auto)?.precision;
    let (mut rows, mut charts) = (Vec::new(), Vec::new());
    for &shape in if device.software { &SOFTWARE_SHAPES[..] } else { &SHAPES } {
        let measured =
            with_accelerator!(device, on => measure(on, stock, shape, notify), cpu => needs_gpu())?;
        let bar = |row: &Row| {
            let name = format!("{}, {}", row.kernel, row.precision?);
            Some(Bar::new(name, row.tflops?, usize::from(row.kernel.starts_with("Burn"))))
        };
        let title = format!("m×n×k = {}", measured[0].shape);
        charts.push(bar_chart(title, "TFLOP/s (higher is better)", measured.iter().filter_map(bar)));
        rows.extend(measured);
    }
    let table = Table::of(
        &rows,
        &[
            ("m×n×k", |row| row.shape.clone()),
            ("kernel", |row| row.kernel.into()),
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
        Block::Text("Each rung adds one idea to the one before; double buffering and tensor cores are the kernels that training uses. Times are medians of five rounds on random data. The error is against f64. Burn's matmul runs without autotuning.".into()),
        Block::Charts("matmul", charts),
    ];
    blocks.extend(build::caveat([device.backend]).map(Block::Text));
    findings(&rows, document("The matmul ladder", device, blocks))
}
