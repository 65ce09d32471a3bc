//! Checkpoints: the stored format, PyTorch's state dicts, and damage.

use std::collections::HashMap;

use half::{bf16, f16};
use mnist_gpu::{Backend, Config, Model};
use mnist_gpu_kernels::reference::argmax;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::support::{Sandbox, TINY, patterns};

crate::tests! {
    Nothing: the_documented_formula_gives_what_eval_prints, pytorch_state_dicts_are_read, damaged_and_newer_checkpoints_are_refused,
        a_checkpoint_that_does_not_fit_is_named, version_1_opens_and_resumes, version_2_opens_and_resumes,
        version_3_opens_and_resumes, the_library_trains_saves_loads_and_predicts;
}

fn trained() -> Sandbox {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --activation tanh --out run"));
    sandbox
}

fn metadata(bytes: &[u8]) -> HashMap<String, String> {
    SafeTensors::read_metadata(bytes).unwrap().1.metadata().clone().unwrap()
}

fn floats(file: &SafeTensors, name: &str) -> Vec<f32> {
    file.tensor(name).unwrap().data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

fn the_documented_formula_gives_what_eval_prints() {
    let sandbox = trained();
    let bytes = sandbox.read("run/model.safetensors");
    let (file, texts, test) = (
        SafeTensors::deserialize(&bytes).unwrap(),
        metadata(&bytes),
        patterns(400, [6, 6], 4).select(300..400),
    );
    assert_eq!(file.tensor("layers.0.weight").unwrap().shape(), [12, 36]);
    assert_eq!(
        ["format_version", "activation", "image_height", "class_names"].map(|key| texts[key].as_str()),
        ["1", "tanh", "6", r#"["0","1","2","3"]"#]
    );
    let [mean, std] = ["input_mean", "input_std"].map(|key| texts[key].parse::<f64>().unwrap());
    let layer = |index: usize, x: Vec<f64>| -> Vec<f64> {
        let rows = floats(&file, &format!("layers.{index}.weight"));
        rows.chunks(x.len())
            .zip(floats(&file, &format!("layers.{index}.bias")))
            .map(|(row, bias)| {
                f64::from(bias) + row.iter().zip(&x).map(|(&w, x)| f64::from(w) * x).sum::<f64>()
            })
            .collect()
    };
    let (mut loss, mut right) = (0.0, 0);
    for (sample, &label) in test.labels.iter().enumerate() {
        let input = test.image(sample).iter().map(|&grey| (f64::from(grey) / 255.0 - mean) / std).collect();
        let logits = layer(1, layer(0, input).into_iter().map(f64::tanh).collect());
        loss += logits.iter().map(|logit| logit.exp()).sum::<f64>().ln() - logits[label as usize];
        right += u32::from(argmax(&logits) == label as usize);
    }
    let scored = &sandbox.json("eval run --backend cpu")[0];
    assert!(
        scored["accuracy"] == f64::from(right) / 100.0
            && (scored["loss"].as_f64().unwrap() - loss / 100.0).abs() < 1e-5
    );
}

/// The trained layers under other names and in another type.
fn state_dict(
    ours: &[u8],
    names: [&str; 2],
    dtype: Dtype,
    texts: Option<HashMap<String, String>>,
) -> Vec<u8> {
    let file = SafeTensors::deserialize(ours).unwrap();
    let encode = |value: f32| match dtype {
        Dtype::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
        Dtype::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
        _ => value.to_le_bytes().to_vec(),
    };
    let rename = |name: &str| name.replace("layers.0", names[0]).replace("layers.1", names[1]);
    let tensors: Vec<_> = file
        .tensors()
        .into_iter()
        .map(|(name, view)| {
            (
                rename(&name),
                view.shape().to_vec(),
                floats(&file, &name).into_iter().flat_map(encode).collect::<Vec<u8>>(),
            )
        })
        .collect();
    safetensors::serialize(
        tensors.iter().map(|(name, shape, bytes)| {
            (name.clone(), TensorView::new(dtype, shape.clone(), bytes).unwrap())
        }),
        texts,
    )
    .unwrap()
}

fn pytorch_state_dicts_are_read() {
    let sandbox = trained();
    let (ours, wanted) = (
        sandbox.read("run/model.safetensors"),
        sandbox.json("eval run --backend cpu")[0]["loss"].as_f64().unwrap(),
    );
    let flags = format!(
        "--backend cpu --activation tanh --input-mean {} --input-std {}",
        metadata(&ours)["input_mean"],
        metadata(&ours)["input_std"]
    );
    for (names, dtype, tolerance) in [
        (["0", "2"], Dtype::F32, 1e-9),
        (["fc1", "fc2"], Dtype::F16, 1e-3),
        (["net.2", "net.10"], Dtype::BF16, 1e-2),
        (["input", "head"], Dtype::F32, 1e-9),
    ] {
        sandbox.write("torch.safetensors", state_dict(&ours, names, dtype, None));
        let loss =
            sandbox.json(&format!("eval torch.safetensors --data data {flags}"))[0]["loss"].as_f64().unwrap();
        assert!((loss - wanted).abs() <= tolerance, "{names:?}: {loss} for {wanted}");
    }
    let labels = |line: &str| {
        sandbox.json(line).as_array().unwrap().iter().map(|row| row["label"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(
        labels(&format!("predict torch.safetensors data/t10k-images-idx3-ubyte {flags}")),
        labels("predict run --test-data data")
    );
    sandbox.fails("eval torch.safetensors --data data --input-std 0", 1, &["deviation"]);
}

fn damaged_and_newer_checkpoints_are_refused() {
    let sandbox = trained();
    let ours = sandbox.read("run/model.safetensors");
    let with = |key: &str, value: &str| {
        state_dict(
            &ours,
            ["layers.0", "layers.1"],
            Dtype::F32,
            Some(metadata(&ours).into_iter().chain([(key.into(), value.into())]).collect()),
        )
    };
    let without_checksum = metadata(&ours).into_iter().filter(|(key, _)| key != "checksum").collect();
    let unchecked = state_dict(&ours, ["layers.0", "layers.1"], Dtype::F32, Some(without_checksum));
    let zeros = [0; 80_000];
    let crowd = |shape| TensorView::new(Dtype::F32, shape, &zeros).unwrap();
    let cases = [
        (ours[..ours.len() - 9].to_vec(), "cut off"),
        (Vec::new(), "is empty"),
        (b"PK\x03\x04 a pickle".to_vec(), "torch.save"),
        ([&unchecked[..unchecked.len() - 4], &f32::NAN.to_le_bytes()].concat(), "NaN"),
        (with("format_version", "4"), "format version 4"),
        (with("activation", "swish"), "`swish`"),
        (with("image_height", "7"), "image size"),
        (state_dict(&ours, ["layers.0", "layers.2"], Dtype::F32, Some(metadata(&ours))), "do not fit"),
        (sandbox.read("run/state.safetensors"), "only for resuming"),
        (
            safetensors::serialize(
                [("0.weight", crowd(vec![20_000, 1])), ("0.bias", crowd(vec![20_000]))],
                None,
            )
            .unwrap(),
            "20000 classes",
        ),
    ];
    for (bytes, phrase) in cases {
        sandbox.write("bad.safetensors", bytes);
        sandbox.fails("eval bad.safetensors --backend cpu", 1, &["bad.safetensors", phrase]);
    }
}

fn a_checkpoint_that_does_not_fit_is_named() {
    let sandbox = trained();
    sandbox.write_idx("larger/t10k", &patterns(20, [8, 8], 4));
    sandbox.fails("eval run --backend cpu --data larger", 1, &["run does not fit the data", "6×6", "8×8"]);
    sandbox.fails("predict run larger/t10k-images-idx3-ubyte", 1, &["does not fit", "8×8"]);
    sandbox.write_idx("more/t10k", &patterns(20, [6, 6], 6));
    sandbox.fails("eval run --backend cpu --data more", 1, &["run does not fit the data", "4, 5"]);
    let mut dark = patterns(20, [6, 6], 4);
    dark.pixels = dark.pixels.iter().map(|grey| grey / 3).collect::<Vec<_>>().into();
    sandbox.write_idx("dark/t10k", &dark);
    assert!(sandbox.succeeds("eval run --backend cpu --data dark").stderr.contains("may not fit"));
}

/// Copies the stored files of a version into the sandbox.
macro_rules! fixture {
    ($sandbox:expr, $version:literal: $($file:literal),+) => {
        $($sandbox.write($file, include_bytes!(concat!("../fixtures/", $version, "/", $file)));)+
    };
}

fn version_1_opens_and_resumes() {
    let sandbox = Sandbox::new();
    fixture!(sandbox, "v1": "data.csv", "finished/config.toml", "finished/model.safetensors", "finished/summary.json", "finished/details.json");
    fixture!(sandbox, "v1": "stopped/config.toml", "stopped/state.safetensors", "sweep/sweep.json", "sweep/model.safetensors");
    opens_and_resumes(&sandbox);
}

fn version_2_opens_and_resumes() {
    let sandbox = Sandbox::new();
    fixture!(sandbox, "v2": "data.csv", "finished/config.toml", "finished/model.safetensors", "finished/summary.json", "finished/details.json");
    fixture!(sandbox, "v2": "stopped/config.toml", "stopped/state.safetensors", "sweep/sweep.json", "sweep/model.safetensors");
    assert_eq!(metadata(&sandbox.read("finished/model.safetensors"))["format_version"], "2");
    opens_and_resumes(&sandbox);
}

fn version_3_opens_and_resumes() {
    let sandbox = Sandbox::new();
    fixture!(sandbox, "v3": "data.csv", "finished/config.toml", "finished/model.safetensors", "finished/summary.json", "finished/details.json");
    fixture!(sandbox, "v3": "stopped/config.toml", "stopped/state.safetensors", "sweep/sweep.json", "sweep/model.safetensors");
    assert_eq!(metadata(&sandbox.read("finished/model.safetensors"))["format_version"], "3");
    opens_and_resumes(&sandbox);
}

/// The figures are those that a version gave when it wrote its files.
fn opens_and_resumes(sandbox: &Sandbox) {
    let listed = sandbox.json("runs .");
    assert_eq!([0, 1, 2].map(|row| listed[row]["state"].clone()), ["finished", "stopped", "finished"]);
    sandbox.succeeds("report stopped");
    let stored: serde_json::Value = serde_json::from_slice(&sandbox.read("finished/summary.json")).unwrap();
    let close = |a: &serde_json::Value, b: &serde_json::Value| {
        (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-4
    };
    assert!(close(&sandbox.json("eval finished")[0]["loss"], &stored["test_loss"]));
    sandbox.succeeds("report finished");
    let resumed = sandbox.succeeds("train --resume stopped --json");
    assert!(
        resumed.stderr.contains("resuming at step")
            && close(&resumed.json()["test_loss"], &stored["test_loss"])
    );
    assert_eq!(sandbox.json("sweep --resume sweep --data data.csv").as_array().unwrap().len(), 2);
}

fn the_library_trains_saves_loads_and_predicts() {
    let (sandbox, mut config) = (Sandbox::with_data(), Config::default());
    (config.data, config.backend, config.hidden, config.batch_size) =
        (Some(sandbox.path("data")), Backend::Cpu, vec![12], 16);
    let model = mnist_gpu::train(&config).unwrap();
    model.save(sandbox.path("model.safetensors")).unwrap();
    assert!(Model::load(sandbox.path("model.safetensors")).unwrap() == model);
    let labels: Vec<String> = model
        .predict(&patterns(4, [6, 6], 4).pixels)
        .unwrap()
        .into_iter()
        .map(|prediction| prediction.label)
        .collect();
    assert_eq!(labels, ["0", "1", "2", "3"]);
    assert!(model.predict(&[0; 35]).is_err());
}
