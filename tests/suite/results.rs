//! `runs`, `report`, and the figures of `eval` and of a sweep.

use serde_json::{Value, json};

use crate::runs::{interrupt, start};
use crate::support::{Sandbox, TINY, assert_close, csv, patterns, png};

crate::tests! {
    Nothing: evals_figures_follow_from_its_predictions, mistakes_are_named_as_their_files_name_them,
        every_figure_of_a_page_is_a_file, overfitting_is_pointed_out, a_sweep_plots_each_flag,
        a_sweep_shows_every_setting_with_its_warnings, a_page_explains_its_two_losses, an_axis_shows_zero_as_zero;
    Unix: runs_and_report_take_a_folder;
}

fn rows(sandbox: &Sandbox, file: &str) -> Vec<Vec<String>> {
    let mut reader = csv::Reader::from_path(sandbox.path(file)).unwrap();
    reader.records().map(|row| row.unwrap().iter().map(String::from).collect()).collect()
}

/// The text of all charts in a page.
fn charts(page: &str) -> String {
    let encoded =
        page.split("data:image/svg+xml;base64,").skip(1).map(|rest| rest.split('"').next().unwrap());
    let decoded =
        encoded.flat_map(|chart| base64::Engine::decode(&base64::prelude::BASE64_STANDARD, chart).unwrap());
    String::from_utf8(decoded.collect()).unwrap()
}

/// A model that gets some right, and classes of unequal size.
fn evals_figures_follow_from_its_predictions() {
    let (sandbox, all) = (Sandbox::with_data(), patterns(400, [6, 6], 4));
    let test = all.select((300..400).filter(|&at| all.labels[at] != 0 || at % 4 == 0));
    sandbox.write("test.csv", csv(&test));
    sandbox.succeeds(
        "train --data data --hidden 12 --epochs 1 --lr 0.01 --no-calibrate --backend cpu --out run",
    );
    let found = sandbox.json("eval run --data test.csv --backend cpu --mistakes wrong.csv")[0].clone();
    let predicted = sandbox.json("predict run test.csv");
    let answers: Vec<(u32, u32, f64)> = (0..test.len())
        .map(|at| {
            (
                test.labels[at],
                predicted[at]["label"].as_str().unwrap().parse().unwrap(),
                predicted[at]["confidence"].as_f64().unwrap(),
            )
        })
        .collect();
    let count = |holds: &dyn Fn(u32, u32) -> bool| {
        answers.iter().filter(|answer| holds(answer.0, answer.1)).count() as f64
    };
    let mut recalls = 0.0;
    for class in 0..4 {
        let (hits, samples) =
            (count(&|label, answer| label == class && answer == class), count(&|label, _| label == class));
        let errors = count(&|label, answer| (label == class) != (answer == class));
        assert_eq!(found["counts"][class as usize].as_f64(), Some(samples));
        assert!((found["f1"][class as usize].as_f64().unwrap() - hits / (hits + errors / 2.0)).abs() < 1e-12);
        recalls += hits / samples;
    }
    let mut gaps = [0.0; 15];
    answers
        .iter()
        .for_each(|&(label, answer, sure)| gaps[(sure * 15.0) as usize] += sure - f64::from(label == answer));
    let error = gaps.map(f64::abs).iter().sum::<f64>() / test.len() as f64;
    let figures = ["balanced_accuracy", "calibration_error"].map(|name| found[name].as_f64().unwrap());
    assert_close(&figures, &[recalls / 4.0, error], 1e-5, "the figures");
    assert_ne!(found["balanced_accuracy"], found["accuracy"]);

    let wrong = answers.iter().zip(1..).filter(|(answer, _)| answer.0 != answer.1);
    let wanted: Vec<_> =
        wrong.map(|(answer, number)| [number, answer.0, answer.1].map(|cell| cell.to_string())).collect();
    let written: Vec<_> =
        rows(&sandbox, "wrong.csv").into_iter().map(|row| [1, 3, 4].map(|at| row[at].clone())).collect();
    assert!(!wanted.is_empty() && written == wanted);
    sandbox.succeeds("eval run --backend cpu --mistakes wrong.csv");
    sandbox.fails("eval run --backend cpu --mistakes test.csv", 2, &["test.csv exists"]);
}

