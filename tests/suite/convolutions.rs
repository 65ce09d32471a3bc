//! Networks with convolutions: the engines against stock Burn on the CPU, and every command.

use burn::tensor::{Tensor, TensorData};
use mnist_gpu::ConvLayer::{Filters, Pool};
use mnist_gpu::internal::{Accumulation, Dataset, Device, Start, start};
use mnist_gpu::{
    Activation, Augment, Backend, Config, ConvLayer, Engine, Model, Optimizer, Precision, Preset,
};
use safetensors::SafeTensors;

use crate::steps::{
    self, assert_agrees, assert_agrees_on, assert_matches_the_cpu, assert_matches_the_cpu_on, changed,
    prepare, train,
};
use crate::support::{MNIST, Sandbox, TINY, assert_close, csv, gpu, patterns};

crate::tests! {
    Nothing: every_command_takes_them, a_network_that_cannot_be_built_is_refused, a_sweep_holds_an_mlp_against_a_cnn,
        the_library_hands_them_to_burn, damaged_checkpoints_are_refused, fused_matches_stock_on_the_cpu;
    Gpu: fused_matches_stock, ties_in_pooling_go_as_in_burn, micro_batches_add_up_in_order_or_not, burns_engines_match_the_cpu,
        the_module_shows_the_fused_weights, a_gpu_trains_scores_and_times_them;
    TensorCores: mixed_precision_agrees;
    Hardware: the_presets_agree_and_repeat_themselves;
}

const CNN: &str = "--conv 5,pool,7";

fn config(conv: &[ConvLayer], change: impl FnOnce(&mut Config)) -> Config {
    steps::config(|c| {
        (c.conv, c.hidden, c.batch_size, c.epochs, c.lr) = (conv.into(), vec![11], 50, 7, 1e-3);
        change(c);
    })
}

/// Odd, not square, and with a short last batch.
fn set() -> Dataset {
    patterns(130, [7, 9], 10)
}

fn fused_matches_stock() {
    fused_matches_stock_on(&gpu().unwrap());
}

fn fused_matches_stock_on_the_cpu() {
    let cpu = Device::cpu();
    fused_matches_stock_on(&cpu);
    ties_in_pooling_go_as_in_burn_on(&cpu);
    let sliced = |c: &mut Config| (c.kernel, c.batch_size, c.accumulate, c.deterministic) = (7, 64, 2, true);
    assert_matches_the_cpu_on(&cpu, &config(&[Filters(3), Pool, Pool, Filters(4)], sliced), &set());
}

fn fused_matches_stock_on(device: &Device) {
    let check = |config: Config, set: Dataset| assert_matches_the_cpu_on(device, &config, &set);
    check(config(&[Filters(5), Pool, Filters(19), Pool], |c| c.dropout = 0.2), set());
    let gelu = |c: &mut Config| (c.activation, c.hidden, c.kernel) = (Activation::Gelu, vec![], 5);
    check(config(&[Filters(3), Filters(5), Pool, Pool], gelu), set());
    let textbook =
        |c: &mut Config| (c.activation, c.optimizer, c.lr) = (Activation::Sigmoid, Optimizer::Sgd, 0.1);
    check(config(&[Filters(5), Pool, Filters(3)], textbook), patterns(130, [6, 5], 19));
    check(config(&[Filters(1)], |c| (c.activation, c.kernel) = (Activation::Tanh, 1)), set());
}

fn ties_in_pooling_go_as_in_burn() {
    ties_in_pooling_go_as_in_burn_on(&gpu().unwrap());
}

/// On a plain background all four sums of a window are equal, and the corner that wins decides where the delta goes.
fn ties_in_pooling_go_as_in_burn_on(device: &Device) {
    let mut set = patterns(130, [10, 12], 4);
    let is_ink = |at: usize| at % 12 < 3 && at / 12 % 10 < 4;
    set.pixels = set
        .pixels
        .iter()
        .enumerate()
        .map(|(at, &grey)| if is_ink(at) { grey } else { 0 })
        .collect::<Vec<_>>()
        .into();
    let undistorted = |c: &mut Config| (c.augment, c.activation) = (Augment::None, Activation::Tanh);
    assert_matches_the_cpu_on(device, &config(&[Filters(3), Filters(5), Pool], undistorted), &set);
}

fn micro_batches_add_up_in_order_or_not() {
    let parts = |deterministic| {
        config(&[Filters(5), Pool, Filters(19), Pool], |c| {
            (c.batch_size, c.accumulate, c.deterministic) = (25, 2, deterministic)
        })
    };
    let (device, webgpu) = (
        gpu().unwrap(),
        changed(gpu().unwrap(), |capabilities| {
            (capabilities.max_buffers, capabilities.float_atomics) = (7, false)
        }),
    );
    assert_matches_the_cpu(&parts(false), &set());
    assert_matches_the_cpu_on(&webgpu, &parts(false), &set());
    let [first, second] = [(); 2].map(|()| train(&device, &parts(true), &set(), 6));
    assert!(first.state == second.state && first.accumulation == Accumulation::Ordered);
}

