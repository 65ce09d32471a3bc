//! The command line: the progress so far, the next exercise, and what is wrong with it.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant, SystemTime};

use clap::Parser;
use serde_json::{Value, json};

use crate::check::{Failure, check};
use crate::device::{Backend, Device, Open};
use crate::lessons::Lesson;
use crate::simulator::Measure;
use crate::{Answers, ladder, solutions, training};

const LAST_EXERCISE: &str = "e18_mnist";

/// Check your answers in kernels/course/exercises, up to the first that is not solved yet
#[derive(Parser)]
struct Args {
    /// Check again whenever an exercise is saved
    #[arg(long, conflicts_with_all = ["solutions", "ladder"])]
    watch: bool,
    /// Check the solutions instead of your answers
    #[arg(long)]
    solutions: bool,
    /// Where the kernels run, after the simulator has checked them
    #[arg(long, default_value = "auto")]
    backend: Backend,
    /// Check every exercise, and print the results as JSON
    #[arg(long)]
    json: bool,
    /// Print the simulator's counts for the matmul ladder, which is the course's sequel
    #[arg(long, conflicts_with_all = ["solutions", "json"])]
    ladder: bool,
    /// Where the last exercise plots its loss
    #[arg(long, value_name = "FILE.svg", default_value = "reports/runs/course-loss.svg")]
    plot: PathBuf,
}

pub fn main(exercises: Answers) -> ExitCode {
    let args = Args::parse();
    let outcome = match (args.watch, args.ladder) {
        (true, _) => watch(),
        (_, true) => print_ladder(),
        _ => check_all(&args, &if args.solutions { solutions::answers() } else { exercises }),
    };
    outcome.unwrap_or_else(|Failure(why)| {
        eprintln!("error: {why}");
        ExitCode::FAILURE
    })
}

fn check_all(args: &Args, answers: &Answers) -> Result<ExitCode, Failure> {
    let device = Device::open(args.backend).map_err(|why| Failure(why.into()))?;
    let say = |text: String| if args.json { eprintln!("{text}") } else { println!("{text}") };
    say(format!(
        "Checking in the simulator{}.\n",
        device.as_ref().map_or(" alone".into(), |device| format!(" and on {}", device.name))
    ));
    let (mut rows, total) = (Vec::<Value>::new(), answers.kernels.len() + 1);
    for number in 0..total {
        let are_all_solved = rows.iter().all(|row| row["passed"] == true);
        let (name, outcome, accuracy) = match answers.kernels.get(number) {
            Some((name, kernel)) => (*name, check(&Lesson::of(name), kernel, device.as_ref()), None),
            None if !are_all_solved => {
                (LAST_EXERCISE, Err(Failure("It needs the earlier exercises.".into())), None)
            }
            None => {
                let start = Instant::now();
                let trained = train(answers, device.as_ref(), &args.plot);
                let accuracy = trained.as_ref().ok().copied();
                let remark = |accuracy: f64| {
                    let (percent, time, plot) = (100.0 * accuracy, start.elapsed(), args.plot.display());
                    vec![format!(
                        "{percent:.2}% on the test set, after {time:.1?}; the loss is plotted in {plot}"
                    )]
                };
                (LAST_EXERCISE, trained.map(remark), Some(accuracy))
            }
        };
        let mut row = json!({ "exercise": name, "passed": outcome.is_ok() });
        accuracy.into_iter().for_each(|accuracy| row["test_accuracy"] = json!(accuracy));
        match outcome {
            Ok(remarks) => say(format!(
                "  solved  {name}{}",
                remarks.iter().map(|remark| format!("\n            {remark}")).collect::<String>()
            )),
            Err(Failure(why)) if args.json => row["reason"] = why.into(),
            Err(Failure(why)) => {
                let folder = if args.solutions { "solutions" } else { "exercises" };
                println!(
                    "\n{number} of {total} are solved. The next is kernels/course/{folder}/{name}.rs\n\n{why}"
                );
                return Ok(ExitCode::FAILURE);
            }
        }
        rows.push(row);
    }
    let are_all_solved = rows.iter().all(|row| row["passed"] == true);
    if args.json {
        println!("{:#}", Value::from(rows));
    } else {
        println!("\nAll {total} are solved. The sequel is the matmul ladder in docs/kernels.md.");
    }
    Ok(if are_all_solved { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn train(answers: &Answers, device: Option<&Device>, plot: &Path) -> Result<f64, Failure> {
    let skipped = |why: &str| Failure(format!("It is skipped, because {why}."));
    let device = device.ok_or_else(|| {
        skipped("it needs a GPU or a software driver, and the simulator is too slow for it")
    })?;
    match &device.open {
        _ if !device.capabilities().float_atomics => Err(skipped("this device has no float atomics")),
        Open::Wgpu(gpu) => training::train(gpu, answers.trainer.0, plot),
        Open::Cuda(gpu) => training::train(gpu, answers.trainer.1, plot),
    }
}

/// An edit must be compiled, so each check is a new process that Cargo starts.
fn watch() -> Result<ExitCode, Failure> {
    let last_saved = || -> Option<SystemTime> {
        let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("exercises").read_dir().ok()?;
        files.filter_map(|file| file.ok()?.metadata().ok()?.modified().ok()).max()
    };
    loop {
        let checked = last_saved();
        Command::new(env!("CARGO"))
            .args([
                "run",
                "--quiet",
                "--release",
                "--manifest-path",
                concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"),
                "--",
            ])
            .args(std::env::args_os().skip(1).filter(|argument| argument != "--watch"))
            .status()
            .map_err(|cause| Failure(format!("Cargo cannot be started: {cause}")))?;
        println!("\nSave an exercise to check again, or press Ctrl-C to stop.");
        while last_saved() == checked {
            std::thread::sleep(Duration::from_millis(200));
        }
        println!("\n{}\n", "─".repeat(80));
    }
}

fn print_ladder() -> Result<ExitCode, Failure> {
    let measures =
        [Measure::GlobalLoads, Measure::Transactions, Measure::SharedAccesses, Measure::BankConflicts];
    let line = |name: String, cells: [String; 4]| {
        println!("{name:<16}{}", cells.map(|cell| format!("{cell:>25}")).concat())
    };
    line(format!("{:?}", ladder::SHAPE), measures.map(|measure| measure.name().into()));
    for rung in ladder::RUNGS {
        let counts = ladder::counts(rung)?;
        line(format!("{rung:?}"), measures.map(|measure| counts.of(measure).to_string()));
    }
    Ok(ExitCode::SUCCESS)
}