/// On a validation set, whose samples lie scattered through the folder.
fn mistakes_are_named_as_their_files_name_them() {
    let (sandbox, all) = (Sandbox::new(), patterns(60, [6, 6], 3));
    for at in 0..60 {
        sandbox.write(&format!("pictures/={}/{at}.png", all.labels[at]), png(all.image(at), [6, 6]));
    }
    sandbox.succeeds(
        "train --data pictures --prepare raw --hidden 8 --lr 1e-9 --validation 20 --backend cpu --out run",
    );
    let accuracy =
        sandbox.json("eval run --backend cpu --mistakes wrong.csv")[0]["accuracy"].as_f64().unwrap();
    let wrong = rows(&sandbox, "wrong.csv");
    assert!(!wrong.is_empty() && wrong.len() == (20.0 - 20.0 * accuracy).round() as usize);
    for row in wrong {
        let [file, label, predicted] = [2, 3, 4].map(|at| row[at].strip_prefix('\'').unwrap());
        assert!(file.starts_with(label));
        assert_eq!(sandbox.json(&format!("predict run pictures/{file}"))[0]["label"], predicted);
    }
}

fn every_figure_of_a_page_is_a_file() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds("train --data data --hidden none --epochs 2 --lr 1e-4 --backend cpu --out run");
    let page = sandbox.text("run/report.html");
    for file in ["loss.png", "confusion.png", "reliability.png", "mistakes.png", "weights.png"] {
        assert!(
            page.contains(file) && image::load_from_memory(&sandbox.read(&format!("run/{file}"))).is_ok(),
            "{file}"
        );
    }
    assert_eq!(rows(&sandbox, "run/classes.csv").len(), 4);
    for phrase in
        ["The class templates", "balanced accuracy", "calibration error", "F1", "samples of data/train"]
    {
        assert!(page.contains(phrase), "{phrase}");
    }
    for phrase in ["chance, 25%", "which is kept", "Reliability"] {
        assert!(charts(&page).contains(phrase), "{phrase}");
    }
}

/// Labels that have nothing to do with their images can only be learnt by heart.
fn overfitting_is_pointed_out() {
    let (sandbox, mut noise) = (Sandbox::with_data(), patterns(200, [6, 6], 4));
    noise.labels = (0..200).map(|at| at / 2 % 4).collect::<Vec<_>>().into();
    sandbox.write_idx("noise/train", &noise);
    let ran = sandbox.succeeds(
        "train --data noise --validation 30 --hidden 128 --epochs 60 --batch-size 32 --augment none --backend cpu --out run",
    );
    assert!(ran.stderr.contains("It over-fits") && sandbox.text("run/report.html").contains("It over-fits"));
    assert!(!sandbox.succeeds(&format!("train {TINY} --backend cpu")).stderr.contains("over-fits"));
}

fn a_sweep_plots_each_flag() {
    let sandbox = Sandbox::with_data();
    let flags = "--data data --epochs 2 --batch-size 32 --backend cpu";
    let found = sandbox
        .json(&format!("sweep {flags} --vary lr=1e-4,1e-3,1e-2 --vary hidden=8,8x6 --seeds 2 --out sweep"));
    for row in found.as_array().unwrap() {
        assert_eq!(row["parameters"], if row["settings"]["hidden"] == "8" { 332 } else { 378 });
    }
    let drawn = charts(&sandbox.text("sweep/report.html"));
    for phrase in
        ["Accuracy against lr", "lr (log scale)", "hidden=8x6", "Accuracy against hidden", "lr=1e-3"]
    {
        assert!(drawn.contains(phrase), "{phrase}");
    }
    assert!(!drawn.contains("hidden (log scale)") && sandbox.path("sweep/effects.png").exists());

    let alone = sandbox.json(&format!("train {flags} --lr 1e-4 --hidden 8 --out alone"));
    let kept = &rows(&sandbox, "alone/metrics.csv")[alone["best_epoch"].as_u64().unwrap() as usize - 1];
    assert_eq!(rows(&sandbox, "sweep/trials.csv")[0].last(), Some(&kept[4]));
}

