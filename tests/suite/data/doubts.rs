//! Data that draws a warning, data that has changed under a run, and names that are not to be obeyed.

use mnist_gpu::internal::Dataset;

use crate::support::{Ran, Sandbox, TINY, csv, patterns};

crate::tests! {
    Nothing: doubtful_sets_draw_warnings_even_when_quiet, the_classes_and_their_samples_are_listed, eval_checks_the_fingerprint,
        a_finished_run_keeps_its_data, resuming_checks_classes_and_stores_new_paths, a_model_without_a_state_is_not_overwritten,
        unused_flags_draw_warnings;
    Unix: escape_sequences_stay_text;
}

const SHORT: &str = "--backend cpu --hidden 12 --epochs 1";

fn doubtful_sets_draw_warnings_even_when_quiet() {
    let (sandbox, all) = (Sandbox::new(), patterns(2000, [6, 6], 4));
    let with_pixels = |set: Dataset, change: fn(&u8) -> u8| Dataset {
        pixels: set.pixels.iter().map(change).collect::<Vec<_>>().into(),
        ..set
    };
    let all = with_pixels(all, |grey| grey / 3);
    let of_class =
        |class: u32| (0..1800).filter(|&sample| all.labels[sample] == class).collect::<Vec<_>>().into_iter();
    let (train, test) = (all.select(0..1800), all.select(1800..2000));
    let cases = [
        (train.clone(), test.clone(), "", ""),
        (train.clone(), all.select(1700..2000), "", "100 of its 300 samples are in both"),
        (train.clone(), with_pixels(test.clone(), |grey| 255 - grey), "", "looks inverted"),
        (
            all.select((0..4).flat_map(of_class)),
            test.clone(),
            "--limit 500",
            "no samples of class 2, 3; --limit",
        ),
        (
            all.select((0..3).flat_map(of_class).chain(of_class(3).take(4))),
            test.clone(),
            "--validation 0",
            "never be learnt: 3 (4)",
        ),
        (all.select((0..3).flat_map(of_class)), test, "", "training set has no samples of class 3"),
    ];
    for (train, test, flags, phrase) in cases {
        sandbox.write_idx("data/train", &train);
        sandbox.write_idx("data/t10k", &test);
        let warnings = sandbox.succeeds(&format!("train --data data {SHORT} -q {flags}")).stderr;
        assert!(
            warnings.contains(phrase) && warnings.lines().count() == usize::from(!phrase.is_empty()),
            "{phrase}: {warnings}"
        );
    }
}

fn the_classes_and_their_samples_are_listed() {
    let (sandbox, set) = (Sandbox::with_data(), patterns(300, [6, 6], 4));
    let samples = set.labels.iter().filter(|&&label| label == 2).count();
    let phrases = [&format!(" 2 ({samples}),"), "the test set is data/t10k-images", "(--prepare raw)"];
    Ran::of(&mut sandbox.command(&format!("train --data data {SHORT} --validation 0"))).expect(0, &phrases);
}

fn eval_checks_the_fingerprint() {
    let (sandbox, set) = (Sandbox::new(), patterns(300, [6, 6], 4));
    sandbox.write("data.csv", csv(&set));
    sandbox.succeeds(&format!("train --data data.csv {SHORT} --out run"));
    assert!(sandbox.succeeds("eval run --data data.csv -q").stderr.contains("was trained on these samples"));
    sandbox.write(
        "data.csv",
        csv(&Dataset { classes: ["a", "b", "c", "d"].map(String::from).into(), ..set.clone() }),
    );
    sandbox.fails("eval run", 1, &["data.csv has changed", "the classes"]);
    sandbox.write("data.csv", csv(&set.select((0..300).rev())));
    sandbox.fails("eval run", 1, &["data.csv has changed", "--data"]);
    sandbox.write("data.csv", csv(&set));
    assert_eq!(sandbox.json("eval run")[0]["samples"], 30);
}

