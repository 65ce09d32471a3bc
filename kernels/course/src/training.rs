//! The loop round the last exercise: one epoch of MNIST, a score on the test set, and a plot of the loss.

use std::error::Error;
use std::io::Read;
use std::path::Path;

use cubecl::prelude::{ComputeClient, Runtime};
use mnist_gpu_kernels::random::host::symmetric;
use mnist_gpu_kernels::{Buffer, Element, Gpu, KernelError};
use plotters::prelude::*;

use crate::check::Failure;

pub const BATCH: usize = 80;
pub const PIXELS: usize = 784;
pub const HIDDEN: usize = 64;
pub const CLASSES: usize = 10;
/// The learning rate falls from this to zero over the epoch.
const FIRST_RATE: f32 = 0.25;
const NEEDED_ACCURACY: f64 = 0.95;
/// After this many steps, a trainer that works has a loss far below that of guessing, which is 2.3.
const EARLY_STEPS: usize = 40;
const EARLY_LOSS: f32 = 1.2;
const STEPS_BETWEEN_LINES: usize = 125;

/// The forward pass and the backward pass.
pub type Passes<R> = [fn(&ComputeClient<R>, &Network); 2];

/// Every buffer of the network. The shapes are rows × columns.
pub struct Network {
    /// BATCH × PIXELS.
    pub images: Buffer,
    /// BATCH.
    pub labels: Buffer,
    /// BATCH × 1, and all 1. A bias is a weight whose input is always 1.
    pub ones: Buffer,
    /// One number: the learning rate, divided by BATCH since the gradients are sums.
    pub rate: Buffer,
    /// PIXELS × HIDDEN.
    pub w1: Parameters,
    /// 1 × HIDDEN.
    pub b1: Parameters,
    /// HIDDEN × CLASSES.
    pub w2: Parameters,
    /// BATCH × HIDDEN, before the bias and the ReLU.
    pub sums: Buffer,
    /// BATCH × HIDDEN, after them.
    pub hidden: Buffer,
    /// BATCH × HIDDEN.
    pub hidden_deltas: Buffer,
    /// BATCH × CLASSES.
    pub logits: Buffer,
    /// BATCH × CLASSES.
    pub logit_deltas: Buffer,
    /// BATCH.
    pub losses: Buffer,
}

pub struct Parameters {
    pub values: Buffer,
    /// It is zero at the start of each step.
    pub gradient: Buffer,
}

impl Network {
    fn new<R: Runtime>(gpu: &Gpu<R>) -> Result<Self, KernelError> {
        let filled = |len: usize, value: f32| gpu.upload(Element::F32, &vec![value; len]);
        let parameters = |len: usize, bound: f32| -> Result<Parameters, KernelError> {
            let values: Vec<f32> =
                (0..len as u32).map(|at| bound * symmetric(len as u32, at) as f32).collect();
            Ok(Parameters { values: gpu.upload(Element::F32, &values)?, gradient: filled(len, 0.0)? })
        };
        Ok(Self {
            images: filled(BATCH * PIXELS, 0.0)?,
            labels: gpu.upload_words(&[0; BATCH])?,
            ones: filled(BATCH, 1.0)?,
            rate: filled(1, 0.0)?,
            w1: parameters(PIXELS * HIDDEN, (PIXELS as f32).sqrt().recip())?,
            b1: parameters(HIDDEN, 0.0)?,
            w2: parameters(HIDDEN * CLASSES, (HIDDEN as f32).sqrt().recip())?,
            sums: filled(BATCH * HIDDEN, 0.0)?,
            hidden: filled(BATCH * HIDDEN, 0.0)?,
            hidden_deltas: filled(BATCH * HIDDEN, 0.0)?,
            logits: filled(BATCH * CLASSES, 0.0)?,
            logit_deltas: filled(BATCH * CLASSES, 0.0)?,
            losses: filled(BATCH, f32::NAN)?,
        })
    }

    fn load<R: Runtime>(&self, gpu: &Gpu<R>, images: &[u8], labels: &[u8]) -> Result<(), KernelError> {
        // These are the mean and the standard deviation of MNIST's pixels.
        let inputs: Vec<f32> =
            images.iter().map(|&grey| (f32::from(grey) / 255.0 - 0.1307) / 0.3081).collect();
        gpu.overwrite(&self.images, &inputs)?;
        gpu.overwrite(&self.labels, &labels.iter().copied().map(f32::from).collect::<Vec<_>>())
    }
}