fn runs_and_report_take_a_folder() {
    let sandbox = Sandbox::with_data();
    assert_eq!(sandbox.json("runs"), json!([]));
    sandbox.fails("runs nowhere", 1, &["nowhere"]);
    sandbox.fails("report data", 1, &["contains no runs"]);
    let run = sandbox.json(&format!("train {TINY} --backend cpu --out all/1-run"));
    let sweep = sandbox.json(&format!("sweep {TINY} --backend cpu --vary dropout=0,0.1 --out all/2-sweep"));
    let endless = "train --data data --hidden 5 --epochs 100000 --checkpoint-every 0 --backend cpu --quiet --out all/3-stopped";
    interrupt(start(&sandbox, endless, "all/3-stopped/state.safetensors"), "INT", "--resume");
    sandbox.write("all/4-damaged/config.toml", "what");
    sandbox.write("all/notes/todo.txt", "");

    let listed = sandbox.json("runs all");
    let column =
        |name: &str| listed.as_array().unwrap().iter().map(|row| row[name].clone()).collect::<Value>();
    assert_eq!(column("state"), json!(["finished", "finished", "stopped", "damaged"]));
    assert_eq!(column("planned"), json!([3, 6, 100_000, null]));
    assert_eq!(column("test_accuracy"), json!([run["test_accuracy"], sweep[0]["test_accuracy"], null, null]));
    assert_eq!(listed[1]["validation_accuracy"], sweep[0]["validation_accuracy"]);
    assert!(sandbox.succeeds("runs all").stdout.contains("6/6 trials"));

    let overlaid =
        sandbox.fails("report all --out both", 0, &["2-sweep is a sweep", "4-damaged", "notes is not a run"]);
    assert!(overlaid.stdout.contains("1-run") && overlaid.stdout.contains("3-stopped (unfinished)"));
    sandbox.succeeds("report all/3-stopped");
    assert!(charts(&sandbox.text("all/3-stopped/report.html")).contains("training"));
}

fn a_sweep_shows_every_setting_with_its_warnings() {
    let sandbox = Sandbox::new();
    let limits = "100,3000,3100,3200,3300,3400,3500,3600";
    let flags = "--hidden none --augment none --validation 200 --seeds 1 --backend cpu";
    let ran = sandbox.succeeds(&format!("sweep {flags} --vary limit={limits} --out sweep"));
    let (page, warning) =
        (sandbox.text("sweep/report.html"), "Warning for limit=100: so few samples get only 10 steps");
    assert!(ran.stdout.contains(warning) && page.contains(warning), "{}", ran.stdout);
    let drawn = charts(&page);
    let (effects, curves) = drawn.split_once("Mean validation loss").unwrap();
    assert!(limits.split(',').all(|limit| curves.contains(&format!("limit={limit}\n"))));
    assert!(effects.contains("\ntraining\n"));
}

fn a_page_explains_its_two_losses() {
    let sandbox = Sandbox::new();
    let train = "train --preset quick --hidden 16 --limit 3000 --backend cpu";
    let summary = sandbox.json(&format!("{train} --out calibrated"));
    let temperature = format!("a temperature of {:.2}", summary["temperature"].as_f64().unwrap());
    let page = sandbox.text("calibrated/report.html");
    assert!(page.contains(&temperature) && page.contains("Label smoothing keeps"));
    sandbox.succeeds(&format!("{train} --no-calibrate --out plain"));
    assert!(!sandbox.text("plain/report.html").contains("before calibration"));
}

fn an_axis_shows_zero_as_zero() {
    let sandbox = Sandbox::new();
    sandbox.succeeds(
        "train --preset quick --hidden 16 --limit 20000 --epochs 3 --lr 0.0005 --backend cpu --out run",
    );
    let plot = sandbox.text("run/loss.svg");
    assert!(plot.contains("0.0005") && !plot.contains("e-20"), "{plot}");
}
