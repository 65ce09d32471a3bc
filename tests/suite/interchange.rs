//! Other people's models in, and ours out. `tests/fixtures/pytorch/make.py` wrote the files that come in.

use std::process::Command;

use mnist_gpu::Model;
use mnist_gpu::internal::{Dataset, Device, predictor};
use serde_json::Value;

use crate::support::{MNIST, Ran, Sandbox, TINY, noise, patterns, python};

crate::tests! {
    Nothing: pytorchs_files_give_pytorchs_scores, an_open_order_is_refused, other_formats_are_named, a_pickle_is_never_run,
        a_state_dict_is_trained_on, export_overwrites_only_its_own;
    Python: onnx_runtime_gives_our_logits, the_numpy_twin_gives_what_eval_prints;
}

macro_rules! fixtures {
    ($($name:literal),+) => { [$(($name, &include_bytes!(concat!("../fixtures/pytorch/", $name))[..])),+] };
}

/// With the fixtures, and the test set as they were scored on it.
fn sandbox() -> Sandbox {
    let (sandbox, test) = (Sandbox::new(), MNIST.test.as_ref().unwrap());
    let is_kept = |(at, _): &(usize, &u8)| at % 4 == 2 && at / 28 % 4 == 2;
    let pixels: Vec<u8> = test.pixels.iter().enumerate().filter(is_kept).map(|(_, &grey)| grey).collect();
    sandbox.write_idx("small/t10k", &Dataset { pixels: pixels.into(), size: [7, 7], ..test.clone() });
    let models = fixtures!(
        "linear.pth",
        "legacy.pth",
        "named.pth",
        "normed.pth",
        "sequential.safetensors",
        "halves.safetensors",
        "checkpoint.pt"
    );
    for (name, bytes) in
        models.into_iter().chain(fixtures!("whole.pth", "conv.pth", "transposed.safetensors", "scores.json"))
    {
        sandbox.write(name, bytes);
    }
    sandbox
}

fn pytorchs_files_give_pytorchs_scores() {
    let sandbox = sandbox();
    let scores: Value = serde_json::from_slice(&sandbox.read("scores.json")).unwrap();
    for (file, flags, order) in [
        ("linear.pth", "", "."),
        ("legacy.pth", "--activation tanh", "0,2"),
        ("checkpoint.pt", "--activation sigmoid", "0,2"),
        ("sequential.safetensors", "", "0,1,2,act,4,act,6,7"),
        ("named.pth", "--layers input,middle,last_hidden,output", "input,middle,last_hidden,output"),
        ("normed.pth", "--layers fc1,bn1,fc2,act,bn2,fc3", "fc1,bn1,act,fc2,act,bn2,fc3"),
        (
            "halves.safetensors",
            "--layers encoder.0,encoder.2,head.0,head.2",
            "encoder.0,encoder.2,head.0,head.2",
        ),
    ] {
        let ran = sandbox.succeeds(&format!("eval {file} --data small --backend cpu --json {flags}"));
        let gap = |figure: &str| {
            (ran.json()[0][figure].as_f64().unwrap() - scores[file][figure].as_f64().unwrap()).abs()
        };
        assert!(
            gap("accuracy") < 1.5e-4 && gap("loss") < 1e-5,
            "{file}: {} and {}",
            gap("accuracy"),
            gap("loss")
        );
        assert!(ran.stderr.contains(&format!("--layers {order} ")), "{}", ran.stderr);
    }
}

fn an_open_order_is_refused() {
    let sandbox = sandbox();
    for (arguments, phrase) in [
        ("named.pth", "more than one order"),
        ("halves.safetensors", "more than one order"),
        ("normed.pth", "`bn2` comes before the activation or after"),
        ("named.pth --layers input,output,middle", "cannot have `middle`"),
        ("named.pth --layers input,hidden,output", "no layer `hidden`"),
    ] {
        let line = format!("export {arguments} out.onnx --activation relu --input-mean 0 --input-std 1");
        sandbox.fails(&line, 2, &[phrase, "--layers"]);
    }
    sandbox.fails(
        "eval named.pth --layers input,output --activation relu --input-mean 0 --input-std 1 --data small --backend cpu -q",
        0,
        &["leaves out", "last_hidden, middle"],
    );
}

fn other_formats_are_named() {
    let sandbox = sandbox();
    sandbox.write("model.h5", b"\x89HDF\r\n\x1a\n\0\0\0\0");
    sandbox.write("model.mpk", b"\x82\xa8metadata\x85\xa5float\xa3f32");
    sandbox.write("half.pth", &sandbox.read("named.pth")[..3000]);
    sandbox.write("half-legacy.pth", &sandbox.read("legacy.pth")[..3000]);
    let mut keras = zip::ZipWriter::new(std::fs::File::create(sandbox.path("model.keras")).unwrap());
    keras.start_file("model.weights.h5", zip::write::SimpleFileOptions::default()).unwrap();
    keras.finish().unwrap();
    for (file, phrases) in [
        ("model.h5", ["HDF5", "ONNX"]),
        ("model.keras", ["Keras", "ONNX"]),
        ("model.mpk", ["Burn record", "from_linears"]),
        ("whole.pth", ["whole pickled model", "state_dict()"]),
        ("conv.pth", ["convolution", "Linear"]),
        ("transposed.safetensors", ["[inputs, outputs]", "transposed"]),
        ("half.pth", ["cut off", "again"]),
        ("half-legacy.pth", ["cut off", "again"]),
    ] {
        sandbox.fails(&format!("eval {file} --data small"), 1, &[file, phrases[0], phrases[1]]);
    }
}

