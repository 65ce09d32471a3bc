use mnist_gpu_kernels::activation::Activation;
use mnist_gpu_kernels::batch::NO_LABEL;
use mnist_gpu_kernels::layer::{Group, LayerPlaces};
use mnist_gpu_kernels::on_chip::{Network, OnChip, Steps};
use mnist_gpu_kernels::optimizer::{Optimizer, Rule};
use mnist_gpu_kernels::reference::{argmax, log_softmax, random};
use mnist_gpu_kernels::step::{Slot, StepParameters};
use mnist_gpu_kernels::{Element, Gpu, padded};

use crate::layers::activate;
use crate::support::{Host, assert_close, noise, poisoned};

const STEPS: usize = 3;
const GROUP: Group = Group { models: 3, batches: 2 };
const IMAGES: usize = 300;

#[derive(Clone, Copy, Debug)]
struct Case {
    /// The pixels, each hidden layer's neurons, and the classes.
    sizes: &'static [usize],
    batch: usize,
    activation: Activation,
    rule: Rule,
}

impl Case {
    fn layers(self) -> Vec<LayerPlaces> {
        let mut end = 0;
        let layers = self.sizes.windows(2).map(|sizes| {
            let live = [sizes[1], sizes[0]];
            let ([outputs, inputs], weights) = (live.map(padded), end);
            end += outputs * (inputs + 1);
            LayerPlaces {
                inputs,
                outputs,
                live,
                input: 0,
                delta: 0,
                weights,
                bias: end - outputs,
                has_bias: true,
            }
        });
        layers.collect()
    }

    /// Random numbers in the places of one model's parameters that are not padding.
    fn parameters(self, key: u32, scale: f64) -> Vec<f64> {
        let last = self.layers().pop().unwrap();
        let (drawn, mut values) = (noise(key, last.bias + last.outputs), vec![0.0; last.bias + last.outputs]);
        for LayerPlaces { inputs, live: [rows, cols], weights, bias, .. } in self.layers() {
            let places =
                (0..rows * cols).map(|at| weights + at / cols * inputs + at % cols).chain(bias..bias + rows);
            places.for_each(|at| values[at] = scale * f64::from(drawn[at]) / (cols as f64).sqrt());
        }
        values
    }

    /// Adds one sample's gradient, and gives its outcome.
    fn differentiate(
        self,
        weights: &[f64],
        x: &[f32],
        [row, label]: [usize; 2],
        step: &StepParameters,
        gradient: &mut [f64],
    ) -> [f64; 4] {
        let (layers, classes) = (self.layers(), self.sizes[self.sizes.len() - 1]);
        let sums = |layer: LayerPlaces, x: &[f64]| -> Vec<f64> {
            let row = |i: usize| {
                weights[layer.weights + i * layer.inputs..].iter().zip(x).map(|(w, x)| w * x).sum::<f64>()
            };
            (0..layer.live[0]).map(|i| weights[layer.bias + i] + row(i)).collect()
        };
        // Each layer's inputs, and their derivatives by the sums of the layer before.
        let mut inputs = vec![(x.iter().map(|&x| x.into()).collect::<Vec<f64>>(), Vec::<f64>::new())];
        for (number, &layer) in layers[..layers.len() - 1].iter().enumerate() {
            let activated = |(neuron, sum): (usize, f64)| {
                let key = random::draw(step.dropout_key, number as u32);
                let kept = random::dropout_factor(key, row, neuron, step.dropout_rate);
                (activate(self.activation, sum).0 * kept, activate(self.activation, sum).1 * kept)
            };
            inputs.push(sums(layer, &inputs[number].0).into_iter().enumerate().map(activated).unzip());
        }
        let (logits, smoothing) =
            (sums(layers[layers.len() - 1], &inputs[layers.len() - 1].0), f64::from(step.smoothing));
        let logs = log_softmax(&logits);
        let target =
            |class: usize| (1.0 - smoothing) * f64::from(class == label) + smoothing / classes as f64;
        let mut deltas: Vec<f64> = (0..classes)
            .map(|class| (logs[class].exp() - target(class)) * f64::from(class_weight(label)))
            .collect();
        for (layer, (inputs, derivatives)) in layers.iter().zip(&inputs).rev() {
            for (i, delta) in deltas.iter().enumerate() {
                gradient[layer.bias + i] += delta;
                gradient[layer.weights + i * layer.inputs..]
                    .iter_mut()
                    .zip(inputs)
                    .for_each(|(sum, input)| *sum += delta * input);
            }
            let incoming = |input: usize| {
                let column = weights[layer.weights + input..].iter().step_by(layer.inputs);
                column.zip(&deltas).map(|(weight, delta)| weight * delta).sum::<f64>()
            };
            deltas = derivatives
                .iter()
                .enumerate()
                .map(|(input, derivative)| incoming(input) * derivative)
                .collect();
        }
        [
            (0..classes).map(|class| -target(class) * logs[class]).sum(),
            f64::from(argmax(&logits) == label),
            -logs[label],
            1.0,
        ]
    }
}

