//! Runs that are interrupted, killed, starved of disk, and resumed.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use mnist_gpu::internal::load_state;
use mnist_gpu_kernels::reference::random;

use crate::support::{Ran, Sandbox};

crate::tests! {
    Unix: an_interrupted_run_ends_as_an_unbroken_one, thirty_killed_runs_resume, a_full_disk_leaves_the_last_checkpoint_whole,
        contradictions_and_a_second_writer_are_refused, an_interrupted_sweep_goes_on, a_killed_sweep_keeps_its_finished_trials, a_run_under_nohup_outlives_its_terminal;
    Gpu: an_interrupted_gpu_run_ends_as_an_unbroken_one, a_run_moves_between_backends_and_engines;
}

/// A checkpoint at every chance keeps it running long enough to be caught.
const RUN: &str =
    "--data data --hidden 12 --batch-size 16 --dropout 0.1 --deterministic --checkpoint-every 0";

/// Starts the program and waits until `file` is there, or has been written anew.
pub fn start(sandbox: &Sandbox, line: &str, file: &str) -> Child {
    start_command(sandbox, &mut sandbox.command(line), file)
}

fn start_command(sandbox: &Sandbox, command: &mut Command, file: &str) -> Child {
    // Under `nohup`, the program would inherit an ignored SIGHUP from the tests.
    #[cfg(unix)]
    // SAFETY: `signal` may be called between a fork and an exec.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, || {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            Ok(())
        });
    }
    let (before, began) = (std::fs::read(sandbox.path(file)).ok(), Instant::now());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while std::fs::read(sandbox.path(file)).ok() == before {
        assert!(
            child.try_wait().unwrap().is_none() && began.elapsed().as_secs() < 300,
            "{command:?} never wrote {file}"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
    child
}

pub fn signal(child: &Child, name: &str) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success()
    );
}

#[track_caller]
pub fn interrupt(child: Child, name: &str, command: &str) {
    signal(&child, name);
    Ran::from(child.wait_with_output().unwrap()).expect(130, &["interrupted", command]);
}

fn stored_step(sandbox: &Sandbox, run: &str) -> usize {
    load_state(&sandbox.path(&format!("{run}/state.safetensors")), mnist_gpu::Optimizer::Sgd).unwrap().0.step
}

#[track_caller]
fn assert_same_results(sandbox: &Sandbox, run: &str) {
    for file in ["model.safetensors", "metrics.csv"] {
        assert!(
            sandbox.read(&format!("{run}/{file}")) == sandbox.read(&format!("whole/{file}")),
            "{file} of {run}"
        );
    }
}

fn ends_as_an_unbroken_one(flags: &str) {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {RUN} {flags} --out whole"));
    interrupt(
        start(&sandbox, &format!("train {RUN} {flags} --out run"), "run/state.safetensors"),
        "INT",
        "mnist-gpu train --resume run",
    );
    interrupt(start(&sandbox, "train --resume run", "run/state.safetensors"), "TERM", "--resume run");
    interrupt(start(&sandbox, "train --resume run", "run/state.safetensors"), "HUP", "--resume run");
    sandbox.succeeds("train --resume run");
    assert_same_results(&sandbox, "run");
    assert!(sandbox.succeeds("train --resume run").stderr.contains("already finished"));
}

fn an_interrupted_run_ends_as_an_unbroken_one() {
    ends_as_an_unbroken_one("--backend cpu --epochs 150");
    ends_as_an_unbroken_one("--backend cpu --epochs 150 --optimizer sgd --accumulate 2");
}

fn a_run_under_nohup_outlives_its_terminal() {
    let sandbox = Sandbox::with_data();
    let mut command =
        sandbox.command_after("trap '' HUP", &format!("train {RUN} --backend cpu --epochs 150 --out run"));
    let child = start_command(&sandbox, &mut command, "run/state.safetensors");
    signal(&child, "HUP");
    Ran::from(child.wait_with_output().unwrap()).expect(0, &["epoch 150/150"]);
}

fn an_interrupted_gpu_run_ends_as_an_unbroken_one() {
    ends_as_an_unbroken_one(if crate::support::gpu().unwrap().software {
        "--backend GPU --epochs 12"
    } else {
        "--backend GPU --epochs 600"
    });
}

fn a_run_moves_between_backends_and_engines() {
    let sandbox = Sandbox::with_data();
    let whole =
        sandbox.json(&format!("train {RUN} --backend cpu --epochs 300 --activation tanh --out whole"));
    interrupt(
        start(
            &sandbox,
            &format!("train {RUN} --backend cpu --epochs 300 --activation tanh --out run"),
            "run/state.safetensors",
        ),
        "INT",
        "--resume",
    );
    for engine in ["fused", "autodiff"] {
        let step = stored_step(&sandbox, "run");
        interrupt(
            start(
                &sandbox,
                &format!("train --resume run --backend GPU --engine {engine} --precision f32"),
                "run/state.safetensors",
            ),
            "INT",
            "--resume",
        );
        assert!(stored_step(&sandbox, "run") > step);
    }
    let moved = sandbox.json("train --resume run");
    assert!(
        (moved["test_loss"].as_f64().unwrap() / whole["test_loss"].as_f64().unwrap() - 1.0).abs() < 1e-3,
        "{moved} {whole}"
    );
}

