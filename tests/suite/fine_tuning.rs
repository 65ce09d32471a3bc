//! Fine-tuning on a few samples keeps what the model knew.

use mnist_gpu::internal::Dataset;
use mnist_gpu::{Backend, Config, Model, Samples, Trainer};
use serde_json::Value;

use crate::support::{MNIST, Sandbox, TINY, patterns};

crate::tests! {
    Nothing: a_few_corrections_are_learnt_and_the_rest_is_kept, without_the_original_data_missing_classes_are_refused,
        the_library_replays_too, a_handful_of_samples_chooses_nothing;
}

/// Six of MNIST's test 7s, called 1s.
fn corrections() -> Dataset {
    let test = MNIST.test.as_ref().unwrap();
    let sevens = test.select((0..test.len()).filter(|&sample| test.labels[sample] == 7).skip(20).take(6));
    Dataset { labels: vec![1; 6].into(), ..sevens }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn a_few_corrections_are_learnt_and_the_rest_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.write_classes("mine", &corrections());
    sandbox.succeeds("train --preset quick --backend cpu --out base");
    let ran = sandbox.succeeds("train --init base --data mine --backend cpu --out tuned");
    assert!(
        ran.stdout.contains("before fine-tuning") && ran.stdout.contains("leaving out 6 samples"),
        "{}",
        ran.stdout
    );
    assert!(sandbox.text("tuned/report.html").contains("before fine-tuning"));
    assert_eq!(sandbox.json("eval tuned --data mine --backend cpu")[0]["accuracy"], 1.0);

    let summary = sandbox.json("train --resume tuned");
    let (scores, scored) = (&summary["original_test"], &sandbox.json("eval tuned --backend cpu")[0]);
    assert!(scored["samples"] == 9994 && scored["accuracy"] == scores["accuracy_after"], "{scored}");
    assert!(number(&scores["accuracy_after"]) > number(&scores["accuracy_before"]) - 0.015, "{scores}");
    assert!(number(&scored["calibration_error"]) < 0.02 && summary["validation_accuracy"].is_null());

    let forgetful = sandbox.json("train --init base --data mine --replay 0 --backend cpu");
    assert!(number(&forgetful["original_test"]["accuracy_after"]) < 0.85 && forgetful["train_samples"] == 6);

    // A second round replays the first, and needs neither the first model nor its run.
    std::fs::remove_dir_all(sandbox.path("base")).unwrap();
    sandbox.write_classes("more", &MNIST.train.select(0..2));
    let again = sandbox.json("train --init tuned --data more --replay 5000 --backend cpu --out again");
    assert!(again["replayed_samples"] == 5006 && again["original_test"]["left_out"] == 6, "{again}");
    assert_eq!(sandbox.json("eval again --data mine --backend cpu")[0]["accuracy"], 1.0);

    // A bare file does not say what it was trained on, but it knows MNIST.
    sandbox.write("bare.safetensors", sandbox.read("again/model.safetensors"));
    assert_eq!(
        sandbox.json("train --init bare.safetensors --data more --epochs 1 --backend cpu")["replayed_samples"],
        20_000
    );
}

fn without_the_original_data_missing_classes_are_refused() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --out base"));
    sandbox.write_idx("one/train", &patterns(20, [6, 6], 1));
    std::fs::rename(sandbox.path("data"), sandbox.path("moved")).unwrap();
    let line = "train --init base --data one --backend cpu --augment none";
    sandbox.fails(line, 2, &["forget", "1, 2, 3", "--replay-data", "--replay 0"]);
    sandbox.succeeds(&format!("{line} --replay 0"));
    let summary = sandbox.json(&format!("{line} --replay-data moved"));
    assert!(
        summary["original_test"]["accuracy_after"] == 1.0 && number(&summary["replayed_samples"]) > 200.0,
        "{summary}"
    );
    sandbox.fails("train --data moved --replay 10", 2, &["--replay", "--init does not name a model"]);
}

fn the_library_replays_too() {
    let samples = |set: &Dataset| Samples::new(set.pixels.to_vec(), set.labels.to_vec(), set.size).unwrap();
    let accuracy = |model: &Model, set: &Dataset| {
        let answers = model.predict(&set.pixels).unwrap();
        answers
            .iter()
            .zip(set.labels.iter())
            .filter(|(answer, label)| answer.label == label.to_string())
            .count() as f64
            / set.len() as f64
    };
    let (mut config, mut gentle) = (Config::preset(mnist_gpu::Preset::Quick), Config::fine_tuning(6));
    (config.backend, config.limit, gentle.backend) = (Backend::Cpu, Some(5000), Backend::Cpu);
    let in_memory = Trainer::new(&config).samples(samples(&MNIST.train.select(0..5000))).run().unwrap().model;
    for (base, has_test_set) in [(mnist_gpu::train(&config).unwrap(), true), (in_memory, false)] {
        let tuned = Trainer::new(&gentle).init(&base).samples(samples(&corrections())).run().unwrap();
        let [before, after] =
            [&base, &tuned.model].map(|model| accuracy(model, MNIST.test.as_ref().unwrap()));
        assert!(
            after > before - 0.03 && accuracy(&tuned.model, &corrections()) > 0.8,
            "{before} and {after}"
        );
        assert_eq!(tuned.original_accuracy.is_some(), has_test_set);
    }
}

fn a_handful_of_samples_chooses_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write_idx("data/train", &patterns(20, [6, 6], 4));
    let summary = sandbox.json(&format!("train {TINY} --backend cpu"));
    assert!(
        summary["validation_accuracy"].is_null()
            && summary["temperature"].is_null()
            && summary["train_samples"] == 20
    );
    let asked = sandbox.succeeds(&format!(
        "train {} --backend cpu --validation 2 --out two",
        TINY.replace("epochs 3", "epochs 30")
    ));
    for text in [
        asked.stdout,
        asked.stderr,
        sandbox.succeeds("eval two").stdout,
        sandbox.succeeds("runs two").stdout,
        sandbox.text("two/report.html"),
    ] {
        assert!(text.contains("2 of 2"), "{text}");
    }
    sandbox.fails(&format!("sweep {TINY} --vary lr=0.1,0.2"), 2, &["fewer than 30", "--validation"]);
}