fn burns_engines_match_the_cpu() {
    for engine in [Engine::Autodiff, Engine::Stock] {
        assert_agrees(
            &config(&[Filters(5), Pool, Filters(3)], |c| {
                (c.engine, c.activation) = (Some(engine), Activation::Tanh)
            }),
            &set(),
        );
    }
}

fn mixed_precision_agrees() {
    let t4 = changed(gpu().unwrap(), |capabilities| {
        (
            capabilities.tensor_cores.bf16,
            capabilities.mma,
            capabilities.cp_async,
            capabilities.tma,
            capabilities.wgmma,
        ) = Default::default()
    });
    for device in [gpu().unwrap(), t4] {
        let mixed =
            |activation| move |c: &mut Config| (c.precision, c.activation) = (Precision::Mixed, activation);
        assert_agrees_on(
            &device,
            &config(&[Filters(5), Pool, Filters(19), Pool], mixed(Activation::Relu)),
            &set(),
        );
        assert_matches_the_cpu_on(
            &device,
            &config(&[Filters(5), Filters(19)], mixed(Activation::Gelu)),
            &set(),
        );
    }
}

fn the_presets_agree_and_repeat_themselves() {
    for preset in [Preset::Lenet, Preset::Cnn, Preset::CnnRecord] {
        let (mut config, set) = (Config::preset(preset), MNIST.train.select(0..2000));
        assert_agrees(&config, &set);
        config.deterministic = true;
        let replayed = train(&gpu().unwrap(), &config, &set, 40).state;
        assert!(
            replayed
                == train(
                    &changed(gpu().unwrap(), |capabilities| capabilities.graphs = false),
                    &config,
                    &set,
                    40
                )
                .state
        );
    }
}

fn images(set: &Dataset, device: &burn::tensor::Device) -> Tensor<2> {
    let pixels: Vec<f32> = set.pixels.iter().map(|&grey| f32::from(grey) / 255.0).collect();
    Tensor::from_data(TensorData::new(pixels, [set.len(), set.pixels_each()]), device)
}

fn the_module_shows_the_fused_weights() {
    let (device, config) = (gpu().unwrap(), config(&[Filters(5), Pool, Filters(3)], |_| ()));
    let (plan, sets) = prepare(&config, &set());
    let mut engine = start(&device, device.mode_of(&config).unwrap(), &sets, Start::afresh(&plan)).unwrap();
    engine.advance(0..2).unwrap();
    let (module, wanted) =
        (engine.module(0).unwrap(), plan.model(engine.result(0).unwrap()).to_burn(&device.burn()));
    let [got, wanted] =
        [module, wanted].map(|module| device.read([module.forward(images(&set(), &device.burn()))]).unwrap());
    assert_close(&got[0], &wanted[0], 1e-3, "logits");
}

fn the_library_hands_them_to_burn() {
    let (sandbox, mut config) = (Sandbox::with_data(), config(&[Filters(5), Pool], |c| c.lr = 0.01));
    (config.data, config.backend) = (Some(sandbox.path("data")), Backend::Cpu);
    let (model, set, device) =
        (mnist_gpu::train(&config).unwrap(), patterns(4, [6, 6], 4), burn::tensor::Device::flex().autodiff());
    model.save(sandbox.path("model.safetensors")).unwrap();
    assert!(Model::load(sandbox.path("model.safetensors")).unwrap() == model && model.conv() == config.conv);
    let module = model.to_burn(&device);
    let shares = burn::tensor::activation::softmax(module.forward(images(&set, &device)), 1);
    let wanted: Vec<f64> =
        model.predict(&set.pixels).unwrap().into_iter().flat_map(|answer| answer.probabilities).collect();
    assert_close(&shares.to_data().into_vec::<f32>().unwrap(), &wanted, 1e-5, "probabilities");
    let gradients = shares.square().sum().backward();
    assert_eq!(module.convolutions()[0].weight.val().grad(&gradients).unwrap().dims(), [5, 1, 3, 3]);
}

fn metadata(sandbox: &Sandbox, file: &str, key: &str) -> String {
    SafeTensors::read_metadata(&sandbox.read(file)).unwrap().1.metadata().as_ref().unwrap()[key].clone()
}

