//! Settings that change how a run goes: `--init`, calibration, `--patience`, `--balance`, `--momentum`.

use mnist_gpu::internal::{Device, Plan, Sets, start};
use mnist_gpu::{Augment, Config, Model, Optimizer, Schedule};

use crate::support::{MNIST, Sandbox, TINY, assert_close, csv, patterns};

crate::tests! {
    Nothing: a_model_is_trained_on, a_temperature_is_kept_without_validation,
        other_classes_get_a_new_last_layer, calibration_matches_confidence_to_accuracy,
        patience_ends_a_run, balance_finds_a_rare_class, momentum_is_what_it_says, a_sweep_uses_fractional_degrees_of_freedom;
    Unix: a_fine_tuned_run_outlives_its_start;
}

fn with_base() -> Sandbox {
    let sandbox = Sandbox::with_data();
    sandbox
        .succeeds(&format!("train {TINY} --backend cpu --activation tanh --class-names w,x,y,z --out base"));
    sandbox
}

fn model(sandbox: &Sandbox, run: &str) -> Model {
    Model::load(sandbox.path(run)).unwrap()
}

fn a_model_is_trained_on() {
    let sandbox = with_base();
    sandbox.succeeds(
        "train --init base --data data --backend cpu --lr 1e-12 --epochs 1 --augment none --out still",
    );
    let (base, still) = (model(&sandbox, "base"), model(&sandbox, "still"));
    assert!(still.classes() == base.classes() && still.activation() == base.activation());
    for (got, wanted) in still.tensors().iter().zip(base.tensors()) {
        assert_close(&got.values, &wanted.values, 1e-3, &got.name);
    }

    sandbox.write_idx("few/train", &patterns(320, [6, 6], 4));
    let tuned = sandbox.json("train --init base --data few --backend cpu --out tuned");
    assert!(
        tuned["steps"].as_u64().unwrap() > 200
            && model(&sandbox, "tuned").normalisation() == base.normalisation()
    );
    assert_eq!(sandbox.json("eval tuned --backend cpu")[0]["accuracy"], tuned["validation_accuracy"]);

    sandbox.fails("train --init base --data data --hidden 13", 2, &["--hidden contradicts", "36-12-4"]);
    sandbox.fails("train --init base --data data --activation relu", 2, &["--activation contradicts"]);
    sandbox.fails("train --init base", 1, &["does not fit", "6×6", "28×28"]);
    sandbox.fails("sweep --config tuned/config.toml --vary lr=1,2", 2, &["`init`"]);
}

fn a_temperature_is_kept_without_validation() {
    let sandbox = with_base();
    let flags = "train --init base --backend cpu --lr 1e-12 --epochs 1 --validation 0";
    let ran = sandbox.succeeds(&format!("{flags} --data data --out kept"));
    assert!(ran.stdout.contains("as in the model of --init"), "{}", ran.stdout);
    let (base, kept) = (model(&sandbox, "base"), model(&sandbox, "kept"));
    assert!(base.temperature().is_some() && kept.temperature() == base.temperature());
    assert_close(&kept.tensors()[2].values, &base.tensors()[2].values, 1e-5, "the last layer");

    sandbox.write_idx("more/train", &patterns(200, [6, 6], 7));
    for other in ["--data data --no-calibrate", "--data more"] {
        assert!(sandbox.json(&format!("{flags} {other}"))["temperature"].is_null(), "{other}");
    }
}

fn other_classes_get_a_new_last_layer() {
    let sandbox = with_base();
    sandbox.write_idx("more/train", &patterns(200, [6, 6], 7));
    let ran =
        sandbox.succeeds("train --init base --data more --backend cpu --lr 1e-12 --epochs 1 --out new -q");
    assert!(ran.stderr.contains("last layer is replaced"), "{}", ran.stderr);
    let (base, new) = (model(&sandbox, "base"), model(&sandbox, "new"));
    assert_close(&new.tensors()[0].values, &base.tensors()[0].values, 1e-6, "the first layer");
    assert_eq!(new.tensors()[2].shape, [7, 12]);

    sandbox.write_idx("one/train", &patterns(20, [6, 6], 1));
    sandbox.succeeds("train --init base --data one --backend cpu --out kept");
    assert_eq!(model(&sandbox, "kept").classes(), base.classes());
}

fn a_fine_tuned_run_outlives_its_start() {
    ["", "--validation 0", "--limit 20 --epochs 60"].into_iter().for_each(resumes_without_its_start);
}

fn resumes_without_its_start(split: &str) {
    let sandbox = with_base();
    let flags = format!("--init base --data data --backend cpu --deterministic {split}")
        + if split.contains("epochs") { "" } else { " --epochs 400" };
    sandbox.succeeds(&format!("train {flags} --out unbroken"));
    let child = crate::runs::start(
        &sandbox,
        &format!("train {flags} --checkpoint-every 0 --out broken"),
        "broken/model.safetensors",
    );
    crate::runs::interrupt(child, "INT", "train");
    std::fs::remove_dir_all(sandbox.path("base")).unwrap();
    sandbox.succeeds("train --resume broken");
    assert!(sandbox.read("broken/model.safetensors") == sandbox.read("unbroken/model.safetensors"));
}

