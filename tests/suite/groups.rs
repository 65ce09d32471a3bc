//! Models that train in the same launches, each against the same run alone.

use mnist_gpu::ConvLayer::{Filters, Pool};
use mnist_gpu::internal::{Device, Ending, History, Plan, Sets, Start, fit_group, start};
use mnist_gpu::{Activation, Augment, Config, Norm, Optimizer, Precision, Schedule};
use serde_json::Value;

use crate::steps::{config, prepare, small_set};
use crate::support::{Sandbox, assert_close, gpu, patterns};

crate::tests! {
    Nothing: a_sweep_takes_more_seeds;
    Gpu: each_model_of_a_group_trains_as_it_would_alone, a_sweep_in_groups_equals_its_trials_alone, one_engine_serves_group_after_group,
        the_step_benchmark_takes_several_models;
    Hardware: a_group_that_fills_the_device_trains_as_its_models_would_alone;
}

type Change = fn(&mut Config);

struct Outcome {
    ending: Ending,
    losses: Vec<f64>,
    weights: Vec<f32>,
}

fn train(device: &Device, plans: &[Plan], sets: &Sets) -> Vec<Outcome> {
    let mut engine =
        start(device, device.mode_of(&plans[0].config).unwrap(), sets, Start::Afresh(plans)).unwrap();
    let mut histories = vec![History::default(); plans.len()];
    let endings = fit_group(engine.as_mut(), plans, &mut histories, &mut (), &mut |_, _| Ok(())).unwrap();
    let outcome = |model: usize| Outcome {
        ending: endings[model],
        losses: histories[model]
            .epochs
            .iter()
            .flat_map(|epoch| [epoch.train.loss(), epoch.validation.unwrap().loss()])
            .collect(),
        weights: engine.result(model).unwrap().values().flatten().copied().collect(),
    };
    (0..plans.len()).map(outcome).collect()
}

const DIVERGING: usize = 2;
const IMPATIENT: usize = 3;

/// Five settings, each with `seeds` seeds. Those of one seed see the same samples, unless `distorted`.
pub fn plans(base: &Plan, seeds: u32, distorted: bool) -> Vec<Plan> {
    let changes: [Change; 5] = [
        |_| (),
        |c| (c.lr, c.dropout, c.weight_decay, c.label_smoothing, c.momentum) = (0.004, 0.3, 0.2, 0.0, 0.5),
        |c| c.lr = 1e37,
        |c| (c.lr, c.patience) = (1e-9, Some(1)),
        |c| (c.dropout, c.schedule) = (0.1, Schedule::Constant),
    ];
    let plan = |setting: usize, seed| {
        let mut config = base.config.clone();
        changes[setting](&mut config);
        config.seed = seed;
        if distorted {
            config.augment = [Augment::None, Augment::Elastic, Augment::Affine][setting % 3];
        }
        base.with_config(config)
    };
    (0..changes.len()).flat_map(|setting| (0..seeds).map(move |seed| plan(setting, seed))).collect()
}

/// Holds every `stride`th model against itself alone. A tolerance of 0 asks for the same bits.
pub fn assert_as_alone(plans: &[Plan], sets: &Sets, stride: usize, tolerance: f64) {
    let device = gpu().unwrap();
    for (model, together) in train(&device, plans, sets).iter().enumerate().step_by(stride) {
        let (setting, what) = (model * 5 / plans.len(), format!("model {model}, {:?}", plans[model].config));
        let alone = train(&device, &plans[model..=model], sets).remove(0);
        assert_eq!(
            (together.ending, together.ending == Ending::Complete),
            (alone.ending, setting != DIVERGING),
            "{what}"
        );
        if setting != DIVERGING {
            // Running statistics go on improving a model whose rate is nearly zero.
            let has_norms = plans[model].config.norm == Norm::Batch;
            assert!(setting != IMPATIENT || has_norms || together.losses.len() == 4, "{what}");
            assert_close(&together.losses, &alone.losses, tolerance, &what);
            assert_close(&together.weights, &alone.weights, tolerance, &what);
        }
    }
}

fn each_model_of_a_group_trains_as_it_would_alone() {
    let cases: [(usize, bool, Change); 6] = [
        (10, false, |_| ()),
        (10, true, |c| (c.deterministic, c.precision) = (true, Precision::Auto)),
        (10, false, |c| (c.conv, c.activation) = (vec![Filters(3), Pool, Filters(5)], Activation::Tanh)),
        (10, true, |c| (c.conv, c.norm, c.deterministic) = (vec![Filters(3), Pool], Norm::Batch, true)),
        (19, false, |c| (c.optimizer, c.accumulate, c.activation) = (Optimizer::Sgd, 2, Activation::Gelu)),
        (3, true, |c| (c.hidden, c.accumulate, c.deterministic, c.balance) = (vec![], 2, true, true)),
    ];
    for (classes, distorted, change) in cases {
        let mut base = config(change);
        base.epochs = 3;
        let (plan, sets) = prepare(&base, &patterns(230, [8, 9], classes));
        assert_as_alone(&plans(&plan, 2, distorted), &sets, 1, if base.deterministic { 0.0 } else { 1e-4 });
    }
}

