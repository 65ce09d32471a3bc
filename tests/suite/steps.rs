//! Helpers that take training steps on an engine, and compare them with stock Burn's on the CPU.

use mnist_gpu::internal::agreement::{Agreement, Reference};
use mnist_gpu::internal::{Accumulation, Dataset, Device, Plan, Runtime, Sets, Start, State, start};
use mnist_gpu::{Config, Engine, Precision};
use mnist_gpu_kernels::Capabilities;

use crate::support::{assert_close, gpu, patterns};

pub fn config(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    (config.hidden, config.batch_size, config.epochs, config.lr, config.precision) =
        (vec![37, 19], 100, 7, 2e-3, Precision::F32);
    change(&mut config);
    config
}

pub struct Trained {
    pub state: State,
    pub losses: Vec<f64>,
    pub accumulation: Accumulation,
    pub graph_replay: bool,
}

pub fn prepare(config: &Config, set: &Dataset) -> (Plan, Sets) {
    (Plan::new(config, set).unwrap(), Sets::new(set.clone(), Some(set.select(0..set.len().min(70)))))
}

/// Takes up to `steps` steps, and checks that every sample is counted once.
pub fn train(device: &Device, config: &Config, set: &Dataset, steps: usize) -> Trained {
    let (plan, sets) = prepare(config, set);
    let mut engine = start(device, device.mode_of(config).unwrap(), &sets, Start::afresh(&plan)).unwrap();
    let (mut losses, per_epoch, end) = (Vec::new(), plan.steps_per_epoch(), steps.min(plan.total_steps()));
    for first in (0..end).step_by(per_epoch) {
        let tallies = engine.advance(first..end.min(first + per_epoch)).unwrap();
        assert!(
            tallies.len() < per_epoch
                || tallies.iter().map(|tally| tally.samples).sum::<usize>() == set.len()
        );
        losses.extend(tallies.iter().map(|tally| tally.loss()));
    }
    losses.push(engine.validate().unwrap().unwrap()[0].loss());
    let (state, strategy) = (engine.state(0).unwrap(), engine.strategy());
    Trained { state, losses, accumulation: strategy.accumulation, graph_replay: strategy.graph_replay }
}

#[track_caller]
pub fn assert_same(got: &Trained, wanted: &Trained, tolerance: f64, config: &Config) {
    assert_close(&got.losses, &wanted.losses, tolerance, &format!("losses of {config:?}"));
    for (index, (got, wanted)) in got.state.weights.values().zip(wanted.state.weights.values()).enumerate() {
        assert_close(got, wanted, tolerance, &format!("tensor {index} of {config:?}"));
    }
}

/// Logits, every gradient and the first losses.
#[track_caller]
pub fn assert_agrees(config: &Config, set: &Dataset) -> Agreement {
    assert_agrees_on(&gpu().unwrap(), config, set)
}

#[track_caller]
pub fn assert_agrees_on(device: &Device, config: &Config, set: &Dataset) -> Agreement {
    let (plan, sets) = prepare(config, set);
    let agreement =
        Reference::new(&plan, &sets).unwrap().check(device, device.mode_of(config).unwrap()).unwrap();
    assert!(agreement.holds(), "{agreement:?} for {config:?}");
    agreement
}

/// Compares the logits, every gradient, the first losses, and the weights after 20 steps.
#[track_caller]
pub fn assert_matches_the_cpu(config: &Config, set: &Dataset) {
    assert_matches_the_cpu_on(&gpu().unwrap(), config, set);
}

#[track_caller]
pub fn assert_matches_the_cpu_on(device: &Device, config: &Config, set: &Dataset) {
    let tolerance = assert_agrees_on(device, config, set).tolerance;
    assert_same(&train(device, config, set, 20), &reference(config, set, 20), tolerance, config);
}

/// What stock Burn trains on the CPU.
pub fn reference(config: &Config, set: &Dataset, steps: usize) -> Trained {
    let mut stock = config.clone();
    (stock.engine, stock.precision) = (Some(Engine::Stock), Precision::F32);
    train(&Device::cpu(), &stock, set, steps)
}

/// 230 samples leave a short last batch.
pub fn small_set() -> Dataset {
    patterns(230, [7, 9], 10)
}

pub fn changed(mut device: Device, change: impl FnOnce(&mut Capabilities)) -> Device {
    match &mut device.runtime {
        Runtime::Cuda(on) => change(&mut on.gpu.capabilities),
        Runtime::Wgpu(on) => change(&mut on.gpu.capabilities),
        Runtime::Cpu => unreachable!(),
    }
    device
}
