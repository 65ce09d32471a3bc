use mnist_gpu_kernels::layer::{Gradients, Group, LayerPlaces, Sink, initialise};
use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::optimizer::{Optimizer, Rule};
use mnist_gpu_kernels::reference::{product, random};
use mnist_gpu_kernels::{Buffer, Element, Gpu};

use crate::layers::{slot, steps};
use crate::support::{Host, assert_close, noise, poisoned, tolerance, usable, with_processors};

const GROUP: Group = Group { models: 2, batches: 1 };
const ROWS: usize = 192;
const BATCH_START: usize = ROWS * 192;
const PARAMETERS: usize = 128 * 193 + 64 * 129;
const PLACES: [LayerPlaces; 2] = [
    LayerPlaces {
        inputs: 192,
        outputs: 128,
        live: [70, 130],
        input: 0,
        delta: 0,
        weights: 0,
        bias: 128 * 192,
        has_bias: true,
    },
    LayerPlaces {
        inputs: 128,
        outputs: 64,
        live: [19, 70],
        input: 2 * BATCH_START,
        delta: 2 * ROWS * 128,
        weights: 128 * 193,
        bias: 128 * 193 + 64 * 128,
        has_bias: true,
    },
];

/// The places in a model's parameters that are not padding, for each layer, weights before bias.
fn live() -> [Vec<usize>; 2] {
    PLACES.map(|LayerPlaces { inputs: cols, live: [outputs, inputs], weights, bias, .. }| {
        (0..outputs * inputs)
            .map(|at| weights + at / inputs * cols + at % inputs)
            .chain(bias..bias + outputs)
            .collect()
    })
}

/// Both models' parameters, with zeros for padding.
fn parameters(value: impl Fn(usize, usize, usize) -> f32) -> Vec<f32> {
    let mut all = vec![0.0; GROUP.models * PARAMETERS];
    for (model, own) in all.chunks_mut(PARAMETERS).enumerate() {
        for (layer, places) in live().iter().enumerate() {
            places.iter().enumerate().for_each(|(nth, &at)| own[at] = value(model, layer, nth));
        }
    }
    all
}

pub fn first_weights(gpu: &Gpu, element: Element) {
    let (keys, poisoned) = ([5, 9], |element| poisoned(gpu, element, GROUP.models * PARAMETERS));
    let moments = vec![poisoned(Element::F32), poisoned(Element::F32)];
    let optimizer = Optimizer {
        models: 2,
        rule: Rule::AdamW,
        weights: poisoned(Element::F32),
        moments,
        operands: poisoned(element),
    };
    initialise(gpu, &optimizer, &PLACES, &keys).unwrap();
    let wanted = parameters(|model, layer, nth| {
        let drawn = random::symmetric(random::draw(keys[model], layer as u32), nth as u32);
        (drawn / (PLACES[layer].live[1] as f64).sqrt()) as f32
    });
    assert_close(&gpu.download(&optimizer.weights).unwrap(), &wanted, 1e-6, "weights");
    assert_close(&gpu.download(&optimizer.operands).unwrap(), &wanted, tolerance(element), "operands");
    assert!(
        optimizer.moments.iter().flat_map(|moment| gpu.download(moment).unwrap()).all(|value| value == 0.0)
    );
}

/// Two models of 130→70→19 share a batch of 150 rows, which lies one batch into its buffer.
struct Network {
    activations: Buffer,
    deltas: Buffer,
    gradients: Vec<f64>,
    tilings: Vec<Tiling>,
}

impl Network {
    fn new(gpu: &Gpu, element: Element) -> Self {
        let random = |(key, width)| Host::random(key, element, 150, width);
        let (inputs, deltas) =
            ([(1, 130), (2, 70), (3, 70)].map(random), [(4, 70), (5, 70), (6, 19), (7, 19)].map(random));
        let layer = |(x, delta): (usize, usize)| {
            let (x, delta) = (&inputs[x], &deltas[delta]);
            [
                product(delta.cols, x.cols, ROWS, |i, k| delta.at(k, i), |k, j| x.at(k, j)),
                product(1, delta.cols, ROWS, |_, _| 1.0, |k, j| delta.at(k, j)),
            ]
            .concat()
        };
        let joined = |all: &[Host]| all.iter().flat_map(|host| host.values.clone()).collect::<Vec<_>>();
        Self {
            activations: gpu
                .upload(element, &[vec![f32::NAN; BATCH_START], joined(&inputs)].concat())
                .unwrap(),
            deltas: gpu.upload(element, &joined(&deltas)).unwrap(),
            gradients: [(0, 0), (1, 2), (0, 1), (2, 3)].into_iter().flat_map(layer).collect(),
            tilings: usable(gpu, element, Tiling::gradient_candidates(&gpu.capabilities, element)),
        }
    }

