//! A sweep's verdict is sound, or there is none.

use serde_json::{Value, json};

use crate::support::{Sandbox, TINY};

crate::tests! {
    Nothing: all_settings_share_one_validation_set, a_noisy_setting_is_not_level, identical_trials_are_refused,
        a_sweep_with_no_winner_fails, numbers_with_commas_are_explained;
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
