//! The command line. This is the only module that prints.

mod console;
mod data;
mod defaults;
mod devices;
mod eval;
mod export;
mod failure;
mod interrupt;
mod measure;
mod predict;
pub mod progress;
mod report;
mod runs;
mod studio;
mod sweep;
mod terminal;
mod train;
mod unused;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::bench::matmul::kernels::{Guest, Matmul};
use crate::{Result, device};
use console::Console;

/// Trains multilayer perceptrons and small CNNs on MNIST and data like it, on its own GPU kernels
#[derive(Parser)]
#[command(
    name = "mnist-gpu",
    version,
    max_term_width = 110,
    after_help = "Examples:
  mnist-gpu train                      train to 99% on the built-in MNIST
  mnist-gpu eval                       score the newest run
  mnist-gpu studio                     draw for it, and watch it learn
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
    Studio(studio::Args),
    Export(export::Args),
    Compare(measure::CompareArgs),
    Bench(measure::BenchArgs),
    Sweep(sweep::Args),
    Runs(runs::Args),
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

fn dispatch(Cli { command, console }: Cli, guest: Option<Guest>) -> Result<()> {
    match command {
        Command::Train(args) => train::run(&args, console),
        Command::Eval(args) => eval::run(&args, console),
        Command::Predict(args) => predict::run(&args, console),
        Command::Studio(args) => studio::run(&args, console),
        Command::Export(args) => export::run(&args, console),
        Command::Compare(args) => measure::compare(&args, console),
        Command::Bench(args) => measure::bench(&args, guest, console),
        Command::Sweep(args) => sweep::run(&args, console),
        Command::Runs(args) => runs::run(&args, console),
        Command::Report(args) => report::run(&args, console),
        Command::Devices => devices::run(console),
        Command::Source(args) => measure::source(&args, console),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut defaults::added_to(Cli::command()), "mnist-gpu", &mut script);
            console.print_verbatim(String::from_utf8_lossy(&script))
        }
    }
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    run(std::env::args_os(), None)
}

/// Runs `bench matmul` with this process's flags, and with one more kernel.
pub fn bench_matmul<M: Matmul>() -> ExitCode {
    let command = ["mnist-gpu", "bench", "matmul"].map(OsString::from);
    run(command.into_iter().chain(std::env::args_os().skip(1)), Some(M::launch))
}

fn run(arguments: impl Iterator<Item = OsString>, guest: Option<Guest>) -> ExitCode {
    failure::end_on_panic();
    let matches = defaults::added_to(Cli::command()).get_matches_from(arguments);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    unused::warn(&cli.command, &matches);
    if !cli.console.quiet {
        device::on_compiling(Console::compiling);
    }
    let outcome = dispatch(cli, guest);
    device::save_burn_kernels();
    outcome.map_or_else(|error| failure::end_with(&error), |()| ExitCode::SUCCESS)
}