    fn sum_into(&self, gpu: &Gpu, tiling: Tiling, slices: usize, sink: Sink) {
        let gpu = &with_processors(gpu, 2);
        let plan = Gradients::plan(gpu, &PLACES, GROUP, [PARAMETERS, ROWS, slices], tiling).unwrap();
        assert_eq!(plan.slices(), slices);
        plan.launch(gpu, &self.activations, BATCH_START, &self.deltas, sink).unwrap();
    }
}

/// Both optimizers, in the product's epilogue and after ordered slices.
pub fn ordered(gpu: &Gpu, element: Element) {
    let network = Network::new(gpu, element);
    let len = network.gradients.len();
    let mut start = [7, 8, 9].map(|key| {
        let values = noise(key, len);
        parameters(|model, layer, nth| values[model * PARAMETERS + PLACES[layer].weights + nth])
    });
    start[2].iter_mut().for_each(|square| *square = square.abs());
    let rules = network.tilings.iter().map(|&tiling| (Rule::AdamW, tiling));
    let rules = rules.chain(network.tilings.last().map(|&tiling| (Rule::Sgd, tiling)));
    for ((rule, tiling), sliced) in rules.flat_map(|case| [(case, false), (case, true)]) {
        if !sliced && !Sink::can_step(&gpu.capabilities) {
            continue;
        }
        let upload = |values: &Vec<f32>| gpu.upload(Element::F32, values).unwrap();
        let optimizer = Optimizer {
            models: GROUP.models,
            rule,
            weights: upload(&start[0]),
            moments: start[1..].iter().take(rule.moments()).map(upload).collect(),
            operands: gpu.upload(element, &parameters(|_, _, _| f32::NAN)).unwrap(),
        };
        let steps = steps(gpu, 0.0);
        if sliced {
            let sums = gpu.upload(Element::F32, &vec![0.0; 3 * len]).unwrap();
            network.sum_into(gpu, tiling, 3, Sink::Ordered(&sums));
            optimizer.apply(gpu, 0..PARAMETERS, &sums, PARAMETERS, slot(&steps)).unwrap();
            assert!(gpu.download(&sums).unwrap().iter().all(|&sum| sum == 0.0));
        } else {
            network.sum_into(gpu, tiling, 1, Sink::Step(&optimizer, slot(&steps)));
        }
        let step = |at: usize| {
            let ([weight, first, second], gradient) =
                (start.each_ref().map(|values| f64::from(values[at])), network.gradients[at] * 0.125);
            let rate = [0.01, 0.02][at / PARAMETERS];
            if rule == Rule::Sgd {
                let velocity = 0.9 * first + gradient + 0.1 * weight;
                return [weight - rate * velocity, velocity, second];
            }
            let (first, second) = (0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient * gradient);
            [weight * (1.0 - rate * 0.1) - rate * 1.5 * first / ((3.0 * second).sqrt() + 1e-8), first, second]
        };
        // A resumed run rounds the weights on the host, and must get the same operands.
        let rounded: Vec<f32> = gpu
            .download(&optimizer.weights)
            .unwrap()
            .into_iter()
            .map(|weight| element.round(weight))
            .collect();
        assert!(gpu.download(&optimizer.operands).unwrap() == rounded);
        for (part, buffer) in [(0, &optimizer.weights), (0, &optimizer.operands)]
            .into_iter()
            .chain((1..).zip(&optimizer.moments))
        {
            let wanted: Vec<f64> = (0..len).map(|at| step(at)[part]).collect();
            assert_close(
                &gpu.download(buffer).unwrap(),
                &wanted,
                tolerance(buffer.element()),
                &format!("{rule:?}, sliced: {sliced}, part {part}, {tiling:?}"),
            );
        }
    }
}

/// Two micro-batches of three slices each add to one copy.
pub fn atomic(gpu: &Gpu, element: Element) {
    let network = Network::new(gpu, element);
    let twice: Vec<f64> = network.gradients.iter().map(|sum| 2.0 * sum).collect();
    for &tiling in &network.tilings {
        let sums = gpu.upload(Element::F32, &vec![0.0; twice.len()]).unwrap();
        (0..2).for_each(|_| network.sum_into(gpu, tiling, 3, Sink::Atomic(&sums)));
        assert_close(&gpu.download(&sums).unwrap(), &twice, 1e-5, &format!("gradients, {tiling:?}"));
    }
}
