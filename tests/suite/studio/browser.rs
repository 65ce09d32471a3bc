//! Each screen in headless Chromium. The steps are in `tests/browse_studio.py`.

use std::process::Command;

use mnist_gpu::internal::Dataset;

use super::Served;
use crate::runs::start;
use crate::support::{Ran, Sandbox, browser, csv, patterns, python};

crate::tests! {
    BrowserAndPython: drawing_and_teaching, training, comparing_runs, browsing_samples, inspecting_hostile_names;
}

fn browse(sandbox: &Sandbox, studio: &Served, scene: &str) {
    let mut command = Command::new(python().unwrap());
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browse_studio.py")).current_dir(sandbox.path(""));
    Ran::of(command.args([browser().unwrap(), &format!("http://{}/?{}", studio.host, studio.token), scene]))
        .expect(0, &[]);
}

/// From an empty folder, on the built-in MNIST.
fn drawing_and_teaching() {
    let sandbox = Sandbox::new();
    browse(&sandbox, &Served::new(&sandbox, ""), "drawing_and_teaching");
}

fn training() {
    let sandbox = Sandbox::with_data();
    browse(&sandbox, &Served::ready(&sandbox), "training");
}

fn comparing_runs() {
    let sandbox = Sandbox::with_data();
    browse(&sandbox, &Served::ready(&sandbox), "comparing_runs");
}

fn browsing_samples() {
    let sandbox = Sandbox::new();
    for name in ["z-older", "a-newer"] {
        sandbox.succeeds(&format!(
            "train --preset quick --hidden 8 --limit 5000 --backend cpu --out reports/runs/{name}"
        ));
    }
    let studio = Served::new(&sandbox, "--backend cpu");
    browse(&sandbox, &studio, "browsing_samples");
}

fn inspecting_hostile_names() {
    let (sandbox, classes) = (Sandbox::new(), ["<script>", "<img src=x>", "a&b"].map(String::from).into());
    sandbox.write("data.csv", csv(&Dataset { classes, ..patterns(90, [6, 6], 3) }));
    let line = "train --data data.csv --test-data data.csv --backend cpu --hidden 8 --augment none --quiet";
    sandbox.succeeds(&format!("{line} --lr 1e-9 --out reports/runs/<script>"));
    let mut live = start(
        &sandbox,
        &format!("{line} --epochs 100000 --batch-size 2 --checkpoint-every 9999 --out reports/runs/live"),
        "reports/runs/live/progress.json",
    );
    let studio = Served::new(&sandbox, "--data data.csv --test-data data.csv");
    let outcome =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| browse(&sandbox, &studio, "inspecting")));
    live.kill().and_then(|()| live.wait()).unwrap();
    outcome.unwrap();
}
