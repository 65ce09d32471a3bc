//! CNNs that PyTorch trained and saved. `tests/fixtures/pytorch/make_cnns.py` wrote the files.

use mnist_gpu::Model;
use serde_json::Value;

use crate::imports::{renamed, saved};
use crate::support::{Sandbox, patterns};

crate::tests! {
    Nothing: they_give_pytorchs_scores, they_are_fine_tuned_and_exported, what_cannot_be_run_is_named, without_evidence_the_possible_layers_are_listed,
        averages_are_told_from_maxima;
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    macro_rules! copy {
        ($($name:literal),+) => { $(sandbox.write($name, include_bytes!(concat!("../fixtures/pytorch/", $name)));)+ };
    }
    copy!("cnn.pth", "cnn-norm-last.pth", "cnn.onnx", "strided.pth", "leaky.onnx", "cnn-scores.json");
    copy!(
        "mixed-pools.pth",
        "wide-pool.pth",
        "overlapping.pth",
        "dilated.pth",
        "residual.pth",
        "two-activations.pth"
    );
    sandbox
}

fn they_give_pytorchs_scores() {
    let sandbox = sandbox();
    let scores: Value = serde_json::from_slice(&sandbox.read("cnn-scores.json")).unwrap();
    for (file, reading) in [
        ("cnn.pth", "--conv 4k5p0,pool,6k3p1,pool --activation relu"),
        ("cnn-norm-last.pth", "--layers 0,act,2,4,8 --conv 4k3p0,pool,6k3p0,pool"),
        ("mixed-pools.pth", "--conv 4k3p1,pool,6k3p1,avgpool "),
        ("wide-pool.pth", "--conv 4k3p1,pool,pool "),
        ("cnn.onnx", "an ONNX model, read with --input-mean 0.5 --input-std 0.5"),
    ] {
        let ours = sandbox.fails(&format!("eval {file} --backend cpu --json"), 0, &[reading]).json();
        let gap =
            |figure: &str| (ours[0][figure].as_f64().unwrap() - scores[file][figure].as_f64().unwrap()).abs();
        assert!(gap("accuracy") < 1.5e-4 && gap("loss") < 1e-5, "{file}: {ours}");
    }
}

fn they_are_fine_tuned_and_exported() {
    let sandbox = sandbox();
    let scaling = "--input-mean 0.5 --input-std 0.5";
    for (file, flags) in
        [("cnn-norm-last.pth", "--conv 4p0,pool,6p0,pool --activation relu"), ("cnn.onnx", "")]
    {
        let train = format!(
            "train --init {file} {flags} {scaling} --limit 600 --replay 0 --epochs 1 --backend cpu --out run-{file}"
        );
        let tuned = sandbox.json(&train)["test_accuracy"].clone();
        assert!(tuned.as_f64().unwrap() > 0.9, "{file}: {tuned}");
        sandbox.succeeds(&format!("export run-{file} out.onnx"));
        assert_eq!(sandbox.json("eval out.onnx --backend cpu")[0]["accuracy"], tuned);
    }
}

fn what_cannot_be_run_is_named() {
    let sandbox = sandbox();
    for (file, cause) in [
        ("strided", "a stride of 2"),
        ("overlapping", "3×3 max pooling with stride 2"),
        ("dilated", "a dilated convolution"),
        ("residual", "a skip connection"),
        ("two-activations", "two kinds of activation"),
    ] {
        sandbox.fails(&format!("eval {file}.pth --backend cpu"), 2, &[cause]);
    }
    sandbox.fails("eval leaky.onnx --backend cpu", 1, &["the operator LeakyRelu"]);
    sandbox.write("half.onnx", &sandbox.read("cnn.onnx")[..3000]);
    sandbox.fails("eval half.onnx --backend cpu", 1, &["cut off"]);
    sandbox.fails(
        "eval cnn.pth --conv 4,pool,6,pool --backend cpu",
        2,
        &["does not fit", "--conv 4k5p0,pool,6k3p1,pool"],
    );
}

fn without_evidence_the_possible_layers_are_listed() {
    let sandbox = sandbox();
    sandbox.write_idx("other/t10k", &patterns(100, [28, 28], 10));
    let wrong = "--activation sigmoid --input-mean 40 --input-std 1 --data other --backend cpu";
    sandbox.fails(&format!("eval cnn.pth {wrong}"), 2, &["padding", "--conv 4k5p0,pool,6k3p1,pool or "]);
}

/// As in the first LeNet-5, the last convolution leaves one pixel. So a global average would fit too.
fn averages_are_told_from_maxima() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("train --conv 4k5p2,avgpool,6k5p0,avgpool,20k5p0 --hidden none --activation tanh --limit 20000 --epochs 1 --batch-size 64 --backend cpu --out run");
    let model = Model::load(sandbox.path("run")).unwrap();
    sandbox.write("theirs", saved(&renamed(&model, &["conv1", "conv2", "conv3", "fc"])));
    assert_eq!(Model::load(sandbox.path("theirs")).unwrap().conv(), model.conv());
}
