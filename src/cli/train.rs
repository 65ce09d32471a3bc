//! `train`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::console::{Console, command, offer_resume};
use super::interrupt::Interrupt;
use super::progress::Progress;
use crate::checkpoint::results::{SUMMARY_FILE, Summary, check_not_a_sweep};
use crate::checkpoint::settings::{carried_on, stored_config};
use crate::config::{Config, Engine, InitFlags, Overrides};
use crate::document::{accuracy_or_dash, figure, percent};
use crate::report::Record;
use crate::scoring::wilson_interval;
use crate::text::{count, counted, list};
use crate::train::resume::relocate;
use crate::train::run::{Place, Run};
use crate::train::{Beginning, Task, split};
use crate::{Result, checkpoint, files, report};

/// Train a network, and save it with its plots
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Examples:
  mnist-gpu train
  mnist-gpu train --preset quick --backend cpu
  mnist-gpu train --hidden 512,256 --dropout 0.1 --epochs 20 --out long-run
  mnist-gpu train --conv 32,pool,64,pool --hidden 128
  mnist-gpu train --data train.csv
  mnist-gpu train --init long-run --data my-pictures
  mnist-gpu train --resume long-run"
)]
pub struct Args {
    /// A new folder for the run [default: reports/runs/DATE-TIME-train]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Resume an interrupted run
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    resume: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Overrides,
    #[command(flatten)]
    init: InitFlags,
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let (started, flags) = (Instant::now(), Overrides { init: args.init.clone(), ..args.settings.clone() });
    let (config, place) = match &args.resume {
        Some(folder) => {
            check_not_a_sweep(folder)?;
            (carried_on(folder, stored_config(folder)?, &flags)?, Place::Resume(folder))
        }
        None => (flags.resolve()?, Place::New(args.out.as_deref())),
    };
    if let Some(folder) = args.resume.as_ref().filter(|folder| folder.join(SUMMARY_FILE).exists()) {
        let stored = stored_config(folder)?;
        if (&config.data, &config.test_data) != (&stored.data, &stored.test_data) {
            relocate(folder, &Config { data: config.data, test_data: config.test_data, ..stored })?;
            console.notice("the data has moved but is unchanged, so its new path is stored");
        }
        checkpoint::load(folder)?;
        console.notice("this run has already finished");
        let summary = files::read_json(&folder.join(SUMMARY_FILE))?;
        Console::warn_unless(Record::read(folder).and_then(|record| record.draw(folder)));
        return console.result(&summary, |_| conclusion(&summary, folder));
    }

    let import = flags.import_flags()?;
    let beginning = args.resume.as_deref().map_or(Beginning::New(&import), Beginning::Resumed);
    let (task, device, remarks) = Task::open(&config, beginning)?;
    let config = if args.resume.is_some() { config } else { task.settle(&flags)? };
    let interrupt = Interrupt::listen()?;
    let mut run = Run::new(&config, &task, &device, place)?;
    console.announce(&device, &remarks);
    describe(console, &task, &run)?;
    let (folder, plan, train) = (run.folder.path().to_owned(), run.plan.clone(), run.sets.train.clone());
    let summary = std::thread::scope(|scope| {
        scope.spawn(|| Console::warn_unless(report::samples::write(&folder, &plan, &train)));
        let draw = |history: &_| {
            Console::warn_unless(report::training::write(history, Some(plan.network.classes()), &folder));
        };
        run.finish(&task, &device, started, &mut Progress::new(console, interrupt, &plan), draw)
    });
    let summary = summary.map_err(|error| offer_resume(error, "train", &folder))?;
    Console::warn_unless(Record::read(&folder).and_then(|record| record.write_page(&folder)));
    report::training::overfitting(&run.history).iter().for_each(|finding| console.notice(finding));
    console.result(&summary, |_| conclusion(&summary, &folder))
}

