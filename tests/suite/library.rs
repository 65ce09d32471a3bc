//! The library: arrays in, a callback, and networks to and from Burn.

use std::ops::ControlFlow;

use burn::nn::LinearConfig;
use burn::tensor::{Device, Tensor, TensorData, activation};
use mnist_gpu::{Activation, Augment, Backend, Config, Model, Normalisation, Predictor, Samples, Trainer};

use crate::support::{Sandbox, assert_close, backend, patterns};

crate::tests! {
    Nothing: arrays_are_trained_on_under_a_callback, a_model_goes_to_burn_and_back, bad_arrays_and_layers_are_refused, classes_are_matched_by_name;
    Gpu: a_predictor_on_the_gpu_answers_as_the_cpu;
}

fn config() -> Config {
    let mut config = Config::default();
    (config.backend, config.hidden, config.batch_size, config.augment) =
        (Backend::Cpu, vec![12, 7], 16, Augment::None);
    config
}

fn samples() -> Samples {
    let set = patterns(300, [5, 6], 3);
    Samples::new(set.pixels.to_vec(), set.labels.to_vec(), set.size).unwrap()
}

fn trained() -> Model {
    Trainer::new(&config()).samples(samples().with_classes(["c", "a", "b"]).unwrap()).run().unwrap().model
}

fn labels(model: &Model) -> Vec<String> {
    model.predict(&patterns(3, [5, 6], 3).pixels).unwrap().into_iter().map(|answer| answer.label).collect()
}

fn arrays_are_trained_on_under_a_callback() {
    let (config, mut seen) = (config(), Vec::new());
    let watched = Trainer::new(&config).samples(samples()).on_epoch(|epoch| {
        seen.push(*epoch);
        if epoch.number == 4 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let stopped = watched.run().unwrap();
    assert!(stopped.history == seen && seen.len() == 4 && seen[3].train_loss < seen[0].train_loss);
    assert_eq!(seen[3].validation_accuracy, Some(1.0));
    assert_eq!(labels(&stopped.model), ["0", "1", "2"]);
    let shapes: Vec<_> =
        stopped.model.tensors().iter().map(|tensor| (tensor.name.as_str(), &tensor.shape[..])).collect();
    assert_eq!(shapes[2..4], [("layers.1.weight", &[7, 12][..]), ("layers.1.bias", &[7])]);
}

fn a_model_goes_to_burn_and_back() {
    let (model, set, device) = (trained(), patterns(9, [5, 6], 3), Device::flex().autodiff());
    let module = model.to_burn(&device);
    let pixels: Vec<f32> = set.pixels.iter().map(|&grey| f32::from(grey) / 255.0).collect();
    let logits = module.forward(Tensor::from_data(TensorData::new(pixels, [9, 30]), &device));
    let shares: Vec<f32> = activation::softmax(logits.clone(), 1).into_data().into_vec().unwrap();
    let wanted: Vec<f64> =
        model.predict(&set.pixels).unwrap().into_iter().flat_map(|answer| answer.probabilities).collect();
    assert_close(&shares, &wanted, 1e-5, "probabilities");
    assert!(module.linears()[0].weight.val().grad(&logits.sum().backward()).is_some());

    let back =
        Model::from_linears(module.linears(), Activation::Relu, model.normalisation(), [5, 6]).unwrap();
    assert!(back.tensors() == model.tensors());
    assert_eq!(labels(&back.with_classes(["x", "y", "z"]).unwrap()), ["x", "y", "z"]);
}

fn bad_arrays_and_layers_are_refused() {
    let message = |error: Option<mnist_gpu::Error>| error.unwrap().to_string();
    assert!(message(Samples::new(vec![0; 7], vec![0, 1], [2, 2]).err()).contains("whole number"));
    assert!(message(Samples::new(vec![0; 8], vec![0, 1], [0, 2]).err()).contains("whole number"));
    assert!(message(Samples::new(vec![0; 8], vec![0], [2, 2]).err()).contains("2 images and 1 labels"));
    assert!(message(Samples::new(vec![0; 8], vec![0, u32::MAX], [2, 2]).err()).contains("limit"));
    assert!(message(samples().with_classes(["a", "b"]).err()).contains("label 2"));
    assert!(message(samples().with_classes(["a", "b", "a"]).err()).contains("differ"));

    let layer = |inputs, outputs| LinearConfig::new(inputs, outputs).with_bias(false).init(&Device::flex());
    let made = |layers: &[_], std| {
        Model::from_linears(layers, Activation::Tanh, Normalisation { mean: 0.0, std }, [2, 3])
    };
    assert!(message(made(&[layer(6, 4), layer(5, 2)], 1.0).err()).contains("[5, 2]"));
    assert!(
        made(&[], 1.0).is_err() && made(&[layer(7, 2)], 1.0).is_err() && made(&[layer(6, 2)], 0.0).is_err()
    );
    let small = made(&[layer(6, 2)], 1.0).unwrap();
    assert!(message(Trainer::new(&config()).init(&small).samples(samples()).run().err()).contains("2×3"));
}

/// The data's classes are sorted, and are only two of the model's, which are not.
fn classes_are_matched_by_name() {
    let (sandbox, model, mut set) = (Sandbox::new(), trained(), patterns(60, [5, 6], 2));
    set.classes = model.classes()[..2].to_vec();
    let mut config = config();
    (config.data, config.lr, config.epochs) =
        (Some(sandbox.write("data.csv", crate::support::csv(&set))), 1e-3, 5);
    let continued = Trainer::new(&config).init(&model).run().unwrap().model;
    assert_eq!(continued.classes(), ["c", "a", "b"]);
    assert_eq!(labels(&continued), ["c", "a", "b"]);
}

fn a_predictor_on_the_gpu_answers_as_the_cpu() {
    let model = trained();
    let predictor = Predictor::new(&model, backend()).unwrap();
    for count in [1, 1500, 3] {
        let pixels = patterns(count, [5, 6], 3).pixels;
        let [got, wanted] = [predictor.predict(&pixels), model.predict(&pixels)].map(|answers| {
            answers.unwrap().into_iter().flat_map(|answer| answer.probabilities).collect::<Vec<_>>()
        });
        assert_close(&got, &wanted, 1e-5, "probabilities");
    }
}
