//! The engines against each other, with the stock engine on the CPU as the reference.

use mnist_gpu::internal::agreement::{Agreement, Evidence};
use mnist_gpu::internal::{Accumulation, Dataset, Device, host_input};
use mnist_gpu::{Activation, Augment, Config, Engine, Optimizer, Precision, Schedule};
use mnist_gpu_kernels::Element;
use mnist_gpu_kernels::batch::{Distortion, Recipe};
use mnist_gpu_kernels::reference::batch;

use crate::steps::{
    assert_agrees, assert_agrees_on, assert_matches_the_cpu, assert_matches_the_cpu_on, assert_same, changed,
    config, prepare, reference, small_set, train,
};
use crate::support::{MNIST, Ran, Sandbox, assert_close, gpu, patterns};

crate::tests! {
    Nothing: a_wrong_result_does_not_agree, the_cpus_inputs_match_f64, slices_and_blocks_on_the_cpu_change_nothing,
        fused_matches_stock_on_the_cpu;
    Gpu: fused_matches_stock_for_each_optimizer_and_activation, fused_matches_stock_on_odd_batches_and_networks,
        autodiff_and_stock_on_the_gpu_match_the_cpu, ordered_micro_batches_match_one_batch, masks_and_distortions_change_from_step_to_step,
        the_default_model_agrees_with_dropout_and_distortions, a_set_past_the_buffer_limit_trains_the_same, eight_buffers_a_kernel_are_enough,
        textbook_settings_match_in_every_engine;
    Atomics: atomic_micro_batches_match_one_batch, a_large_batch_is_sliced_and_summed_atomically;
    TensorCores: mixed_precision_agrees;
    F16: f16_agrees_as_bf16_does, a_very_rare_class_is_balanced_in_f16;
    Graphs: graph_replay_equals_direct_launches;
    Hardware: the_benchmarks_workloads_agree, a_busy_device_repeats_itself_bit_for_bit, a_very_deep_network_agrees;
}

fn fused_matches_stock_for_each_optimizer_and_activation() {
    each_optimizer_and_activation_matches_on(&gpu().unwrap());
}

fn fused_matches_stock_on_odd_batches_and_networks() {
    odd_batches_and_networks_match_on(&gpu().unwrap());
}

fn fused_matches_stock_on_the_cpu() {
    let cpu = Device::cpu();
    each_optimizer_and_activation_matches_on(&cpu);
    odd_batches_and_networks_match_on(&cpu);
    let all = patterns(900, [7, 9], 10);
    let unequal = all.select((0..900).filter(|&sample| sample < 60 || all.labels[sample] < 2));
    let balanced = config(|c| (c.balance, c.batch_size, c.accumulate, c.dropout) = (true, 70, 2, 0.2));
    assert_matches_the_cpu_on(&cpu, &balanced, &unequal);
}

fn each_optimizer_and_activation_matches_on(device: &Device) {
    for (optimizer, lr) in [(Optimizer::AdamW, 2e-3), (Optimizer::Sgd, 0.05)] {
        for activation in [Activation::Relu, Activation::Gelu, Activation::Tanh, Activation::Sigmoid] {
            let config =
                config(|c| (c.optimizer, c.lr, c.activation, c.dropout) = (optimizer, lr, activation, 0.2));
            assert_matches_the_cpu_on(device, &config, &small_set());
        }
    }
}

fn odd_batches_and_networks_match_on(device: &Device) {
    let check = |config: Config, set: Dataset| assert_matches_the_cpu_on(device, &config, &set);
    check(config(|c| (c.batch_size, c.schedule) = (1, Schedule::Constant)), small_set());
    check(config(|c| (c.hidden, c.augment) = (vec![], Augment::Elastic)), small_set());
    check(config(|c| (c.hidden, c.schedule) = (vec![65, 1, 7], Schedule::Cosine)), small_set());
    check(config(|c| c.hidden = vec![19]), patterns(130, [32, 32], 62));
}

fn autodiff_and_stock_on_the_gpu_match_the_cpu() {
    for engine in [Engine::Autodiff, Engine::Stock] {
        assert_matches_the_cpu(
            &config(|c| (c.engine, c.activation, c.dropout) = (Some(engine), Activation::Gelu, 0.2)),
            &small_set(),
        );
    }
    assert_matches_the_cpu(
        &config(|c| {
            (c.engine, c.optimizer, c.batch_size, c.accumulate) =
                (Some(Engine::Autodiff), Optimizer::Sgd, 50, 2)
        }),
        &small_set(),
    );
}