fn a_finished_run_keeps_its_data() {
    let sandbox = Sandbox::with_data();
    let summary = sandbox.json(&format!("train {TINY} --backend cpu --out run"));
    sandbox.write_idx("other/train", &patterns(301, [6, 6], 4));
    sandbox.fails("train --resume run --data other", 2, &["--data is not the data", "eval --data"]);
    sandbox.fails("train --resume run --test-data other", 2, &["the test set is not the one"]);
    std::fs::rename(sandbox.path("data"), sandbox.path("moved")).unwrap();
    sandbox.succeeds("train --resume run --data moved");
    assert_eq!(sandbox.json("eval run --backend cpu")[0]["accuracy"], summary["test_accuracy"]);
}

fn resuming_checks_classes_and_stores_new_paths() {
    let (sandbox, all) = (Sandbox::new(), patterns(400, [6, 6], 4));
    sandbox.write("first.csv", csv(&all.select(0..300)));
    sandbox.write("test.csv", csv(&all.select(300..350)));
    sandbox.succeeds(&format!("train --data first.csv {SHORT} --out run"));
    std::fs::remove_file(sandbox.path("run/summary.json")).unwrap();
    sandbox.write(
        "renamed.csv",
        csv(&Dataset { classes: ["a", "b", "c", "d"].map(String::from).into(), ..all.select(0..300) }),
    );
    sandbox.fails("train --resume run --data renamed.csv", 2, &["the classes are not those"]);

    std::fs::rename(sandbox.path("first.csv"), sandbox.path("moved.csv")).unwrap();
    let resumed = sandbox.succeeds("train --resume run --data moved.csv --test-data test.csv --json");
    assert!(resumed.stderr.contains("the new one is stored"));
    let scored = &sandbox.json("eval run --backend cpu")[0];
    assert!(scored["samples"] == 50 && scored["accuracy"] == resumed.json()["test_accuracy"]);
}

fn a_model_without_a_state_is_not_overwritten() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --out run"));
    ["run/summary.json", "run/state.safetensors"]
        .iter()
        .for_each(|file| std::fs::remove_file(sandbox.path(file)).unwrap());
    sandbox.write("run/model.safetensors", "precious");
    sandbox.fails("train --resume run", 1, &["has a model, but no state.safetensors"]);
    assert_eq!(sandbox.text("run/model.safetensors"), "precious");
}

fn unused_flags_draw_warnings() {
    let sandbox = Sandbox::with_data();
    sandbox.fails("bench matmul --hidden 64 --backend cpu -q", 1, &["warning: --hidden is ignored"]);
    for (line, flag) in [
        (format!("train {TINY} --out run --augment-strength 2"), "--augment-strength"),
        (format!("train {TINY} --label-column first"), "--label-column"),
        (format!("sweep {TINY} --vary lr=0.01 --seeds 1"), "--lr"),
        ("eval run --data nowhere --test-data data".into(), "--data"),
        ("eval run --data data --prepare raw".into(), "--prepare"),
    ] {
        let warnings = sandbox.succeeds(&format!("{line} --backend cpu -q")).stderr;
        assert!(
            warnings.starts_with(&format!("warning: {flag} is ignored")) && warnings.lines().count() == 1,
            "{line}: {warnings}"
        );
    }
}

fn escape_sequences_stay_text() {
    let (sandbox, file) = (Sandbox::new(), "a\x1b[2J.csv");
    let classes = ["\x1b[31mred", "\x1b]0;title\x1b\\", "\u{9b}2J", "\u{202e}back"].map(String::from).into();
    sandbox.write(file, csv(&Dataset { classes, ..patterns(100, [6, 6], 4) }));
    for line in [
        format!("train --data {file} {SHORT} --out run"),
        "eval run".into(),
        "eval run --json".into(),
        format!("predict run {file}"),
        format!("predict run {file} missing{file}"),
    ] {
        let Ran { stdout, stderr, .. } = Ran::of(&mut sandbox.command(&line));
        let all = stdout + &stderr;
        assert!(
            all.contains("[31mred") && !all.contains(['\x1b', '\u{9b}', '\u{202e}']),
            "{line:?}: {all:?}"
        );
    }
    assert_eq!(sandbox.json("eval run")[0]["classes"][2], "\u{9b}2J");
}
