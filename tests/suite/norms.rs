//! Batch norm, and convolutions with a kernel and a padding of their own: every engine against stock Burn.

use mnist_gpu::internal::{Dataset, Device};
use mnist_gpu::{Activation, Config, Engine, Model, Norm, Optimizer, Precision};

use crate::steps::{self, assert_agrees, assert_matches_the_cpu_on, train};
use crate::support::{Sandbox, TINY, assert_close, gpu, patterns};

crate::tests! {
    Nothing: fused_matches_stock_on_the_cpu, the_cpu_takes_pytorchs_steps, every_command_takes_them, initialisers_have_their_bounds,
        lenet_has_its_parameters;
    Gpu: fused_matches_stock, burns_engines_match_the_cpu, the_gpu_takes_pytorchs_steps;
    TensorCores: mixed_precision_agrees;
}

pub fn config(conv: &str, norm: Norm, change: impl FnOnce(&mut Config)) -> Config {
    steps::config(|c| {
        c.conv = conv.split_terminator(',').map(|layer| layer.parse().unwrap()).collect();
        (c.norm, c.hidden, c.batch_size, c.epochs, c.lr) = (norm, vec![11], 50, 7, 1e-3);
        c.activation = Activation::Tanh;
        change(c);
    })
}

/// Its last batch of 50 has one sample.
fn set() -> Dataset {
    patterns(101, [9, 11], 10)
}

fn fused_matches_stock_on(device: &Device) {
    let check = |config: Config| assert_matches_the_cpu_on(device, &config, &set());
    check(config("5k4p0,pool,7k2p1", Norm::None, |_| ()));
    check(config("5,avgpool,3,pool,avgpool", Norm::None, |_| ()));
    check(config("", Norm::Batch, |c| {
        (c.hidden, c.dropout, c.activation) = (vec![37, 19], 0.2, Activation::Relu)
    }));
    check(config("5k3p0,19p2,pool", Norm::Batch, |c| (c.activation, c.dropout) = (Activation::Gelu, 0.2)));
    check(config("3,pool", Norm::Batch, |c| {
        (c.batch_size, c.accumulate, c.deterministic) = (25, 2, true);
        (c.optimizer, c.lr, c.activation) = (Optimizer::Sgd, 0.02, Activation::Sigmoid);
    }));
}

fn fused_matches_stock() {
    fused_matches_stock_on(&gpu().unwrap());
}

/// The statistics are those of the whole batch, however many slices it is cut into.
fn fused_matches_stock_on_the_cpu() {
    let cpu = Device::cpu();
    fused_matches_stock_on(&cpu);
    let on_threads = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let config = config("3,pool", Norm::Batch, |c| c.batch_size = 200);
        let weights = pool.install(|| train(&cpu, &config, &patterns(400, [9, 11], 10), 4)).state.weights;
        weights.values().flatten().copied().collect::<Vec<f32>>()
    };
    assert_close(&on_threads(3), &on_threads(1), 1e-4, "weights");
}

fn burns_engines_match_the_cpu() {
    for engine in [Engine::Autodiff, Engine::Stock] {
        assert_agrees(&config("3p0,pool", Norm::Batch, |c| c.engine = Some(engine)), &set());
    }
}

fn mixed_precision_agrees() {
    let config = config("5p0,19,pool", Norm::Batch, |c| {
        (c.precision, c.activation) = (Precision::Mixed, Activation::Gelu)
    });
    assert_agrees(&config, &set());
}

/// `tests/fixtures/pytorch/make_cnns.py` took these steps in PyTorch.
fn takes_pytorchs_steps(device: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("before", include_bytes!("../fixtures/pytorch/norm-before.safetensors"));
    sandbox.write("after", include_bytes!("../fixtures/pytorch/norm-after.safetensors"));
    sandbox.write("data.csv", include_bytes!("../fixtures/pytorch/norm.csv"));
    sandbox.succeeds(&format!(
        "train --init before --data data.csv --replay 0 --optimizer sgd --lr 0.1 --weight-decay 0.01 --schedule constant \
        --epochs 5 --batch-size 12 --label-smoothing 0 --augment none --no-calibrate --precision f32 {device} --out run"
    ));
    let [ours, theirs] = ["run", "after"].map(|name| Model::load(sandbox.path(name)).unwrap());
    assert_eq!(ours.tensors().len(), 12);
    for (ours, theirs) in ours.tensors().iter().zip(theirs.tensors()) {
        assert_close(&ours.values, &theirs.values, 1e-4, &ours.name);
    }
}

fn the_cpu_takes_pytorchs_steps() {
    takes_pytorchs_steps("--backend cpu");
    takes_pytorchs_steps("--backend cpu --engine stock");
}

fn the_gpu_takes_pytorchs_steps() {
    takes_pytorchs_steps("--backend GPU");
}

fn every_command_takes_them() {
    let sandbox = Sandbox::with_data();
    let flags = format!("{TINY} --conv 5k3p0,pool,7k2p1 --norm batch --backend cpu --deterministic");
    let ran = sandbox.succeeds(&format!("train {flags} --out run --json"));
    assert!(ran.stderr.contains("6×6-5c3p0-bn-pool-7c2p1-bn-12-bn-4"), "{}", ran.stderr);
    assert!(ran.json()["test_accuracy"].as_f64().unwrap() > 0.9);
    assert_eq!(sandbox.json("eval run --backend cpu")[0]["accuracy"], ran.json()["test_accuracy"]);
    sandbox.succeeds("train --config run/config.toml --out again");
    assert!(sandbox.read("again/model.safetensors") == sandbox.read("run/model.safetensors"));

    sandbox.succeeds("export run model.onnx");
    let [stored, exported] = ["run", "model.onnx"].map(|name| Model::load(sandbox.path(name)).unwrap());
    assert!(stored.tensors() == exported.tensors() && stored.conv() == exported.conv());
    assert_eq!(stored.normalisation(), exported.normalisation());

    sandbox.succeeds("train --init run --data data --epochs 1 --backend cpu --out tuned");
    sandbox.fails("train --init run --data data --backend cpu --norm none", 2, &["contradicts"]);
    let rows = sandbox.json(&format!("sweep {TINY} --backend cpu --vary norm=none,batch --out sweep"));
    assert_eq!(rows.as_array().unwrap().len(), 2);
    sandbox.fails("train --data data --backend cpu --norm batch --batch-size 1", 2, &["--batch-size"]);
    sandbox.fails("train --data data --backend cpu --conv 4k3p3", 2, &["padding"]);
}

fn initialisers_have_their_bounds() {
    let sandbox = Sandbox::with_data();
    for (name, bound) in [
        ("uniform", 1.0 / 6.0),
        ("he", (6.0_f32 / 36.0).sqrt()),
        ("xavier", (6.0_f32 / 48.0).sqrt()),
        ("zeros", 0.0),
    ] {
        sandbox.succeeds(&format!("train --data data --hidden 12 --epochs 1 --lr 1e-12 --weight-init {name} --backend cpu --out {name}"));
        let model = Model::load(sandbox.path(name)).unwrap();
        let largest =
            model.tensors()[0].values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        assert!((0.95 * bound..=bound + 1e-6).contains(&largest), "{name}: {largest}");
    }
}

fn lenet_has_its_parameters() {
    let summary = Sandbox::new().json("train --preset lenet --limit 300 --epochs 1 --backend cpu");
    assert_eq!(summary["parameters"], 61_706);
}