/// With 10 classes the loss is in the fused head, and with 20 in a kernel of its own.
fn textbook_settings_match_in_every_engine() {
    for (engine, classes) in
        [(Engine::Fused, 10), (Engine::Fused, 20), (Engine::Autodiff, 10), (Engine::Stock, 10)]
    {
        let all = patterns(900, [7, 9], classes);
        let unequal = all.select((0..900).filter(|&sample| sample < 60 || all.labels[sample] < 2));
        let config = config(|c| {
            (c.engine, c.activation, c.balance) = (Some(engine), Activation::Sigmoid, true);
            (c.optimizer, c.momentum, c.lr) = (Optimizer::Sgd, 0.0, 0.5);
        });
        assert_matches_the_cpu(&config, &unequal);
    }
}

fn mixed_precision_agrees_on(device: &Device, engine: Engine) {
    let mixed = |change: fn(&mut Config)| {
        let mut config = config(change);
        (config.engine, config.precision) = (Some(engine), Precision::Mixed);
        config
    };
    assert_agrees_on(device, &mixed(|_| ()), &small_set());
    assert_matches_the_cpu_on(device, &mixed(|c| c.activation = Activation::Gelu), &small_set());
    assert_agrees_on(
        device,
        &mixed(|c| (c.activation, c.balance) = (Activation::Sigmoid, true)),
        &small_set(),
    );
    assert_agrees_on(
        device,
        &mixed(|c| (c.batch_size, c.accumulate) = (25, 4)),
        &patterns(130, [32, 32], 62),
    );
}

/// With a launch for each layer. These networks would otherwise train on the chip, which has tests of its own.
fn mixed_precision_agrees() {
    let device = changed(gpu().unwrap(), |capabilities| capabilities.clusters = false);
    [Engine::Fused, Engine::Autodiff]
        .into_iter()
        .for_each(|engine| mixed_precision_agrees_on(&device, engine));
}

/// On the paths of a T4. Burn's operations ask the device afresh, so they need a process of their own.
fn f16_agrees_as_bf16_does() {
    let t4 = changed(gpu().unwrap(), |capabilities| {
        (
            capabilities.tensor_cores.bf16,
            capabilities.mma,
            capabilities.cp_async,
            capabilities.tma,
            capabilities.wgmma,
        ) = Default::default();
    });
    assert_eq!(t4.mode(None, Precision::Auto).unwrap().element, Element::F16);
    mixed_precision_agrees_on(&t4, Engine::Fused);
    benchmarks_workloads_agree_on(&t4);
    let sandbox = Sandbox::new();
    let mut compare = sandbox
        .command("compare --backend GPU --engine autodiff --precision mixed --limit 3000 --epochs 1 --json");
    assert_eq!(
        Ran::of(compare.env("MNIST_GPU_DISABLE", "bf16,mma,async-copies")).expect(0, &[]).json()[0]["agrees"],
        true
    );
}

/// The one sample of class 1 weighs 1,500 times as much as an average one.
fn a_very_rare_class_is_balanced_in_f16() {
    let (sandbox, all) = (Sandbox::new(), patterns(6100, [6, 6], 2));
    let is_kept = |&sample: &usize| sample == 1 || all.labels[sample] == 0;
    sandbox.write_idx("data/train", &all.select((0..all.len()).filter(is_kept)));
    sandbox.write_idx("data/t10k", &all.select(0..200));
    let mut train = sandbox.command(&format!(
        "train {} --backend GPU --precision mixed --balance --validation 0 --json",
        crate::support::TINY
    ));
    let summary = Ran::of(train.env("MNIST_GPU_DISABLE", "bf16")).expect(0, &[]).json();
    assert!(summary["operands"] == "f16" && summary["test_accuracy"].as_f64().unwrap() > 0.9, "{summary}");
}

fn eight_buffers_a_kernel_are_enough() {
    assert_matches_the_cpu_on(
        &changed(gpu().unwrap(), |capabilities| capabilities.max_buffers = 7),
        &config(|c| c.dropout = 0.2),
        &small_set(),
    );
}

fn the_cpus_inputs_match_f64() {
    let affine = Distortion { rotation: 0.3, zoom: 0.2, shift: 4.5, elastic: 0.0 };
    for size in [[9, 13], [28, 28], [2, 1]] {
        let set = patterns(20, size, 5);
        for distortion in [None, Some((7, affine)), Some((9, Distortion { elastic: 1.0, ..affine }))] {
            let recipe = Recipe { shuffle: None, distortion, mean: 0.2, std: 0.4 };
            for sample in 0..set.len() {
                let mut got = vec![f32::NAN; set.pixels_each()];
                host_input(&recipe, sample, set.image(sample), size, &mut got);
                assert_close(
                    &got,
                    &batch::input(&recipe, sample, set.image(sample), size),
                    2e-5,
                    &format!("{recipe:?}"),
                );
            }
        }
    }
}