fn calibration_matches_confidence_to_accuracy() {
    let sandbox = Sandbox::new();
    let [raw, calibrated] = ["--no-calibrate --out raw", "--out calibrated"]
        .map(|flags| sandbox.json(&format!("train --preset quick --backend cpu --deterministic {flags}")));
    assert!(raw["temperature"].is_null() && raw["test_accuracy"] == calibrated["test_accuracy"]);
    let temperature = model(&sandbox, "calibrated").temperature().unwrap();
    let unfolded: Vec<f32> =
        model(&sandbox, "calibrated").tensors()[2].values.iter().map(|weight| weight * temperature).collect();
    assert_close(&unfolded, &model(&sandbox, "raw").tensors()[2].values, 1e-6, "the last layer");

    let test = MNIST.test.as_ref().unwrap();
    let error = |run: &str| {
        let mut bins = [0.0; 15];
        for (answer, &label) in
            model(&sandbox, run).predict(&test.pixels).unwrap().iter().zip(test.labels.iter())
        {
            let confidence = answer.probabilities.iter().copied().fold(0.0, f64::max);
            bins[((confidence * 15.0) as usize).min(14)] +=
                confidence - f64::from(answer.label == label.to_string());
        }
        bins.iter().map(|gap: &f64| gap.abs()).sum::<f64>() / test.len() as f64
    };
    assert!(error("raw") > 0.08 && error("calibrated") < 0.01);
    assert!((error("calibrated") - calibrated["test_calibration_error"].as_f64().unwrap()).abs() < 1e-6);
}

/// The patterns are all learnt within the first epochs, after which nothing can be better.
fn patience_ends_a_run() {
    let sandbox = Sandbox::with_data();
    let flags =
        "--data data --backend cpu --hidden 12 --batch-size 32 --epochs 50 --schedule constant --patience 3";
    let summary = sandbox.json(&format!("train {flags} --out run"));
    let metrics = sandbox.text("run/metrics.csv");
    let first_perfect = metrics.lines().position(|line| line.ends_with(",1.000000")).unwrap();
    assert!(summary["stopped_early"] == true && summary["epochs"] == first_perfect + 3, "{metrics}");
    assert_eq!(
        sandbox.json(&format!("sweep {flags} --vary lr=0.01,0.02 --seeds 1")).as_array().unwrap().len(),
        2
    );
    sandbox.fails(&format!("train {flags} --validation 0"), 2, &["--patience", "--validation"]);
}

fn balance_finds_a_rare_class() {
    let (sandbox, all) = (Sandbox::new(), &MNIST.train);
    sandbox.write(
        "rare.csv",
        csv(&all.select((0..4000).filter(|&sample| all.labels[sample] != 8 || sample < 120))),
    );
    sandbox.write_idx("mnist/t10k", &MNIST.test.as_ref().unwrap().select(0..2000));
    let [plain, balanced] = [("plain", ""), ("balanced", "--balance")].map(|(run, flag)| {
        sandbox.succeeds(&format!("train --data rare.csv --preset quick --hidden none --backend cpu --validation 0 {flag} --out {run}"));
        sandbox.json(&format!("eval {run} --data mnist --backend cpu"))[0]["recall"][8].as_f64().unwrap()
    });
    assert!(balanced > plain + 0.2, "{plain} and {balanced}");
}

/// With one batch an epoch and a tiny rate the gradient stays the same, so step two is 1 + momentum times step one.
fn momentum_is_what_it_says() {
    let (set, cpu) = (patterns(40, [3, 3], 2), Device::cpu());
    for momentum in [0.0, 0.5] {
        let mut config = Config::default();
        (config.hidden, config.optimizer, config.momentum, config.lr) =
            (vec![], Optimizer::Sgd, momentum, 1e-3);
        (config.schedule, config.augment) = (Schedule::Constant, Augment::None);
        let plan = Plan::new(&config, &set).unwrap();
        let mut engine = start(
            &cpu,
            cpu.mode_of(&config).unwrap(),
            &Sets::new(set.clone(), None),
            mnist_gpu::internal::Start::afresh(&plan),
        )
        .unwrap();
        let [first, second] = [0, 1].map(|step| {
            let before = engine.state(0).unwrap().weights;
            engine.advance(step..step + 1).unwrap();
            let after = engine.state(0).unwrap().weights;
            after.0[0]
                .values
                .iter()
                .zip(&before.0[0].values)
                .map(|(a, b)| f64::from(a - b))
                .collect::<Vec<_>>()
        });
        assert_close(
            &second,
            &first.iter().map(|step| step * (1.0 + momentum)).collect::<Vec<_>>(),
            1e-2,
            "the second step",
        );
    }
}

/// Here t is 7.0 with 1.94 degrees of freedom, whose critical value is 4.4. With 1 it would be 12.7.
fn a_sweep_uses_fractional_degrees_of_freedom() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("sweep {TINY} --backend cpu --vary dropout=0,0.1 --seeds 2 --out sweep"));
    let mut journal: serde_json::Value = serde_json::from_slice(&sandbox.read("sweep/sweep.json")).unwrap();
    for (scores, is_tied) in [([990, 980, 936, 924], false), ([990, 980, 966, 954], true)] {
        for (trial, correct) in scores.into_iter().enumerate() {
            journal["trials"][trial]["score"]["best"] =
                serde_json::json!({ "loss_sum": 1.0, "correct": correct, "samples": 1000 });
        }
        sandbox.write("sweep/sweep.json", journal.to_string());
        assert_eq!(sandbox.json("sweep --resume sweep")[1]["tied_with_winner"], is_tied);
    }
}
