//! `compare`, `bench` and `source`.

use std::path::PathBuf;

use clap::ValueEnum;

use super::console::Console;
use crate::bench::matmul::kernels::Guest;
use crate::bench::step::{Repeats, Workload};
use crate::bench::{self, compare};
use crate::config::{Backend, Config, ConvLayers, DataFlags, DeviceFlags, Norm, Overrides, Preset, Widths};
use crate::data::Data;
use crate::device::{Card, Device};
use crate::document::{Block, Findings};
use crate::files::{self, Folder};
use crate::text::{program, quoted};
use crate::{Error, Result, limits};

/// Train one model on every backend, engine and precision, and check that they agree
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "--backend, --engine and --precision narrow the comparison. To compare trained models, use `eval`.

Examples:
  mnist-gpu compare
  mnist-gpu compare --engine fused --hidden 2048,2048 --epochs 2"
)]
pub struct CompareArgs {
    /// A new folder for the results [default: reports/runs/DATE-TIME-compare]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    settings: Overrides,
    /// People try to compare models here, and are sent to `eval`.
    #[arg(hide = true)]
    models: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Subject {
    /// A whole training step
    Step,
    /// From the naive matmul to tensor cores
    Matmul,
    /// Three ways to sum an array
    Reduce,
    /// Lost updates, histograms, atomic types, gradient accumulation
    Atomic,
}

/// Check and time the kernels
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mnist-gpu bench matmul --backend wgpu
  mnist-gpu bench matmul --shape 1024,1024,4096
  mnist-gpu bench step --workload small,medium
  mnist-gpu bench step --workload small --models 256
  mnist-gpu bench step --hidden 300,100 --batch-size 128
  mnist-gpu bench step --conv 32,pool,64,pool --hidden 128 --batch-size 256")]
pub struct BenchArgs {
    subject: Subject,
    /// For `step`: which standard workloads [default: all but huge]
    #[arg(long, value_delimiter = ',', value_parser = ["small", "medium", "wide", "large", "huge"], conflicts_with_all = ["conv", "hidden", "batch_size"])]
    workload: Vec<String>,
    /// For `step`: convolutions of your own
    #[arg(long, value_name = "N,pool,...")]
    conv: Option<ConvLayers>,
    /// For `step`: the convolutions' kernel size [default: 3]
    #[arg(long, value_name = "N", requires = "conv")]
    kernel: Option<usize>,
    /// For `step`: the normalisation between each layer and its activation [default: none]
    #[arg(long)]
    norm: Option<Norm>,
    /// For `step`: hidden layers of your own
    #[arg(long, value_name = "N,N,...")]
    hidden: Option<Widths>,
    /// For `step`: a batch size of your own
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// For `step`: runs of each workload, with seeds counting up from 0
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=limits::TRIALS as i64))]
    seeds: u16,
    /// For `step`: models that train at once, as in a sweep
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=limits::TRIALS as i64))]
    models: u16,
    /// For `matmul`: an M×K matrix times a K×N one [default: three sizes]
    #[arg(long, value_name = "M,N,K", value_parser = shape)]
    shape: Option<[usize; 3]>,
    /// A new folder for the results [default: reports/runs/DATE-TIME-bench]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    device: DeviceFlags,
}

fn shape(text: &str) -> std::result::Result<[usize; 3], String> {
    const LONGEST: usize = 16_384;
    let sides =
        text.parse::<Widths>().ok().filter(|sides| sides.0.iter().all(|side| (1..=LONGEST).contains(side)));
    sides
        .and_then(|sides| sides.0.try_into().ok())
        .ok_or(format!("give three sides from 1 to {LONGEST}, such as 1024,1024,4096"))
}

/// Print the CUDA C++, SPIR-V or WGSL that CubeCL generates for a kernel
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mnist-gpu source naive --backend cuda
  mnist-gpu source forward --arch sm_75
  mnist-gpu source forward --backend wgpu
  MNIST_GPU_DISABLE=spirv mnist-gpu source tree-sum --backend wgpu")]
pub struct SourceArgs {
    kernel: bench::source::Kernel,
    /// CUDA C++ for this architecture, such as sm_75, with no need of a driver [default: your card's, else sm_90]
    #[arg(long, value_name = "SM", conflicts_with = "device")]
    arch: Option<Card>,
    #[command(flatten)]
    device: DeviceFlags,
}

/// Saves and prints findings, and fails if any result was wrong.
pub fn deliver(mut findings: Findings, folder: &Folder, console: Console) -> Result<()> {
    files::write_json(&folder.join("results.json"), &findings.rows)?;
    console.result(&findings.rows, |width| {
        format!("{}\n\n{}", findings.document.title, findings.document.text(width))
    })?;
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()).collect();
    findings.document.blocks.push(Block::Text(format!("Made by: mnist-gpu {}", arguments.join(" "))));
    Console::warn_unless(findings.document.write_all(folder.path()));
    console.notice(format!("files    {} (report.html, report.md, results.json)", folder.path().display()));
    findings.verdict()
}