/// Four slices and several blocks of the optimizer on any machine, against one slice of one
/// micro-batch after another; and the same bits with any number of threads.
fn slices_and_blocks_on_the_cpu_change_nothing() {
    let cases =
        [Engine::Fused, Engine::Stock].map(|engine| [(engine, Optimizer::AdamW), (engine, Optimizer::Sgd)]);
    for (engine, optimizer) in cases.concat() {
        let run = |threads, batch_size, accumulate| {
            let config = config(|c| {
                (c.hidden, c.optimizer, c.activation, c.dropout) =
                    (vec![700, 130], optimizer, Activation::Tanh, 0.2);
                (c.batch_size, c.accumulate, c.deterministic) = (batch_size, accumulate, true);
                c.engine = Some(engine);
            });
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            (pool.install(|| train(&Device::cpu(), &config, &small_set(), 6)), config)
        };
        let (sliced, config) = run(3, 150, 1);
        assert_same(&sliced, &run(1, 50, 3).0, 1e-4, &config);
        assert!(sliced.state == run(1, 150, 1).0.state);
    }
}

fn micro_batches_match_one_batch(deterministic: bool, wanted: Accumulation) {
    let (device, whole) = (gpu().unwrap(), config(|c| c.dropout = 0.2));
    let parts =
        config(|c| (c.dropout, c.batch_size, c.accumulate, c.deterministic) = (0.2, 25, 4, deterministic));
    let (got, one) = (train(&device, &parts, &small_set(), 20), train(&device, &whole, &small_set(), 20));
    assert_eq!((got.accumulation, one.accumulation), (wanted, Accumulation::None));
    assert_same(&got, &one, 1e-4, &parts);
    assert_same(&reference(&parts, &small_set(), 20), &one, 1e-4, &parts);
}

fn ordered_micro_batches_match_one_batch() {
    micro_batches_match_one_batch(true, Accumulation::Ordered);
}

fn atomic_micro_batches_match_one_batch() {
    micro_batches_match_one_batch(false, Accumulation::Atomic);
}

fn a_large_batch_is_sliced_and_summed_atomically() {
    let set = patterns(2000, [7, 9], 10);
    for (deterministic, wanted) in [(false, Accumulation::Atomic), (true, Accumulation::Ordered)] {
        let config = config(|c| {
            (c.batch_size, c.deterministic, c.activation) = (1600, deterministic, Activation::Tanh)
        });
        let got = train(&gpu().unwrap(), &config, &set, 4);
        assert_eq!(got.accumulation, wanted);
        assert_same(&got, &reference(&config, &set, 4), 1e-4, &config);
    }
}

/// With the weights held still and one batch an epoch, only a new mask or distortion can move the loss.
fn masks_and_distortions_change_from_step_to_step() {
    let losses = |dropout, augment| {
        let config = config(|c| {
            (c.lr, c.dropout, c.augment, c.epochs, c.precision) =
                (1e-30, dropout, augment, 3, Precision::Auto)
        });
        train(&gpu().unwrap(), &config, &patterns(20, [7, 9], 10), 3).losses
    };
    let changes =
        |losses: Vec<f64>| [(0, 1), (1, 2), (0, 2)].map(|(a, b)| (losses[a] - losses[b]).abs() > 1e-5);
    assert_eq!(changes(losses(0.0, Augment::None)), [false; 3]);
    assert_eq!(changes(losses(0.5, Augment::None)), [true; 3]);
    assert_eq!(changes(losses(0.0, Augment::Elastic)), [true; 3]);
}

/// In mixed precision where there are tensor cores.
fn the_default_model_agrees_with_dropout_and_distortions() {
    let (mut config, software) = (Config::default(), gpu().unwrap().software);
    (config.dropout, config.batch_size, config.epochs) =
        (0.1, if software { 64 } else { 512 }, if software { 1 } else { 10 });
    assert_agrees(&config, &MNIST.train.select(0..if software { 100 } else { 3000 }));
}

