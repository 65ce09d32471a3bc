//! Small networks that train on the chip, against stock Burn and against a launch for each layer.

use mnist_gpu::internal::{Dataset, Device, Start, start};
use mnist_gpu::{Activation, Augment, Config, Optimizer, Precision};

use crate::groups::{assert_as_alone, plans};
use crate::steps::{self, assert_agrees, assert_matches_the_cpu, changed, prepare, small_set, train};
use crate::support::{MNIST, Sandbox, assert_close, gpu, patterns};

crate::tests! {
    Clusters: each_feature_matches_stock_with_one_hidden_layer, each_feature_matches_stock_with_two_hidden_layers,
        a_model_in_a_group_equals_itself_alone, a_run_goes_on_by_either_path,
        only_what_fits_and_gains_takes_it;
}

fn config(change: impl FnOnce(&mut Config)) -> Config {
    steps::config(|c| {
        (c.hidden, c.precision, c.activation) = (vec![37], Precision::Mixed, Activation::Gelu);
        change(c);
    })
}

fn is_on_chip(device: &Device, config: &Config, set: &Dataset) -> bool {
    let (plan, sets) = prepare(config, set);
    start(device, device.mode_of(config).unwrap(), &sets, Start::afresh(&plan)).unwrap().strategy().on_chip
}

fn each_feature_matches_stock_with_one_hidden_layer() {
    each_feature_matches_stock(&[]);
}

fn each_feature_matches_stock_with_two_hidden_layers() {
    each_feature_matches_stock(&[19]);
}

fn each_feature_matches_stock(second_layer: &[usize]) {
    let config = |change: fn(&mut Config)| {
        config(|c| {
            change(c);
            c.hidden.extend(second_layer);
        })
    };
    let all = patterns(900, [7, 9], 16);
    let unequal = all.select((0..900).filter(|&sample| sample < 60 || all.labels[sample] < 2));
    let cases = [
        (config(|c| c.dropout = 0.2), small_set()),
        (
            config(|c| {
                (c.activation, c.optimizer, c.lr, c.balance) =
                    (Activation::Sigmoid, Optimizer::Sgd, 0.05, true)
            }),
            unequal,
        ),
        (
            config(|c| {
                (c.activation, c.batch_size, c.augment, c.hidden) =
                    (Activation::Tanh, 33, Augment::Elastic, vec![5])
            }),
            small_set(),
        ),
        (
            config(|c| (c.hidden, c.batch_size, c.lr, c.label_smoothing) = (vec![128], 64, 2e-4, 0.0)),
            MNIST.train.select(0..1000),
        ),
    ];
    for (config, set) in cases {
        assert!(is_on_chip(&gpu().unwrap(), &config, &set), "{config:?}");
        assert_matches_the_cpu(&config, &set);
    }
    assert_agrees(&config(|c| c.activation = Activation::Relu), &small_set());
}

/// More models than run at once, with and without distortions. One of their settings diverges.
fn a_model_in_a_group_equals_itself_alone() {
    for (hidden, distorted) in [(vec![128], false), (vec![128], true), (vec![100, 30], false)] {
        let mut base =
            config(|c| (c.hidden, c.epochs, c.augment, c.deterministic) = (hidden, 3, Augment::None, true));
        base.batch_size = 60;
        let (plan, sets) = prepare(&base, &MNIST.train.select(0..1030));
        assert_as_alone(&plans(&plan, 8, distorted), &sets, 7, 0.0);
    }
}

fn a_run_goes_on_by_either_path() {
    goes_on_by_either_path(vec![37], 10);
    goes_on_by_either_path(vec![37, 19], 70);
}

fn goes_on_by_either_path(hidden: Vec<usize>, batch: usize) {
    let (config, set, chip) = (
        config(|c| (c.hidden, c.batch_size, c.dropout, c.deterministic) = (hidden, batch, 0.1, true)),
        patterns(23 * batch, [7, 9], 10),
        gpu().unwrap(),
    );
    let layers = changed(gpu().unwrap(), |capabilities| capabilities.clusters = false);
    let ((plan, sets), unbroken) = (prepare(&config, &set), train(&chip, &config, &set, 20).state);
    for (first, second, tolerance) in [(&chip, &chip, 0.0), (&chip, &layers, 2e-2), (&layers, &chip, 2e-2)] {
        let state = train(first, &config, &set, 7).state;
        let mut engine =
            start(second, second.mode_of(&config).unwrap(), &sets, Start::From(&plan, &state)).unwrap();
        engine.advance(7..20).unwrap();
        for (got, wanted) in engine.weights(0).unwrap().values().zip(unbroken.weights.values()) {
            assert_close(got, wanted, tolerance, "weights");
        }
    }
}

fn only_what_fits_and_gains_takes_it() {
    let summary = Sandbox::new().json("train --preset quick --backend GPU");
    assert!(summary["on_chip"] == true && summary["test_accuracy"].as_f64().unwrap() > 0.96, "{summary}");
    let others: [fn(&mut Config); 4] = [
        |c| c.hidden = vec![600],
        |c| c.hidden = vec![20, 20, 20],
        |c| c.batch_size = 512,
        |c| c.precision = Precision::F32,
    ];
    for change in others {
        assert!(!is_on_chip(&gpu().unwrap(), &config(change), &MNIST.train.select(0..600)));
    }
}