fn thirty_killed_runs_resume() {
    let sandbox = Sandbox::with_data();
    let line = |run: &str| format!("train {RUN} --backend cpu --epochs 25 --out {run}");
    let began = Instant::now();
    sandbox.succeeds(&line("whole"));
    let (length, mut midway) = (began.elapsed(), 0);
    for trial in 0..30 {
        let run = format!("run{trial}");
        let mut child = start(&sandbox, &line(&run), &format!("{run}/config.toml"));
        std::thread::sleep(length.mul_f64(random::uniform(1, trial).powi(2)));
        child.kill().unwrap();
        child.wait().unwrap();
        let unfinished = sandbox.path(&format!("{run}/state.safetensors")).exists()
            && !sandbox.path(&format!("{run}/summary.json")).exists();
        let phrase = if unfinished {
            format!("resuming at step {} ", stored_step(&sandbox, &run))
        } else {
            String::new()
        };
        Ran::of(&mut sandbox.command(&format!("train --resume {run}"))).expect(0, &[&phrase]);
        assert_same_results(&sandbox, &run);
        midway += usize::from(unfinished);
    }
    assert!(midway > 0);
}

/// A limit on the size of files fails a write half way, as a full disk does.
fn a_full_disk_leaves_the_last_checkpoint_whole() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {RUN} --backend cpu --epochs 150 --out whole"));
    interrupt(
        start(
            &sandbox,
            &format!("train {RUN} --backend cpu --epochs 150 --out run"),
            "run/state.safetensors",
        ),
        "INT",
        "--resume",
    );
    let before = sandbox.read("run/state.safetensors");
    Ran::of(&mut sandbox.command_after("trap '' XFSZ; ulimit -f 2", "train --resume run"))
        .expect(1, &["cannot write", "free space"]);
    assert!(sandbox.read("run/state.safetensors") == before);
    sandbox.succeeds("train --resume run");
    assert_same_results(&sandbox, "run");
}

fn contradictions_and_a_second_writer_are_refused() {
    let sandbox = Sandbox::with_data();
    let child = start(
        &sandbox,
        &format!("train {RUN} --backend cpu --epochs 100000 --out run"),
        "run/state.safetensors",
    );
    let second = Ran::of(&mut sandbox.command("train --resume run"));
    interrupt(child, "INT", "--resume");
    second.expect(1, &["another process"]);
    for flag in ["--lr 0.5", "--hidden 13", "--seed 1", "--epochs 5", "--limit 100"] {
        sandbox.fails(&format!("train --resume run {flag}"), 2, &[&format!("{flag} contradicts")]);
    }
    sandbox.write_idx("other/train", &crate::support::patterns(301, [6, 6], 4));
    sandbox.fails("train --resume run --data other", 2, &["--data is not the data"]);
    sandbox.fails("train --resume data", 1, &["not a run"]);
    sandbox
        .write("run/config.toml", sandbox.text("run/config.toml").replace("dropout = 0.1", "dropout = 0.2"));
    sandbox.fails("train --resume run", 2, &["--dropout 0.2 contradicts"]);
}

fn an_interrupted_sweep_goes_on() {
    let sandbox = Sandbox::with_data();
    let line = |out: &str| {
        format!("sweep {RUN} --backend cpu --epochs 20 --vary lr=1e-5,1e-4,1e-3 --seeds 3 --out {out}")
    };
    sandbox.succeeds(&line("whole"));
    interrupt(
        start(&sandbox, &line("run"), "run/trial-0.safetensors"),
        "INT",
        "mnist-gpu sweep --resume run",
    );
    sandbox.fails("sweep --resume run --epochs 3", 2, &["--epochs 3 contradicts"]);
    let progress = sandbox.succeeds("sweep --resume run").stderr;
    assert!(!progress.contains("trial 1 of 9") && progress.contains("trial 9 of 9"), "{progress}");
    assert!(sandbox.read("run/model.safetensors") == sandbox.read("whole/model.safetensors"));
    sandbox.fails(&line("run").replace("1e-3", "1e-2"), 1, &["another sweep"]);
}

fn a_killed_sweep_keeps_its_finished_trials() {
    let sandbox = Sandbox::with_data();
    let line = |out: &str| {
        format!("sweep {RUN} --backend cpu --epochs 200 --vary lr=1e-5,1e-3 --seeds 3 --out {out}")
    };
    sandbox.succeeds(&line("whole"));
    let mut child = start(&sandbox, &line("run"), "run/trials.jsonl");
    while !sandbox.text("run/trials.jsonl").contains('\n') {
        std::thread::sleep(Duration::from_millis(1));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    sandbox.write("run/trials.jsonl", sandbox.text("run/trials.jsonl") + "[5,{\"sett");
    let progress = sandbox.succeeds("sweep --resume run").stderr;
    assert!(!progress.contains("trial 1 of 6") && progress.contains("trial 6 of 6"), "{progress}");
    assert!(sandbox.read("run/model.safetensors") == sandbox.read("whole/model.safetensors"));
}