/// The default model as it ships, for three epochs of several chunks and a short batch each.
fn graph_replay_equals_direct_launches() {
    let mut config = Config::default();
    (config.dropout, config.epochs) = (0.1, 3);
    let mut set = MNIST.train.select(0..21_777);
    if gpu().unwrap().software {
        // An epoch still has two chunks, the second of them shorter.
        (config.hidden, config.batch_size, config.lr, set) =
            (vec![24, 12], 5, 0.01, patterns(653, [7, 9], 4));
    }
    let replayed = train(&gpu().unwrap(), &config, &set, usize::MAX);
    let direct = train(
        &changed(gpu().unwrap(), |capabilities| capabilities.graphs = false),
        &config,
        &set,
        usize::MAX,
    );
    assert!(replayed.graph_replay && !direct.graph_replay);
    assert_eq!(replayed.losses, direct.losses);
    assert!(replayed.state == direct.state);
    assert!(replayed.losses.last().unwrap() < &0.3);
}

fn a_set_past_the_buffer_limit_trains_the_same() {
    let (set, config) = (patterns(100_000, [8, 8], 10), config(|_| ()));
    let cramped = changed(gpu().unwrap(), |capabilities| capabilities.max_buffer_bytes = 5 << 20);
    assert!(train(&cramped, &config, &set, 3).state == train(&gpu().unwrap(), &config, &set, 3).state);
}

fn the_benchmarks_workloads_agree() {
    benchmarks_workloads_agree_on(&gpu().unwrap());
    if gpu().unwrap().capabilities().unwrap().wgmma {
        benchmarks_workloads_agree_on(&changed(gpu().unwrap(), |capabilities| capabilities.wgmma = false));
    }
}

fn benchmarks_workloads_agree_on(device: &Device) {
    let workloads: [(&[usize], usize); 4] =
        [(&[128], 64), (&[1024, 512], 512), (&[2048; 3], 2048), (&[2500, 2000, 1500, 1000, 500], 2048)];
    for (hidden, batch) in workloads {
        let config = config(|c| {
            (c.hidden, c.batch_size, c.lr, c.precision) = (hidden.into(), batch, 1e-3, Precision::Auto)
        });
        assert_agrees_on(device, &config, &MNIST.train.select(0..batch * 5));
    }
}

/// A race between a tile's readers and its next copy shows only under load, and only now and then.
/// TMA changes nothing in the arithmetic, so without `wgmma` the run without TMA is the same too.
fn a_busy_device_repeats_itself_bit_for_bit() {
    let config = config(|c| {
        (c.hidden, c.batch_size, c.precision) = (vec![2500, 2000, 1500, 500], 2048, Precision::Auto)
    });
    let run = |device| train(&device, &config, &MNIST.train, 150).state;
    let first = run(gpu().unwrap());
    assert!(first == run(gpu().unwrap()));
    assert!(first == run(gpu().unwrap()));
    let with_tma = |tma| {
        run(changed(gpu().unwrap(), |capabilities| {
            (capabilities.wgmma, capabilities.tma) = (false, capabilities.tma && tma)
        }))
    };
    assert!(with_tma(true) == with_tma(false));
}

/// Each layer's product has tensor maps of its own.
fn a_very_deep_network_agrees() {
    for depth in [11, 20] {
        let config = config(|c| {
            (c.hidden, c.activation, c.precision) = (vec![320; depth], Activation::Tanh, Precision::Auto)
        });
        assert_agrees(&config, &small_set());
    }
}

fn a_wrong_result_does_not_agree() {
    let ((plan, sets), cpu) = (prepare(&config(|_| ()), &small_set()), Device::cpu());
    let right = Evidence::gather(&cpu, cpu.scoring_mode(None).unwrap(), &plan, &sets).unwrap();
    assert!(Agreement::between(&right, &right, 1e-4).holds());
    let faults: [fn(&mut Evidence); 6] = [
        |wrong| wrong.logits[5] += 0.5,
        |wrong| wrong.logits[5] = f32::NAN,
        |wrong| wrong.logits.truncate(10),
        |wrong| wrong.gradients.0[3].values.fill(0.0),
        |wrong| wrong.gradients.0[0].values[3] = f32::NAN,
        |wrong| wrong.losses[4] *= 1.2,
    ];
    for fault in faults {
        let mut wrong = right.clone();
        fault(&mut wrong);
        assert!(!Agreement::between(&wrong, &right, 2e-2).holds());
    }
    let flipped = Agreement { gradient_error: 0.05, ..Agreement::between(&right, &right, 2e-2) };
    assert_eq!(
        [None, Some(0.03), Some(0.01)].map(|smooth_gradient_error| Agreement {
            smooth_gradient_error,
            ..flipped
        }
        .holds()),
        [false, false, true]
    );
}