fn class_weight(class: usize) -> f32 {
    0.5 + class as f32 / 8.0
}

fn step_parameters(slot: usize) -> StepParameters {
    StepParameters {
        rate: 0.002 + 0.001 * slot as f32,
        gradient_scale: 0.02,
        corrections: [1.5, 3.0],
        betas: [0.8, 0.9],
        epsilon: 1e-3,
        weight_decay: 0.3,
        smoothing: 0.1,
        ..StepParameters::scoring().with_dropout(slot as u32, 0.1 * (slot % GROUP.models) as f32)
    }
}

fn update(rule: Rule, step: &StepParameters, [weight, first, second]: [f64; 3], gradient: f64) -> [f64; 3] {
    let (rate, gradient) = (f64::from(step.rate), gradient * 0.02);
    if rule == Rule::Sgd {
        let velocity = 0.8 * first + gradient + 0.3 * weight;
        return [weight - rate * velocity, velocity, second];
    }
    let (first, second) = (0.8 * first + 0.2 * gradient, 0.9 * second + 0.1 * gradient * gradient);
    [weight * (1.0 - rate * 0.3) - rate * 1.5 * first / ((3.0 * second).sqrt() + 1e-3), first, second]
}

fn check(gpu: &Gpu, case: Case) {
    let Case { sizes: &[pixels, .., classes], batch, rule, activation } = case else { panic!("{case:?}") };
    let (images, batch_rows) = (Host::random(1, Element::Bf16, IMAGES, pixels), padded(batch));
    let rows: Vec<u32> = (0..STEPS * GROUP.batches * batch_rows)
        .map(|at| random::draw(2, at as u32) % IMAGES as u32)
        .collect();
    let label =
        |(at, row): (usize, &u32)| if at % batch_rows < batch { row % classes as u32 } else { NO_LABEL };
    let labels: Vec<u32> = rows.iter().enumerate().map(label).collect();
    let of_models = |key: u32, scale| {
        (0..GROUP.models as u32).flat_map(|model| case.parameters(key + model, scale)).collect::<Vec<_>>()
    };
    let start =
        [of_models(10, 2.0), of_models(20, 0.1), of_models(30, 0.1).into_iter().map(f64::abs).collect()];

    let (mut wanted, mut wanted_outcomes, stride) =
        (start.clone(), Vec::new(), start[0].len() / GROUP.models);
    for slot in 0..STEPS * GROUP.models {
        let (model, step, mut gradient) = (slot % GROUP.models, step_parameters(slot), vec![0.0; stride]);
        for row in 0..batch_rows {
            let at = (slot / GROUP.models * GROUP.batches + model % GROUP.batches) * batch_rows + row;
            let x = &images.values[rows[at] as usize * images.cols..][..pixels];
            wanted_outcomes.push(match labels[at] {
                NO_LABEL => [0.0; 4],
                label => case.differentiate(
                    &wanted[0][model * stride..],
                    x,
                    [row, label as usize],
                    &step,
                    &mut gradient,
                ),
            });
        }
        for (at, gradient) in (model * stride..).zip(gradient) {
            [wanted[0][at], wanted[1][at], wanted[2][at]] =
                update(rule, &step, wanted.each_ref().map(|values| values[at]), gradient);
        }
    }

    let network = Network { layers: case.layers(), activation, rule, batch_rows };
    let upload = |element, values: &[f64]| crate::maps::upload(gpu, element, values);
    let stale: Vec<_> = start[0].iter().map(|&weight| if weight == 0.0 { 0.0 } else { f64::NAN }).collect();
    let prepare = |way| {
        let optimizer = Optimizer {
            models: GROUP.models,
            rule,
            weights: upload(Element::F32, &start[0]),
            moments: start[1..=rule.moments()].iter().map(|values| upload(Element::F32, values)).collect(),
            operands: upload(Element::Bf16, &stale),
        };
        (way, optimizer, poisoned(gpu, Element::F32, 4 * wanted_outcomes.len()))
    };
    let runs: Vec<_> = network.on_chip(&gpu.capabilities).map(prepare).collect();
    assert!(!runs.is_empty(), "{case:?} does not fit");
    let parameters: Vec<_> = (0..STEPS * GROUP.models).map(step_parameters).collect();
    let steps = Steps {
        count: STEPS,
        group: GROUP,
        images: &images.upload(gpu, Element::Bf16),
        rows: Some(&gpu.upload_words(&rows).unwrap()),
        labels: &gpu.upload_words(&labels).unwrap(),
        class_weights: Some(
            &gpu.upload(Element::F32, &(0..classes).map(class_weight).collect::<Vec<_>>()).unwrap(),
        ),
        parameters: Slot { buffer: &gpu.upload_words(bytemuck::cast_slice(&parameters)).unwrap(), index: 0 },
        outcomes: &runs[0].2,
    };
    // A recording compiles its kernels side by side.
    let launch =
        |(way, optimizer, outcomes): &(OnChip, _, _)| way.launch(gpu, optimizer, Steps { outcomes, ..steps });
    gpu.replay(&gpu.record(|| runs.iter().try_for_each(launch)).unwrap(), runs.len()).unwrap();

    for (way, optimizer, outcomes) in &runs {
        let what = format!("{way:?}");
        // Each tensor is compared by how far it has moved, since three steps change it little.
        for (nth, buffer) in [&optimizer.weights].into_iter().chain(&optimizer.moments).enumerate() {
            let got = gpu.download(buffer).unwrap();
            for tensor in case
                .layers()
                .into_iter()
                .flat_map(|layer| [layer.weights..layer.bias, layer.bias..layer.bias + layer.outputs])
            {
                let places = || (0..got.len()).filter(|at| tensor.contains(&(at % stride)));
                let moved: Vec<f64> = places().map(|at| f64::from(got[at]) - start[nth][at]).collect();
                let expected: Vec<f64> = places().map(|at| wanted[nth][at] - start[nth][at]).collect();
                assert_close(&moved, &expected, 2e-2, &format!("{tensor:?} of buffer {nth}, {what}"));
            }
        }
        assert_close(
            &gpu.download(&optimizer.operands).unwrap(),
            &gpu.download(&optimizer.weights).unwrap(),
            4e-3,
            &what,
        );
        let outcomes = gpu.download(outcomes).unwrap();
        // Rounding changes a few answers.
        for (nth, tolerance) in [5e-3, 0.25, 5e-3, 0.0].into_iter().enumerate() {
            let got: Vec<f32> = outcomes[nth..].iter().step_by(4).copied().collect();
            assert_close(
                &got,
                &wanted_outcomes.iter().map(|outcome| outcome[nth]).collect::<Vec<_>>(),
                tolerance,
                &format!("outcome {nth}, {what}"),
            );
        }
    }
}