fn a_pickle_is_never_run() {
    let sandbox = Sandbox::new();
    let mut archive = zip::ZipWriter::new(std::fs::File::create(sandbox.path("model.pth")).unwrap());
    archive.start_file("model/data.pkl", zip::write::SimpleFileOptions::default()).unwrap();
    std::io::Write::write_all(&mut archive, b"\x80\x02}U\x01xcos\nmkdir\nU\x03ran\x85Rs.").unwrap();
    archive.finish().unwrap();
    sandbox.fails("eval model.pth", 1, &["holds no state dict"]);
    assert!(!sandbox.path("ran").exists());
}

fn a_state_dict_is_trained_on() {
    let sandbox = sandbox();
    let summary = sandbox.json(
        "train --init legacy.pth --activation tanh --data small --backend cpu --lr 1e-9 --epochs 1 --out run",
    );
    let before = sandbox.json("eval legacy.pth --activation tanh --data small --backend cpu");
    assert_eq!(sandbox.json("eval run --data small --backend cpu")[0]["accuracy"], before[0]["accuracy"]);
    assert_eq!(summary["parameters"], 50 * 12 + 13 * 10);
}

fn export_overwrites_only_its_own() {
    let sandbox = sandbox();
    sandbox.succeeds("export linear.pth model.onnx --data small");
    sandbox.succeeds("export legacy.pth model.onnx --data small");
    sandbox.write("theirs.onnx", "precious");
    sandbox.fails("export linear.pth theirs.onnx --data small", 2, &["exists"]);
    sandbox.fails("export linear.pth legacy.pth --data small", 2, &[".onnx"]);
    assert_eq!(sandbox.text("theirs.onnx"), "precious");
}

const ACTIVATIONS: [&str; 4] = ["relu", "gelu", "tanh", "sigmoid"];

fn run_python(sandbox: &Sandbox, script: &str, arguments: &[&str]) -> String {
    let script = format!("{}/{script}", env!("CARGO_MANIFEST_DIR"));
    Ran::of(Command::new(python().unwrap()).current_dir(sandbox.path("")).arg(script).args(arguments))
        .expect(0, &[])
        .stdout
}

fn onnx_runtime_gives_our_logits() {
    let (sandbox, cpu, mut set) = (Sandbox::new(), Device::cpu(), patterns(200, [5, 7], 4));
    sandbox.write_idx("data/train", &set);
    set.pixels =
        noise(1, 200 * 35).iter().map(|value| (value.abs() * 256.0) as u8).collect::<Vec<_>>().into();
    sandbox.write("pixels", &*set.pixels);
    let others = [
        ("linear", "none"),
        ("cnn", "9 --conv 5,pool,3"),
        ("normed", "9 --conv 5k2p0,avgpool,3p2 --norm batch"),
        ("wide-filters", "none --conv 3,4,pool,pool --kernel 5 --activation gelu"),
    ];
    let mlps = ACTIVATIONS.map(|name| (name, format!("19,6 --activation {name}")));
    for (run, network) in mlps.into_iter().chain(others.map(|(run, network)| (run, network.into()))) {
        let flags = TINY.replace("12", &network);
        sandbox.succeeds(&format!("train {flags} --backend cpu --out {run}"));
        sandbox.succeeds(&format!("export {run} model.onnx"));
        let theirs: Vec<f32> =
            serde_json::from_str(&run_python(&sandbox, "tests/run_onnx.py", &["model.onnx", "pixels"]))
                .unwrap();
        let model = Model::load(sandbox.path(run)).unwrap();
        let ours = predictor(&cpu, cpu.scoring_mode(None).unwrap(), &model, set.len())
            .unwrap()
            .logits(&set)
            .unwrap();
        assert!(
            theirs.len() == ours.len() && theirs.iter().zip(ours).all(|(a, b)| (a - b).abs() < 1e-4),
            "{run}"
        );
    }
}

fn the_numpy_twin_gives_what_eval_prints() {
    let sandbox = Sandbox::new();
    for activation in ACTIVATIONS {
        sandbox.succeeds(&format!("train --preset quick --hidden 24,16 --limit 4000 --activation {activation} --backend cpu --out {activation}"));
        let ours = sandbox.json(&format!("eval {activation} --backend cpu"))[0]["accuracy"].as_f64().unwrap();
        let theirs = run_python(
            &sandbox,
            "scripts/score_with_numpy.py",
            &[&format!("{activation}/model.safetensors")],
        );
        assert_eq!(theirs.trim(), format!("{:.2}%", ours * 100.0));
    }
}
