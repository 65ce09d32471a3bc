//! What is stored, and the memory that is taken, stay in step with classes, trials and rows.

use crate::support::{Ran, Sandbox, TINY, csv, idx, patterns};

crate::tests! {
    Nothing: many_classes_make_small_files;
    Linux: half_a_million_rows_are_predicted_in_little_memory, a_sweep_writes_in_step_with_its_trials;
}

fn many_classes_make_small_files() {
    let sandbox = Sandbox::new();
    sandbox.write("data.csv", csv(&patterns(3000, [3, 3], 1500)));
    let summary = sandbox.json("train --data data.csv --backend cpu --hidden 8 --epochs 1 --out run");
    assert!(sandbox.read("run/details.json").len() < 40_000);
    sandbox.succeeds("report run");
    let scored = &sandbox.json("eval run --backend cpu")[0];
    let rows = scored["confusion"].as_array().unwrap();
    let samples: u64 =
        rows.iter().flat_map(|row| row.as_array().unwrap()).map(|cell| cell.as_u64().unwrap()).sum();
    assert!(rows.len() == 1500 && samples == 300 && scored["accuracy"] == summary["validation_accuracy"]);
}

fn half_a_million_rows_are_predicted_in_little_memory() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --out run"));
    sandbox.write("rows", idx(8, &[500_000, 6, 6], &patterns(4, [6, 6], 4).pixels.repeat(125_000)));
    let mut limited = sandbox.command_after("ulimit -d 600000", "predict run rows --backend cpu");
    let table = Ran::of(limited.env("RAYON_NUM_THREADS", "2")).expect(0, &[]).stdout;
    assert!(table.lines().last().unwrap().split_whitespace().take(3).eq(["rows", "500000", "3"]));
}

/// The shell's count of bytes written includes those of a child that it has waited for.
fn a_sweep_writes_in_step_with_its_trials() {
    let sandbox = Sandbox::with_data();
    let written = |seeds: usize| -> u64 {
        let line = format!(
            "sweep --data data --backend cpu --hidden none --epochs 1 --vary lr=0.1 --seeds {seeds} -q"
        );
        let script = format!("\"$0\" {line} >/dev/null && sed -n 's/^wchar: //p' /proc/$$/io; exit");
        Ran::of(&mut sandbox.command_after(&script, "")).expect(0, &[]).stdout.trim().parse().unwrap()
    };
    let (few, many) = (written(50), written(500));
    assert!(many - few < 450 * 2000, "{few} and {many} bytes");
}
