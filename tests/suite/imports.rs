//! What a state dict does not record is established from labelled samples, or the file is refused.

use std::io::Write;

use mnist_gpu::internal::Dataset;
use mnist_gpu::{Activation, Backend, Config, Model, Normalisation, Preset, Samples, Trainer};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::support::{MNIST, Sandbox, noise, patterns, png};

crate::tests! {
    Nothing: each_file_gets_its_own_reading, without_evidence_a_file_is_refused, folders_sorted_as_text_are_recognised,
        layers_without_an_activation_between_them_stay_so, odd_tensors_are_read_or_refused;
}

type Tensor = (String, Vec<usize>, Vec<f32>);

pub fn saved(tensors: &[Tensor]) -> Vec<u8> {
    let views = tensors.iter().map(|(name, shape, values)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

/// A model's tensors under the names of some modules.
pub fn renamed(model: &Model, modules: &[&str]) -> Vec<Tensor> {
    let names = modules.iter().flat_map(|module| ["weight", "bias"].map(|part| format!("{module}.{part}")));
    names
        .zip(model.tensors())
        .map(|(name, tensor)| (name, tensor.shape.clone(), tensor.values.clone()))
        .collect()
}

/// Trains on a set as a PyTorch user would, with a normalisation of their choice.
fn trained(set: &Dataset, activation: Activation, [mean, std]: [f32; 2]) -> Model {
    let (device, mut config) = (burn::tensor::Device::flex(), Config::preset(Preset::Quick));
    let layer = |key: u32, [inputs, outputs]: [usize; 2]| {
        let values: Vec<f32> =
            noise(key, inputs * outputs).iter().map(|value| value / (inputs as f32).sqrt()).collect();
        let weight = burn::tensor::Tensor::from_data(
            burn::tensor::TensorData::new(values, [inputs, outputs]),
            &device,
        );
        burn::nn::Linear { weight: burn::module::Param::from_tensor(weight), bias: None }
    };
    let layers = [layer(1, [set.pixels_each(), 48]), layer(2, [48, set.classes.len()])];
    let start = Model::from_linears(&layers, activation, Normalisation { mean, std }, set.size).unwrap();
    (config.backend, config.label_smoothing, config.no_calibrate, config.replay) =
        (Backend::Cpu, 0.0, true, Some(0));
    config.epochs = (60_000 / set.len()).clamp(2, 40);
    let samples = Samples::new(set.pixels.to_vec(), set.labels.to_vec(), set.size).unwrap();
    Trainer::new(&config).init(&start).samples(samples).run().unwrap().model
}

fn each_file_gets_its_own_reading() {
    let sandbox = Sandbox::new();
    let recipes = [
        (Activation::Relu, [0.0, 1.0]),
        (Activation::Relu, [0.1307, 0.3081]),
        (Activation::Tanh, [0.5, 0.5]),
        (Activation::Sigmoid, [0.1307, 0.3081]),
    ];
    for (at, (activation, normalisation)) in recipes.into_iter().enumerate() {
        let model = trained(&MNIST.train, activation, normalisation);
        model.save(sandbox.path(&format!("ours{at}"))).unwrap();
        let loss = ("criterion.weight".to_owned(), vec![10], vec![1.0; 10]);
        sandbox
            .write(&format!("theirs{at}"), saved(&[renamed(&model, &["fc1", "fc2"]), vec![loss]].concat()));
    }
    let ran = sandbox.succeeds(
        "eval theirs0 theirs1 theirs2 theirs3 ours0 ours1 ours2 ours3 --backend cpu --quiet --json",
    );
    assert!((0..4).all(|at| ran.json()[at]["loss"] == ran.json()[at + 4]["loss"]), "{}", ran.stderr);
    let reading = "theirs2 is a state dict, read with --layers fc1,fc2 --activation tanh --input-mean 0.5 --input-std 0.5";
    assert!(ran.stderr.contains(reading), "{}", ran.stderr);
    assert_eq!(ran.stderr.matches("give --activation gelu").count(), 2, "{}", ran.stderr);
    assert!(!sandbox.succeeds("eval theirs0 --activation relu --backend cpu").stderr.contains("gelu"));

    sandbox.write("digit.png", png(MNIST.train.image(0), [28, 28]));
    for line in [
        "predict theirs2 digit.png",
        "export theirs2 theirs.onnx",
        "train --init theirs2 --limit 100 --replay 100 --epochs 1 --backend cpu --out run",
    ] {
        sandbox.fails(&format!("{line} --quiet"), 0, &[reading]);
    }
    assert_eq!(
        Model::load(sandbox.path("run")).unwrap().normalisation(),
        Normalisation { mean: 0.5, std: 0.5 }
    );
    assert_eq!(Model::load(sandbox.path("theirs2")).unwrap().activation(), Some(Activation::Tanh));
    let wrong = "--activation relu --input-mean 0 --input-std 1";
    sandbox.fails(&format!("eval theirs2 {wrong} --backend cpu"), 0, &[wrong]);
}

fn without_evidence_a_file_is_refused() {
    let sandbox = Sandbox::new();
    let random = |inputs: usize| {
        let layer = |name: &str, shape: [usize; 2]| {
            (format!("{name}.weight"), shape.to_vec(), noise(7, shape[0] * shape[1]))
        };
        saved(&[layer("0", [20, inputs]), layer("2", [10, 20])])
    };
    sandbox.write("random", random(784));
    sandbox.write("small", random(36));
    sandbox.write("digit.png", png(&[9; 36], [6, 6]));
    let flags = "--activation, --input-mean, --input-std";
    for line in
        ["eval random", "export random out.onnx", "train --init random", "studio random --port 0 --no-open"]
    {
        sandbox.fails(line, 2, &["none of the usual settings fits", flags]);
    }
    sandbox.fails("predict small digit.png", 2, &["no labelled samples", flags]);
    sandbox.succeeds("export random out.onnx --activation relu --input-mean 0 --input-std 1");
}

fn folders_sorted_as_text_are_recognised() {
    let (sandbox, mut set) = (Sandbox::new(), patterns(360, [6, 6], 12));
    let model = trained(&set, Activation::Relu, [0.0, 1.0]);
    set.classes.sort();
    sandbox.write_classes("twelve", &set);
    sandbox.write("theirs", saved(&renamed(&model, &["0", "2"])));
    let order = "--class-names 0,1,10,11,2,3,4,5,6,7,8,9";
    let ran = sandbox.fails("eval theirs --data twelve --backend cpu --json", 0, &[order]);
    assert_eq!(ran.json()[0]["accuracy"], 1.0);
    let given = format!("--activation relu --input-mean 0 --input-std 1 {order}");
    assert_eq!(sandbox.json(&format!("eval theirs --data twelve --backend cpu {given}"))[0]["accuracy"], 1.0);
    assert_eq!(
        sandbox.json(&format!("predict theirs twelve/10/002.png --prepare raw {given}"))[0]["label"],
        "10"
    );
}

/// The first layer is split into one that negates each pixel and one that undoes that. A ReLU between them
/// would leave nothing.
fn layers_without_an_activation_between_them_stay_so() {
    let (sandbox, set) = (Sandbox::new(), patterns(300, [6, 6], 4));
    sandbox.write_idx("data/train", &set);
    let model = trained(&set, Activation::Relu, [0.0, 1.0]);
    for (modules, layers) in
        [(["0", "1", "3"], "--layers 0+1,3 "), (["fc1", "fc2", "fc3"], "--layers fc1+fc2,fc3 ")]
    {
        let mut tensors = renamed(&model, &modules[1..]);
        tensors[0].2.iter_mut().for_each(|weight| *weight = -*weight);
        let negation = (0..36 * 36).map(|at| -f32::from(at % 37 == 0)).collect();
        tensors.push((format!("{}.weight", modules[0]), vec![36, 36], negation));
        sandbox.write("theirs", saved(&tensors));
        let ran = sandbox.fails("eval theirs --data data --backend cpu --json", 0, &[layers]);
        assert_eq!(ran.json()[0]["accuracy"], 1.0);
    }
}

/// A file of `torch.save` with a weight of [[1], [-1]], which `more` may follow with other entries.
fn torch_file(metadata: &[u8], more: &[u8], extra_entry: &str) -> Vec<u8> {
    let weight = b"U\x06weightctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x02tQK\x00K\x02K\x01\x86K\x01K\x01\x86\x89}";
    let pickle = [b"\x80\x02}(", &weight[..], metadata, b"tR", more, b"u."].concat();
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in
        [("data.pkl", &pickle[..]), ("data/0", bytemuck::cast_slice(&[1.0f32, -1.0])), (extra_entry, b"")]
    {
        archive.start_file(format!("model/{name}"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn odd_tensors_are_read_or_refused() {
    let (sandbox, mut config) = (Sandbox::new(), Config::default());
    (config.input_mean, config.input_std) = (Some(0.0), Some(1.0));
    let read = |bytes| {
        Model::import(sandbox.write("model.pth", bytes), &config)
            .map(|model| model.tensors()[0].values.clone())
    };
    assert_eq!(read(torch_file(b"", b"", "version")).unwrap(), [1.0, -1.0]);
    assert_eq!(read(torch_file(b"}U\x03neg\x88s", b"", "version")).unwrap(), [-1.0, 1.0]);
    let listed = read(torch_file(b"", b"U\x04bias](K\x01K\x02e", "version")).unwrap_err().to_string();
    assert!(listed.contains("`bias`") && listed.contains("not lists"), "{listed}");
    assert!(read(torch_file(b"", b"", "constants.pkl")).unwrap_err().to_string().contains("torch.jit.load"));
}
