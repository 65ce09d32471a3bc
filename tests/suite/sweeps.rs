//! A sweep's verdict is sound, or there is none.

use serde_json::{Value, json};

use crate::support::{MNIST, Sandbox, TINY, assert_close, patterns};

crate::tests! {
    Nothing: all_settings_share_one_validation_set, a_noisy_setting_is_not_level, identical_trials_are_refused,
        a_sweep_with_no_winner_fails, numbers_with_commas_are_explained, seeds_alone_give_a_mean_and_a_deviation,
        seeds_are_never_scored_on_two_test_sets, eval_takes_the_sweeps_validation_set;
}

fn journal(sandbox: &Sandbox) -> Value {
    serde_json::from_slice(&sandbox.read("sweep/sweep.json")).unwrap()
}

/// At this rate nothing is learnt, so equal losses mean equal samples.
fn all_settings_share_one_validation_set() {
    let sandbox = Sandbox::new();
    let flags = "--hidden 8 --epochs 1 --lr 1e-12 --backend cpu --seeds 1";
    sandbox.succeeds(&format!("sweep {flags} --vary limit=50000,59000 --out sweep"));
    let [small, large] = [0, 1].map(|trial| journal(&sandbox)["trials"][trial]["score"]["best"].clone());
    let loss = |tally: &Value| tally["loss_sum"].as_f64().unwrap();
    assert!(
        small["samples"] == 1000 && large["samples"] == 1000 && (loss(&small) - loss(&large)).abs() < 0.1,
        "{small} {large}"
    );
    sandbox.fails(&format!("sweep {flags} --vary limit=200,59998"), 2, &["fewer than 30"]);
    sandbox.fails(&format!("sweep {flags} --vary validation=100,200"), 2, &["different samples"]);
}

fn eval_takes_the_sweeps_validation_set() {
    let sandbox = Sandbox::new();
    sandbox.write_idx("data/train", &MNIST.train.select(0..3000));
    let flags = "--data data --hidden 16 --epochs 3 --batch-size 32 --validation 700 --seeds 1 --backend cpu";
    // At this learning rate the settings tie, so the smaller limit wins in one of the two orders.
    for (limits, out) in [("500,600", "rising"), ("600,500", "falling")] {
        let rows = sandbox.json(&format!("sweep {flags} --lr 1e-12 --vary limit={limits} --out {out}"));
        let winner = rows.as_array().unwrap().iter().find(|row| row["rank"] == 1).unwrap();
        let scored = &sandbox.json(&format!("eval {out} --backend cpu"))[0];
        assert_eq!(scored["accuracy"], winner["validation_accuracy"], "{out}");
    }
}

fn seeds_are_never_scored_on_two_test_sets() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("sweep {TINY} --backend cpu --seeds 2 --out sweep"));
    sandbox.write_idx("data/t10k", &patterns(60, [6, 6], 4));
    sandbox.fails("sweep --resume sweep --seeds 3", 1, &["earlier seeds were scored"]);
}

fn a_noisy_setting_is_not_level() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("sweep {TINY} --backend cpu --vary dropout=0,0.1 --seeds 2 --out sweep"));
    let mut journal = journal(&sandbox);
    for (trial, correct) in [925, 921, 900, 590].into_iter().enumerate() {
        journal["trials"][trial]["score"]["best"] =
            json!({ "loss_sum": 1.0, "correct": correct, "samples": 1000 });
    }
    sandbox.write("sweep/sweep.json", journal.to_string());
    let (row, text) =
        (&sandbox.json("sweep --resume sweep")[1], sandbox.succeeds("sweep --resume sweep").stdout);
    assert!(row["tied_with_winner"] == false && row["too_noisy"] == true, "{row}");
    assert!(text.contains("too noisy to tell") && !text.contains("level"), "{text}");
}

fn identical_trials_are_refused() {
    let sandbox = Sandbox::with_data();
    for (axis, phrase) in [
        ("dropout=0.1,0.1", "a value twice"),
        ("dropout=0.1,1e-1", "the same trials"),
        ("momentum=0,0.5", "it is for --optimizer sgd"),
        ("kernel=3,5", "there is no --conv"),
    ] {
        sandbox.fails(&format!("sweep {TINY} --vary {axis} --out sweep"), 2, &[phrase]);
    }
    assert!(!sandbox.path("sweep").exists());
    let line =
        format!("sweep {TINY} --backend cpu --seeds 1 --vary optimizer=adamw,sgd --vary momentum=0,0.5 -q");
    sandbox.fails(&line, 0, &["repeat earlier ones", "optimizer=adamw momentum=0.5"]);
}

fn a_sweep_with_no_winner_fails() {
    let line = format!("sweep {TINY} --backend cpu --optimizer sgd --vary lr=1e20,1e25 --seeds 1");
    Sandbox::with_data().fails(&line, 1, &["every trial diverged"]);
}

fn numbers_with_commas_are_explained() {
    let sandbox = Sandbox::new();
    sandbox.fails("train --lr 0,01", 2, &["--lr", "decimal point"]);
    sandbox.fails("train --limit 1,000", 2, &["--limit", "without separators"]);
    sandbox.fails("sweep --vary weight-decay=0,01", 2, &["`01`", "Commas separate"]);
}

fn seeds_alone_give_a_mean_and_a_deviation() {
    let sandbox = Sandbox::new();
    for validation in [500, 0] {
        let flags =
            format!("--preset quick --hidden 16 --limit 1000 --validation {validation} --backend cpu");
        let alone =
            |seed| sandbox.json(&format!("train {flags} --seed {seed}"))["test_accuracy"].as_f64().unwrap();
        let accuracies = [0, 1, 2].map(alone);
        let mean = accuracies.iter().sum::<f64>() / 3.0;
        let deviation =
            (accuracies.iter().map(|accuracy| (accuracy - mean).powi(2)).sum::<f64>() / 2.0).sqrt();

        sandbox.succeeds(&format!("sweep {flags} --seeds 2 --out sweep-{validation}"));
        let row = &sandbox.json(&format!("sweep --resume sweep-{validation} --seeds 3"))[0];
        let found = ["test_accuracy", "test_accuracy_spread"].map(|key| row[key].as_f64().unwrap());
        assert_close(&found, &[mean, deviation], 1e-9, "the mean and the deviation");
        assert!(row["diverged"] == 0 && row["validation_accuracy"].is_null() == (validation == 0), "{row}");
        let text = sandbox.succeeds(&format!("sweep --resume sweep-{validation}")).stdout;
        assert!(
            text.contains(&format!("Over 3 seeds, the mean test accuracy is {:.2}%", 100.0 * mean)),
            "{text}"
        );
    }
}