pub fn steps(gpu: &Gpu) {
    check_all(
        gpu,
        &[
            (&[784, 128, 10], 64, Activation::Tanh, Rule::AdamW),
            (&[63, 5, 16], 37, Activation::Sigmoid, Rule::Sgd),
            (&[150, 37, 3], 500, Activation::Gelu, Rule::AdamW),
            (&[1030, 60, 7], 100, Activation::Tanh, Rule::Sgd),
        ],
    );
}

pub fn two_hidden_layers(gpu: &Gpu) {
    check_all(
        gpu,
        &[
            (&[777, 100, 50, 10], 64, Activation::Gelu, Rule::AdamW),
            (&[30, 5, 21, 15], 150, Activation::Sigmoid, Rule::Sgd),
        ],
    );
}

pub fn wide_clusters(gpu: &Gpu) {
    check_all(
        gpu,
        &[
            (&[200, 500, 10], 64, Activation::Tanh, Rule::AdamW),
            (&[784, 300, 100, 10], 128, Activation::Tanh, Rule::AdamW),
            (&[784, 256, 128, 2], 20, Activation::Gelu, Rule::AdamW),
        ],
    );
}

fn check_all(gpu: &Gpu, cases: &[(&'static [usize], usize, Activation, Rule)]) {
    for &(sizes, batch, activation, rule) in cases {
        check(gpu, Case { sizes, batch, activation, rule });
    }
}