pub fn compare(args: &CompareArgs, console: Console) -> Result<()> {
    if !args.models.is_empty() {
        let models = args.models.iter().map(|model| quoted(&model.display().to_string()).into_owned());
        return Err(Error::usage("`compare` compares backends, and takes no models").fix(format!(
            "To compare models, run: {} eval {}",
            program(),
            models.collect::<Vec<_>>().join(" ")
        )));
    }
    let mut given = args.settings.given()?;
    let devices = compare::devices(&given.resolve()?)?;
    if given.preset.is_none()
        && given.hidden.is_none()
        && devices.iter().any(|(_, device)| device.as_ref().is_ok_and(|device| device.software))
    {
        console.notice("one of the devices is a software adapter, so all rows train the `quick` preset");
        given.preset = Some(Preset::Quick);
    }
    given.validation.get_or_insert(0);
    let config = given.resolve()?;
    config.refuse_init("compare")?;
    let data = Data::load(&config)?;
    super::data::describe(console, &data, &crate::train::split(&data, &config)?, &config);
    let folder = Folder::create(args.out.as_deref(), "compare")?;
    deliver(
        compare::run(&devices, &config, &data, given.epochs.is_none() && given.limit.is_none(), &|text| {
            console.notice(text)
        })?,
        &folder,
        console,
    )
}

impl BenchArgs {
    /// The flags that this subject has no use for.
    pub fn unused(&self) -> Vec<&'static str> {
        let step = [
            "workload",
            "conv",
            "kernel",
            "norm",
            "hidden",
            "batch-size",
            "seeds",
            "models",
            "engine",
            "precision",
            "test-data",
        ];
        let data = ["data", "split", "label-column", "label-case", "prepare", "class-names"];
        match self.subject {
            Subject::Step => vec!["class-names", "shape"],
            Subject::Atomic => [&step[..], &["class-names", "shape"]].concat(),
            Subject::Matmul => [&step[..], &data].concat(),
            Subject::Reduce => [&step[..], &data, &["shape"]].concat(),
        }
    }

    fn workloads(&self) -> Vec<Workload> {
        if self.conv.is_none() && self.norm.is_none() && self.hidden.is_none() && self.batch_size.is_none() {
            return Workload::standard()
                .into_iter()
                .filter(|workload| {
                    self.workload.is_empty() && workload.name != "huge"
                        || self.workload.contains(&workload.name)
                })
                .collect();
        }
        let default = Config::default();
        let (hidden, batch_size) = (
            self.hidden.clone().map_or(default.hidden, |widths| widths.0),
            self.batch_size.unwrap_or(default.batch_size),
        );
        vec![Workload {
            name: format!(
                "{}{}:{batch_size}",
                self.conv.as_ref().map_or(String::new(), |conv| format!("{conv}:")),
                hidden.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
            ),
            conv: self.conv.clone().map_or(default.conv, |layers| layers.0),
            kernel: self.kernel.unwrap_or(default.kernel),
            norm: self.norm.unwrap_or_default(),
            hidden,
            batch_size,
        }]
    }
}

pub fn bench(args: &BenchArgs, guest: Option<Guest>, console: Console) -> Result<()> {
    let config = Overrides { data: args.data.clone(), device: args.device.clone(), ..Overrides::default() }
        .resolve()?;
    let (device, notify) = (console.open_device(&args.device)?, &|text: &str| console.notice(text));
    let folder = Folder::create(args.out.as_deref(), "bench")?;
    let load = || Data::load(&config).inspect(|data| console.notes(&data.notes));
    let findings = match args.subject {
        Subject::Step => bench::step::run(
            &device,
            device.mode_of(&config)?,
            &load()?,
            &args.workloads(),
            Repeats { seeds: args.seeds, models: args.models },
            notify,
        ),
        Subject::Matmul => bench::matmul::run(&device, args.shape, guest, notify),
        Subject::Reduce => bench::reduce::run(&device, notify),
        Subject::Atomic => bench::atomic::run(&device, &load()?.train, notify),
    };
    deliver(findings?, &folder, console)
}

pub fn source(args: &SourceArgs, console: Console) -> Result<()> {
    let config = Overrides { device: args.device.clone(), ..Overrides::default() }.resolve()?;
    let cuda_is_missing =
        || Device::count(Backend::Cuda).and_then(|_| Device::check(Backend::Cuda, 0)).is_err();
    let card = match (args.arch, config.backend) {
        (Some(_), Backend::Wgpu | Backend::Cpu) => {
            return Err(Error::usage(format!("--arch is for CUDA, and --backend is {}", config.backend))
                .fix("Leave out one of them."));
        }
        (None, Backend::Cuda) if config.device.is_none() && cuda_is_missing() => Some(Card::H100),
        (card, _) => card,
    };
    let source = if let Some(card) = card {
        console.notice(format!("target   sm_{} ({}); --arch chooses another", card.architecture, card.name));
        args.kernel.source(&card.open(), &config)?
    } else {
        args.kernel.source(console.open_device(&args.device)?.required_gpu()?, &config)?
    };
    console.print_verbatim(source)
}
