//! The command line. This is the only module that prints.

mod console;
mod devices;
mod eval;
mod measure;
mod predict;
mod progress;
mod report;
mod sweep;
mod train;

use std::process::ExitCode;
use std::sync::OnceLock;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::Kind;
use crate::{Error, Result};
use console::Console;

/// Trains multilayer perceptrons on MNIST and data like it, on its own GPU kernels
#[derive(Parser)]
#[command(
    name = "mnist-gpu",
    version,
    max_term_width = 110,
    after_help = "Examples:
  mnist-gpu train                      train to 99% on the built-in MNIST
  mnist-gpu eval                       score the newest run
  mnist-gpu sweep --vary dropout=0,0.1 does dropout help?
  mnist-gpu compare                    does wgpu keep up with CUDA?"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    console: Console,
}

#[derive(Subcommand)]
enum Command {
    Train(train::Args),
    Eval(eval::Args),
    Predict(predict::Args),
    Compare(measure::CompareArgs),
    Bench(measure::BenchArgs),
    Sweep(sweep::Args),
    Report(report::Args),
    /// List the backends and devices, and what each can do
    Devices,
    Source(measure::SourceArgs),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(mnist-gpu completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn dispatch(Cli { command, console }: Cli) -> Result<()> {
    match command {
        Command::Train(args) => train::run(&args, console),
        Command::Eval(args) => eval::run(&args, console),
        Command::Predict(args) => predict::run(&args, console),
        Command::Compare(args) => measure::compare(&args, console),
        Command::Bench(args) => measure::bench(&args, console),
        Command::Sweep(args) => sweep::run(&args, console),
        Command::Report(args) => report::run(&args, console),
        Command::Devices => devices::run(console),
        Command::Source(args) => measure::source(&args, console),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mnist-gpu", &mut script);
            console.print(String::from_utf8_lossy(&script))
        }
    }
}

/// CubeCL and wgpu report a lost device or exhausted memory by panicking, often on a thread of
/// their own, and the panics that follow only obscure the first. This turns it into one error.
fn without_panics(work: impl FnOnce() -> Result<()> + std::panic::UnwindSafe) -> Result<()> {
    static FIRST: OnceLock<String> = OnceLock::new();
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map_or(String::new(), |place| format!(" ({place})"));
        FIRST.get_or_init(|| format!("{}{place}", panic.payload_as_str().unwrap_or_default().trim()));
    }));
    let outcome = std::panic::catch_unwind(work);
    match (outcome, FIRST.get()) {
        (Ok(result), None) => result,
        (_, first) => Err(Error::new(format!("internal failure: {}", first.map_or("", String::as_str)))
            .fix("If the GPU ran out of memory, lower --hidden or --batch-size. Otherwise this is a bug; another --backend may avoid it.")),
    }
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let Err(error) = without_panics(|| dispatch(cli)) else { return ExitCode::SUCCESS };
    Console::error(&error);
    ExitCode::from(match error.kind {
        Kind::Failure | Kind::Diverged => 1,
        Kind::Usage => 2,
        Kind::Interrupted => 130,
    })
}