fn every_command_takes_them() {
    let sandbox = Sandbox::with_data();
    let ran = sandbox
        .succeeds(&format!("train {TINY} {CNN} --kernel 5 --backend cpu --deterministic --out run --json"));
    assert!(ran.stderr.contains("6×6-5c5-pool-7c5-12-4, 1,832 parameters"), "{}", ran.stderr);
    assert!(ran.json()["test_accuracy"].as_f64().unwrap() > 0.9);
    for file in ["run/model.safetensors", "run/state.safetensors"] {
        assert_eq!(metadata(&sandbox, file, "format_version"), "2");
    }
    assert_eq!(metadata(&sandbox, "run/model.safetensors", "conv"), "5,pool,7");
    assert!(sandbox.text("run/report.html").contains("Its 5 filters"));
    assert_eq!(sandbox.json("eval run --backend cpu")[0]["accuracy"], ran.json()["test_accuracy"]);
    sandbox.write("table.csv", csv(&patterns(4, [6, 6], 4)));
    assert_eq!(sandbox.json("predict run table.csv")[3]["label"], "3");
    sandbox.succeeds("train --config run/config.toml --out again");
    assert!(sandbox.read("again/model.safetensors") == sandbox.read("run/model.safetensors"));
    sandbox.succeeds("train --init run --data data --epochs 1 --backend cpu --out tuned");
    assert_eq!(metadata(&sandbox, "tuned/model.safetensors", "conv"), "5,pool,7");
    for flag in ["--conv 5", "--conv none", "--kernel 3"] {
        sandbox.fails(&format!("train --init run --data data --backend cpu {flag}"), 2, &["contradicts"]);
        sandbox.fails(&format!("train --resume run {flag}"), 2, &["contradicts"]);
    }
}

fn a_gpu_trains_scores_and_times_them() {
    let sandbox = Sandbox::with_data();
    let trained = sandbox.json(&format!("train {TINY} {CNN} --backend GPU --out run"));
    let scored = &sandbox.json("eval run --backend GPU")[0];
    assert_close(
        &[scored["loss"].as_f64().unwrap()],
        &[trained["test_loss"].as_f64().unwrap()],
        1e-4,
        "loss",
    );
    assert_eq!(
        sandbox.json(&format!("compare {TINY} {CNN} --backend GPU --engine fused"))[0]["agrees"],
        true
    );
    let bench = format!("bench step --data data {CNN} --hidden 12 --batch-size 64 --backend GPU");
    assert_eq!(sandbox.json(&bench)[0]["network"], "6×6-5c3-pool-7c3-12-4");
    assert_eq!(sandbox.json(&format!("{bench} --models 2"))[0]["agrees"], true);
}

fn a_sweep_holds_an_mlp_against_a_cnn() {
    let sandbox = Sandbox::with_data();
    let rows =
        sandbox.json(&format!("sweep {TINY} --backend cpu --vary conv=none,5xpool --seeds 2 --out sweep"));
    assert_eq!(rows.as_array().unwrap().len(), 2);
    assert!(sandbox.text("sweep/sweep.json").contains("\"format_version\": 2"));
    assert_eq!(sandbox.json("sweep --resume sweep --seeds 3")[1]["seeds"], 3);
}

fn a_network_that_cannot_be_built_is_refused() {
    let sandbox = Sandbox::with_data();
    sandbox.write("rows.csv", csv(&patterns(50, [1, 35], 4)));
    sandbox.write("bad.toml", "conv = [8, \"maxpool\"]");
    for (flags, phrase) in [
        ("--data data --conv 4,pool,pool,pool", "pools 6×6 images to nothing"),
        ("--data rows.csv --conv 4", "no known shape"),
        ("--conv pool,4", "must follow a convolution"),
        ("--conv 0", "--conv cannot be 0"),
        ("--conv 8,maxpool", "the word pool"),
        ("--config bad.toml", "not a valid configuration"),
        ("--conv 4 --kernel 4", "odd number"),
        ("--conv 4096", "too large"),
    ] {
        sandbox.fails(&format!("train --backend cpu {flags} --out run"), 2, &[phrase]);
        assert!(!sandbox.path("run").exists());
    }
    sandbox.fails(
        "train --backend cpu --conv 4096 --hidden none --batch-size 50000",
        1,
        &["too large for", "--conv"],
    );
    assert!(
        sandbox
            .succeeds(&format!("train {TINY} --backend cpu --kernel 5"))
            .stderr
            .contains("--kernel is ignored")
    );
}

fn damaged_checkpoints_are_refused() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} {CNN} --backend cpu --out run"));
    let bytes = sandbox.read("run/model.safetensors");
    let at = bytes.windows(8).position(|window| window == b"5,pool,7").unwrap();
    for conv in ["5,pool,8", "pool,5,7", "5,7     ", "5,pull,7"] {
        let mut bytes = bytes.clone();
        bytes[at..at + 8].copy_from_slice(conv.as_bytes());
        sandbox.write("bad.safetensors", bytes);
        sandbox.fails("eval bad.safetensors --backend cpu", 1, &["not a usable checkpoint"]);
    }
}
