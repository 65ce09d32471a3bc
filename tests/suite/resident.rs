//! Engines are Burn modules under training, and serve one run after another.

use burn::tensor::{Tensor, TensorData};
use mnist_gpu::internal::agreement::tolerance;
use mnist_gpu::internal::{Device, Plan, Resident, Start, State, predictor, start};
use mnist_gpu::{Activation, Augment, Config, Engine, Optimizer, Precision};

use crate::steps::{config, prepare, small_set};
use crate::support::{assert_close, gpu};

crate::tests! {
    Nothing: a_reset_cpu_engine_equals_a_new_one;
    Gpu: fused_steps_change_the_burn_module_in_place, a_reset_gpu_engine_equals_a_new_one;
}

/// The module is taken before the first step, so only shared memory can bring it the weights.
fn fused_steps_change_the_burn_module_in_place() {
    let (device, set) = (gpu().unwrap(), small_set());
    let pixels: Vec<f32> = set.pixels.iter().map(|&grey| f32::from(grey) / 255.0).collect();
    let images =
        Tensor::<2>::from_data(TensorData::new(pixels, [set.len(), set.pixels_each()]), &device.burn());
    // Burn's matmul rounds to TF32 on CUDA.
    let within = tolerance(device.mode(Some(Engine::Stock), Precision::F32).unwrap().precision).min(2e-3);
    for (precision, activation) in
        [(Precision::F32, Activation::Sigmoid), (Precision::Auto, Activation::Relu)]
    {
        let config = config(|c| (c.precision, c.activation, c.lr) = (precision, activation, 0.02));
        let (plan, sets) = prepare(&config, &set);
        let mut engine =
            start(&device, device.mode_of(&config).unwrap(), &sets, Start::afresh(&plan)).unwrap();
        let module = engine.module(0).unwrap();
        let stock = || device.read([module.forward(images.clone())]).unwrap().concat();
        let untrained = stock();
        for first in [0, 3, 6] {
            engine.advance(first..first + 3).unwrap();
            let model = plan.model(engine.state(0).unwrap().weights);
            let fused = predictor(&device, device.scoring_mode(None).unwrap(), &model, set.len()).unwrap();
            assert_close(&stock(), &fused.logits(&set).unwrap(), within, "logits");
        }
        assert!(mnist_gpu_kernels::relative_error(&stock(), &untrained) > 0.1);
    }
}

fn a_reset_cpu_engine_equals_a_new_one() {
    reset_equals_new(&Device::cpu(), &config(|c| c.deterministic = true));
}

fn a_reset_gpu_engine_equals_a_new_one() {
    for (engine, optimizer, accumulate) in [
        (Engine::Fused, Optimizer::AdamW, 1),
        (Engine::Fused, Optimizer::Sgd, 2),
        (Engine::Autodiff, Optimizer::AdamW, 1),
    ] {
        let config = config(|c| {
            (c.engine, c.optimizer, c.accumulate) = (Some(engine), optimizer, accumulate);
            (c.deterministic, c.precision) = (true, Precision::Auto);
        });
        reset_equals_new(&gpu().unwrap(), &config);
    }
}

/// All that may differ between runs does, and one run in the middle diverges.
fn reset_equals_new(device: &Device, base: &Config) {
    let changes: [fn(&mut Config); 4] = [
        |_| (),
        |c| (c.seed, c.dropout, c.weight_decay, c.label_smoothing, c.momentum) = (1, 0.3, 0.2, 0.0, 0.5),
        |c| c.lr = 1e37,
        |c| (c.seed, c.lr, c.augment, c.augment_strength, c.epochs) = (2, 0.01, Augment::Elastic, 0.5, 3),
    ];
    let ((_, sets), mode) = (prepare(base, &small_set()), device.mode_of(base).unwrap());
    let run = |resident: &mut Resident, plan: &Plan| -> State {
        let engine = resident.start(mode, &sets, Start::afresh(plan)).unwrap();
        assert!(engine.state(0).unwrap() == plan.initial_state());
        let steps = plan.steps_per_epoch();
        engine.advance(0..steps).unwrap();
        engine.keep_best(&[0]).unwrap();
        engine.advance(steps..2 * steps).unwrap();
        engine.state(0).unwrap()
    };
    let mut resident = Resident::new(device);
    for change in changes {
        let mut config = base.clone();
        change(&mut config);
        let plan = Plan::new(&config, &sets.train).unwrap();
        let reused = run(&mut resident, &plan);
        assert_eq!(resident.engines_built, 1);
        assert_eq!(reused.weights.is_finite(), config.lr < 1.0);
        assert!(config.lr > 1.0 || reused == run(&mut Resident::new(device), &plan), "{config:?}");
    }
}