/// Such groups get other tiles than one model does.
fn a_group_that_fills_the_device_trains_as_its_models_would_alone() {
    for (hidden, batch_size, seeds) in [(vec![128], 64, 51), (vec![700, 300], 500, 6), (vec![190], 150, 20)] {
        for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Auto, 2e-2)] {
            let base = config(|c| {
                (c.hidden, c.batch_size, c.epochs, c.precision) = (hidden.clone(), batch_size, 3, precision);
                (c.activation, c.lr) = (Activation::Gelu, 2e-4);
            });
            let (plan, sets) = prepare(&base, &patterns(1100, [28, 28], 10));
            assert_as_alone(&plans(&plan, seeds, false), &sets, seeds as usize - 1, tolerance);
        }
    }
}

fn one_engine_serves_group_after_group() {
    let device = gpu().unwrap();
    let (plan, sets) = prepare(&config(|c| c.epochs = 1), &small_set());
    let (mut resident, mode) =
        (mnist_gpu::internal::Resident::new(&device), device.mode_of(&plan.config).unwrap());
    for first_seed in [0, 7] {
        let mut plans = plans(&plan, 2, false);
        plans.iter_mut().for_each(|plan| plan.config.seed += first_seed);
        let engine = resident.start(mode, &sets, Start::Afresh(&plans)).unwrap();
        assert!(engine.state(9).unwrap() == plans[9].initial_state());
        engine.advance(0..2).unwrap();
    }
    assert_eq!(resident.engines_built, 1);
}

/// The results without their times.
fn scores(mut rows: Value) -> Value {
    rows.as_array_mut().unwrap().iter_mut().for_each(|row| row["train_seconds"] = Value::Null);
    rows
}

fn a_sweep_in_groups_equals_its_trials_alone() {
    let sandbox = Sandbox::with_data();
    let flags = "--data data --backend GPU --epochs 2 --batch-size 64 --deterministic";
    let ran = sandbox.succeeds(&format!(
        "sweep {flags} --vary lr=1e-3,1e37,1e-2 --vary hidden=8,20 --seeds 2 --out sweep"
    ));
    assert!(ran.stderr.contains("trials 7 to 12 of 12, at once"), "{}", ran.stderr);
    let trials = sandbox.text("sweep/trials.csv");
    let rows: Vec<Vec<&str>> = trials.lines().skip(1).map(|line| line.split(',').collect()).collect();
    assert!(rows.len() == 12 && rows.iter().all(|row| (row[0] == "1e37") == (row[6] == "true")), "{trials}");
    for row in [&rows[1], &rows[10]] {
        sandbox.succeeds(&format!(
            "train {flags} --lr {} --hidden {} --seed {} --out run{}",
            row[0], row[1], row[2], row[1]
        ));
        let metrics = sandbox.text(&format!("run{}/metrics.csv", row[1]));
        assert!(metrics.contains(&format!("{},{}\n", row[4], row[3])), "{row:?} {metrics}");
    }
}

fn a_sweep_takes_more_seeds() {
    let sandbox = Sandbox::with_data();
    let assert_same_winner = |first: &str, second: &str| {
        let [first, second] = [first, second].map(|name| mnist_gpu::Model::load(sandbox.path(name)).unwrap());
        for (first, second) in first.tensors().iter().zip(second.tensors()) {
            assert_close(&first.values, &second.values, 1e-4, "the winner");
        }
    };
    for seed in 0..4 {
        let flags = format!(
            "--data data --backend cpu --epochs 1 --deterministic --vary hidden=6,7,8 --seed {}",
            4 * seed
        );
        let whole = sandbox.json(&format!("sweep {flags} --seeds 4 --out whole{seed}"));
        sandbox.succeeds(&format!("sweep {flags} --seeds 2 --out grown{seed}"));
        let progress = sandbox.succeeds(&format!("sweep --resume grown{seed} --seeds 4")).stderr;
        assert!(!progress.contains("trial 6 of") && progress.contains("trial 7 of 12"), "{progress}");
        assert_eq!(scores(sandbox.json(&format!("sweep --resume grown{seed}"))), scores(whole));
        assert_same_winner(&format!("grown{seed}"), &format!("whole{seed}"));
    }
    // As when a trial wins that was behind before.
    std::fs::remove_file(sandbox.path("grown0/model.safetensors")).unwrap();
    assert!(sandbox.succeeds("sweep --resume grown0").stderr.contains("trained again"));
    assert_same_winner("grown0", "whole0");
    sandbox.fails("sweep --resume grown0 --seeds 3", 2, &["fewer than this sweep's 4"]);
    sandbox.fails("sweep --resume grown0 --seeds 9000", 2, &["limit"]);
}

fn the_step_benchmark_takes_several_models() {
    let sandbox = Sandbox::with_data();
    let flags = "bench step --data data --hidden 20 --batch-size 50 --models 3";
    let row = &sandbox.json(&format!("{flags} --backend GPU --out three"))[0];
    assert!(
        row["models"] == 3 && row["agrees"] == true && row["test_accuracies"].as_array().unwrap().len() == 3,
        "{row}"
    );
    sandbox.fails(&format!("{flags} --backend cpu"), 2, &["one model at a time", "--models"]);
}
