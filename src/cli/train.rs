//! `train`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::console::{Console, command, offer_resume};
use super::interrupt::Interrupt;
use super::progress::Progress;
use crate::checkpoint::results::{SUMMARY_FILE, Summary, check_not_a_sweep};
use crate::checkpoint::settings::{carried_on, stored_config};
use crate::config::{Config, Engine, InitFlags, Overrides};
use crate::document::{figure, percent};
use crate::report::Record;
use crate::scoring::wilson_interval;
use crate::text::{count, counted, list};
use crate::train::Task;
use crate::train::resume::relocate;
use crate::train::run::{Place, Run};
use crate::{Result, files, report};

/// Too few to learn much.
const FEW_STEPS: usize = 50;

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
    /// Go on with an interrupted run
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
            console.notice("the data is the same, and its new place is stored");
        }
        console.notice("this run has already finished");
        let summary = files::read_json(&folder.join(SUMMARY_FILE))?;
        Console::warn_unless(Record::read(folder).and_then(|record| record.draw(folder)));
        return console.result(&summary, |_| conclusion(&summary, None, folder));
    }

    let (task, device, remarks) = Task::open(&config, args.resume.as_deref())?;
    let (data, config) = (&task.data, if args.resume.is_some() { config } else { task.settle(&flags)? });
    let interrupt = Interrupt::listen()?;
    let mut run = Run::new(&config, &task, &device, place)?;
    console.announce(&device, &remarks);
    describe(console, &task, &run);
    let (folder, plan, train) = (run.folder.path().to_owned(), run.plan.clone(), run.sets.train.clone());
    let summary = std::thread::scope(|scope| {
        scope.spawn(|| Console::warn_unless(report::samples::write(&folder, &plan, &train)));
        let draw = |history: &_| {
            Console::warn_unless(report::training::write(history, Some(plan.network.classes()), &folder));
        };
        run.finish(data, &device, started, &mut Progress::new(console, interrupt, &plan), draw)
    });
    let summary = summary.map_err(|error| offer_resume(error, "train", &folder))?;
    Console::warn_unless(Record::read(&folder).and_then(|record| record.write_page(&folder)));
    report::training::overfitting(&run.history).iter().for_each(|finding| console.notice(finding));
    console.result(&summary, |_| conclusion(&summary, data.test.as_ref().map(|test| test.len()), &folder))
}

fn describe(console: Console, task: &Task, Run { plan, sets, mode, history, has_new_test_set, .. }: &Run) {
    super::data::describe(console, &task.data, sets, &plan.config);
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
    console.notes(&task.notes);
    if let Some((model, path)) =
        task.init.as_ref().zip(plan.config.init.as_ref()).filter(|_| history.step == 0)
    {
        console.notice(format!("         starting from {}, with its normalisation", path.display()));
        if model.classes == sets.train.classes && sets.train.class_counts().contains(&0) {
            Console::warn(
                "the model keeps all its classes, but will unlearn those that have no samples here; add some of each",
            );
        }
        if model.classes != sets.train.classes {
            Console::warn(format!(
                "the model's classes are not the data's, so its last layer is started afresh; they were {}",
                list(model.classes())
            ));
        }
    } else if plan.total_steps() < FEW_STEPS
        && (*epochs, *batch_size) == (Config::default().epochs, Config::default().batch_size)
    {
        console.notice(format!(
            "         so few samples get only {}; try --batch-size 32 --epochs 50, or --init",
            counted(plan.total_steps(), "step")
        ));
    }
    if history.step > 0 {
        console.notice(format!("resuming at step {} of {}", count(history.step), count(plan.total_steps())));
    }
}

fn conclusion(summary: &Summary, test_samples: Option<usize>, folder: &Path) -> String {
    let test = summary.test_accuracy.map_or(
        "none: the data has no test set (give one with --test-data)".into(),
        |accuracy| {
            let interval = test_samples.map(|samples| wilson_interval(accuracy, samples).map(percent));
            percent(accuracy)
                + &interval.map_or(String::new(), |[low, high]| format!(" (95% interval {low} to {high})"))
        },
    );
    let validation = summary.validation_accuracy.map(|accuracy| {
        format!(
            "validation     {} after epoch {}, whose weights are kept\n{}{}",
            percent(accuracy),
            summary.best_epoch,
            if summary.stopped_early {
                format!("stopped        after epoch {}, when --patience ran out\n", summary.epochs)
            } else {
                String::new()
            },
            summary.temperature.map_or(String::new(), |temperature| format!(
                "confidence     calibrated on the validation set, at temperature {temperature:.2}\n"
            ))
        )
    });
    let validation = validation.or(summary.temperature.map(|temperature| {
        format!("confidence     at temperature {temperature:.2}, as in the model of --init\n")
    }));
    let (steps, training, setup) =
        (counted(summary.steps, "step"), figure(summary.train_seconds, 3), figure(summary.setup_seconds, 2));
    format!(
        "test accuracy  {test}\n{}time           {training} s for {steps}, after {setup} s of setting up\nfiles          {} (report.html, loss.png, model.safetensors)\nnext           {}",
        validation.unwrap_or_default(),
        folder.display(),
        command("eval", folder)
    )
}