fn describe(
    console: Console,
    task: &Task,
    Run { plan, sets, mode, history, has_new_test_set, .. }: &Run,
) -> Result<()> {
    let replayed = task.replayed(&plan.config)?.len();
    let own = if replayed > 0 { split(&task.data, &plan.config)? } else { sets.clone() };
    super::data::describe(console, &task.data, &own, &plan.config);
    if let Some(original) = task.original().filter(|_| replayed > 0) {
        console.notice(format!(
            "replay   {} of {} are mixed in, so that the model keeps what it knew",
            counted(replayed, "sample"),
            original.name
        ));
    }
    if *has_new_test_set {
        Console::warn("the test set is not the one that this run began with; the new one is stored");
    }
    let (model, parameters) = (&plan.network, count(plan.network.parameter_count()));
    console.notice(format!(
        "model    {model}, {parameters} parameters; {} engine, {} precision",
        mode.engine, mode.precision
    ));
    let Config { epochs, batch_size, optimizer, lr, augment, .. } = &plan.config;
    console.notice(format!("         --epochs {epochs} --batch-size {batch_size} --optimizer {optimizer} --lr {lr} --augment {augment}"));
    if mode.engine == Engine::Autodiff && !model.is_mlp() {
        console.notice(
            "         this engine's convolutions are Burn's own; only the dense layers are our kernels",
        );
    }
    task.init.iter().for_each(|init| Console::insist(&init.notes));
    if let Some((model, path)) = task.model().zip(plan.config.init.as_ref()).filter(|_| history.step == 0) {
        console.notice(format!("         starting from {}, with its normalisation", path.display()));
        if let Some(Err(why)) = &task.original {
            Console::warn(format!(
                "there is no score on the model's original data, and none of it is replayed: {}",
                why.cause
            ));
        }
        if model.classes != sets.train.classes {
            Console::warn(format!(
                "the model's classes are not the data's, so its last layer is replaced; its classes were {}",
                list(model.classes())
            ));
        }
    } else if let Some(advice) = crate::train::few_steps(&plan.config, plan.samples) {
        console.notice(format!("         {advice}, or --init"));
    }
    if history.step > 0 {
        console.notice(format!("resuming at step {} of {}", count(history.step), count(plan.total_steps())));
    }
    Ok(())
}

fn conclusion(summary: &Summary, folder: &Path) -> String {
    let mut lines = Vec::new();
    if let Some(accuracy) = summary.test_accuracy {
        let interval = summary.test_samples.map(|samples| wilson_interval(accuracy, samples).map(percent));
        let interval =
            interval.map_or(String::new(), |[low, high]| format!(" (95% interval {low} to {high})"));
        lines.push(("test accuracy", accuracy_or_dash(Some(accuracy), summary.test_samples) + &interval));
    } else if summary.original_test.is_none() {
        lines.push(("test accuracy", "none: the data has no test set (give one with --test-data)".into()));
    }
    lines.extend(
        summary.original_test.as_ref().map(|scores| ("original test", report::original_test(scores))),
    );
    if summary.validation_accuracy.is_some() {
        let accuracy = accuracy_or_dash(summary.validation_accuracy, summary.validation_samples);
        lines.push((
            "validation",
            format!("{accuracy} after epoch {}, whose weights are kept", summary.best_epoch),
        ));
    }
    if summary.stopped_early {
        lines.push(("stopped", format!("after epoch {}, when --patience ran out", summary.epochs)));
    }
    let confidence = |temperature: f32| match (summary.replayed_samples, summary.validation_accuracy) {
        (0, Some(_)) => format!("calibrated on the validation set, at temperature {temperature:.2}"),
        (0, None) => format!("at temperature {temperature:.2}, as in the model of --init"),
        _ => format!("calibrated at temperature {temperature:.2}"),
    };
    lines.extend(summary.temperature.map(|temperature| ("confidence", confidence(temperature))));
    let (training, setup) = (figure(summary.train_seconds, 3), figure(summary.setup_seconds, 2));
    let can_be_scored =
        summary.test_accuracy.or(summary.validation_accuracy).is_some() || summary.original_test.is_some();
    lines.extend([
        (
            "time",
            format!("{training} s for {}, after {setup} s of setting up", counted(summary.steps, "step")),
        ),
        ("files", format!("{} (report.html, loss.png, model.safetensors)", folder.display())),
        ("next", command("eval", folder) + if can_be_scored { "" } else { " --data OTHER-SAMPLES" }),
    ]);
    lines.iter().map(|(label, text)| format!("{label:<15}{text}")).collect::<Vec<_>>().join("\n")
}
