//! No file is overwritten, changed or taken for another without a word.

use mnist_gpu::internal::Dataset;

use crate::support::{Ran, Sandbox, TINY, csv, patterns};

crate::tests! {
    Nothing: another_programs_submission_is_not_overwritten, damaged_or_swapped_weights_are_found, only_formulas_are_guarded;
    Unix: a_locked_metrics_file_does_not_end_the_run;
}

fn another_programs_submission_is_not_overwritten() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --out run"));
    let predict = || {
        Ran::of(
            sandbox
                .command("predict run --test-data data --csv")
                .env("MNIST_GPU_CACHE", sandbox.path("cache")),
        )
    };
    predict().expect(0, &[]);
    predict().expect(0, &[]);
    sandbox.write("submission.csv", "ImageId,Label\n1,7\n");
    predict().expect(2, &["submission.csv exists"]);
    assert_eq!(sandbox.text("submission.csv"), "ImageId,Label\n1,7\n");
}

fn damaged_or_swapped_weights_are_found() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --out run"));
    sandbox.succeeds(&format!("train {TINY} --backend cpu --seed 1 --out other"));
    sandbox.succeeds(&format!("sweep {TINY} --backend cpu --vary dropout=0,0.1 --seeds 1 --out sweep"));
    std::fs::remove_file(sandbox.path("other/summary.json")).unwrap();
    for (file, line) in
        [("run/model.safetensors", "eval run"), ("other/state.safetensors", "train --resume other")]
    {
        let mut bytes = sandbox.read(file);
        let end = bytes.len();
        bytes[end - 200..end - 100].fill(0);
        sandbox.write(file, bytes);
        sandbox.fails(line, 1, &[file, "checksum"]);
    }
    for folder in ["run", "sweep"] {
        sandbox.write(&format!("{folder}/model.safetensors"), sandbox.read("other/model.safetensors"));
    }
    for line in ["eval run", "train --resume run", "report run", "sweep --resume sweep"] {
        sandbox.fails(line, 1, &["not the model that this run ended with"]);
    }
    sandbox.succeeds("eval run/model.safetensors --data data --backend cpu");
}

fn only_formulas_are_guarded() {
    let (sandbox, classes) = (Sandbox::new(), ["+", "-", "=", "=A1"].map(String::from).into());
    sandbox.write("signs.csv", csv(&Dataset { classes, ..patterns(200, [6, 6], 4) }));
    sandbox
        .succeeds(&format!("train {} --backend cpu --out run", TINY.replace("data data", "data signs.csv")));
    sandbox.fails("predict run signs.csv --csv --quiet", 0, &["leading apostrophe: =A1\n"]);
    assert!(sandbox.text("submission.csv").starts_with("ImageId,Label\n1,+\n2,-\n3,=\n4,'=A1\n"));
}

/// A folder in its place makes the rename fail, as a spreadsheet that has it open does on Windows.
fn a_locked_metrics_file_does_not_end_the_run() {
    let sandbox = Sandbox::with_data();
    let line = "train --data data --hidden 12 --batch-size 16 --epochs 150 --checkpoint-every 0 --backend cpu --out run";
    crate::runs::interrupt(crate::runs::start(&sandbox, line, "run/state.safetensors"), "INT", "--resume");
    std::fs::remove_file(sandbox.path("run/metrics.csv")).unwrap();
    sandbox.write("run/metrics.csv/held", "");
    sandbox.fails("train --resume run", 0, &["warning: cannot write run/metrics.csv"]);
    assert_eq!(sandbox.json("runs run")[0]["state"], "finished");
}