/// The images and the labels of `train` or `t10k`, without their headers.
fn mnist(set: &str) -> Result<[Vec<u8>; 2], Failure> {
    let read = |name: &str, header: usize| {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../data/{set}-{name}-ubyte.gz"));
        let mut bytes = Vec::new();
        std::fs::File::open(&path)
            .and_then(|file| flate2::read::GzDecoder::new(file).read_to_end(&mut bytes))
            .map_err(|cause| Failure(format!("{} cannot be read: {cause}", path.display())))?;
        Ok::<_, Failure>(bytes.split_off(header.min(bytes.len())))
    };
    Ok([read("images-idx3", 16)?, read("labels-idx1", 8)?])
}

/// Returns the accuracy on the test set.
pub fn train<R: Runtime>(
    gpu: &Gpu<R>,
    [forward, backward]: Passes<R>,
    plot_file: &Path,
) -> Result<f64, Failure> {
    let (network, [images, labels]) = (Network::new(gpu)?, mnist("train")?);
    let (steps, mut losses) = (labels.len() / BATCH, Vec::new());
    for (step, (images, labels)) in images.chunks(BATCH * PIXELS).zip(labels.chunks(BATCH)).enumerate() {
        network.load(gpu, images, labels)?;
        gpu.overwrite(&network.rate, &[FIRST_RATE * (1.0 - step as f32 / steps as f32) / BATCH as f32])?;
        forward(&gpu.client, &network);
        backward(&gpu.client, &network);
        let loss = gpu.download(&network.losses)?.iter().sum::<f32>() / BATCH as f32;
        if loss.is_nan() {
            return Err(Failure(format!(
                "The loss of step {} is not a number. Does `forward` write the losses?",
                step + 1
            )));
        }
        if step == EARLY_STEPS && loss > EARLY_LOSS {
            return Err(Failure(format!(
                "The network does not learn: after {step} steps its loss is still {loss:.2}. Does `backward` compute every gradient, and then update every weight?"
            )));
        }
        if (step + 1) % STEPS_BETWEEN_LINES == 0 {
            eprintln!("            training: step {} of {steps}, loss {loss:.2}", step + 1);
        }
        losses.push(loss);
    }
    plot(&losses, plot_file)
        .map_err(|cause| Failure(format!("{} cannot be written: {cause}", plot_file.display())))?;

    let ([images, labels], mut right) = (mnist("t10k")?, 0);
    for (images, labels) in images.chunks(BATCH * PIXELS).zip(labels.chunks(BATCH)) {
        network.load(gpu, images, labels)?;
        forward(&gpu.client, &network);
        for (logits, &label) in gpu.download(&network.logits)?.chunks(CLASSES).zip(labels) {
            right += usize::from(
                (0..CLASSES).max_by(|&a, &b| logits[a].total_cmp(&logits[b])) == Some(label.into()),
            );
        }
    }
    match right as f64 / labels.len() as f64 {
        accuracy if accuracy >= NEEDED_ACCURACY => Ok(accuracy),
        accuracy => Err(Failure(format!(
            "The test accuracy is {:.2}%, and it should reach {}%. Do both layers learn?",
            100.0 * accuracy,
            100.0 * NEEDED_ACCURACY
        ))),
    }
}

fn plot(losses: &[f32], file: &Path) -> Result<(), Box<dyn Error>> {
    std::fs::create_dir_all(file.parent().unwrap_or(Path::new(".")))?;
    plotters::style::register_font("sans-serif", FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| "no font")?;
    let area = SVGBackend::new(file, (720, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("The loss of each batch, on your kernels", ("sans-serif", 22))
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d(0..losses.len(), 0.0..losses.iter().copied().fold(2.5, f32::max))?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 16))
        .x_desc("step")
        .y_desc("cross-entropy")
        .draw()?;
    chart.draw_series(LineSeries::new(losses.iter().copied().enumerate(), RGBColor(0, 114, 178)))?;
    Ok(area.present()?)
}
