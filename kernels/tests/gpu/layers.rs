use mnist_gpu_kernels::activation::Activation;
use mnist_gpu_kernels::batch::NO_LABEL;
use mnist_gpu_kernels::layer::{Backward, Dropout, Forward, Head, HeadTiling, Slopes};
use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::reference::{argmax, log_softmax, product, random};
use mnist_gpu_kernels::softmax::Loss;
use mnist_gpu_kernels::step::{Slot, StepParameters};
use mnist_gpu_kernels::{Buffer, Element, Gpu, padded};

use crate::support::{Host, assert_close, noise, poisoned, poisoned_matrix, read, tolerance, usable};

const DROPOUT_KEY: u32 = 77;

/// A buffer with a step's parameters in slot 1. Those of a second model follow, with twice the rate.
pub fn steps(gpu: &Gpu, dropout_rate: f32) -> Buffer {
    let step = StepParameters {
        rate: 0.01,
        gradient_scale: 0.125,
        corrections: [1.5, 3.0],
        betas: [0.9, 0.99],
        epsilon: 1e-8,
        weight_decay: 0.1,
        smoothing: SMOOTHING as f32,
        ..StepParameters::scoring().with_dropout(DROPOUT_KEY, dropout_rate)
    };
    gpu.upload_words(bytemuck::cast_slice(&[
        StepParameters::scoring(),
        step,
        StepParameters { rate: 0.02, ..step },
    ]))
    .unwrap()
}

pub fn slot(buffer: &Buffer) -> Slot<'_> {
    Slot { buffer, index: 1 }
}

/// The value and the derivative. The normal distribution is integrated by Simpson's rule.
pub fn activate(activation: Activation, x: f64) -> (f64, f64) {
    let density = |t: f64| (-t * t / 2.0).exp() / std::f64::consts::TAU.sqrt();
    match activation {
        Activation::Identity => (x, 1.0),
        Activation::Relu => (x.max(0.0), f64::from(x > 0.0)),
        Activation::Tanh => (x.tanh(), x.cosh().powi(-2)),
        Activation::Sigmoid => ((1.0 + (x / 2.0).tanh()) / 2.0, (x / 2.0).cosh().powi(-2) / 4.0),
        Activation::Gelu => {
            let step = x.clamp(-8.0, 8.0) / 50.0;
            let panel =
                |t: f64| (density(t) + 4.0 * density(t + step / 2.0) + density(t + step)) * step / 6.0;
            let below = 0.5 + (0..50).map(|index| panel(f64::from(index) * step)).sum::<f64>();
            (x * below, below + x * density(x))
        }
    }
}

pub fn forward_and_backward(gpu: &Gpu, element: Element) {
    let (rows, inputs, outputs, above) = (100, 37, 70, 19);
    let (x, w, bias) = (
        Host::random(1, element, rows, inputs),
        Host::random(2, element, outputs, inputs),
        noise(3, padded(outputs)),
    );
    let (delta_above, w_above) =
        (Host::random(4, element, rows, above), Host::random(5, element, above, outputs));
    let sums = product(x.rows, w.rows, x.cols, |i, k| x.at(i, k), |k, j| w.at(j, k));
    let incoming =
        product(x.rows, w.rows, w_above.rows, |i, k| delta_above.at(i, k), |k, j| w_above.at(k, j));
    let chosen = Tiling::choose(&gpu.capabilities, element, [1, x.rows, w.rows]);
    let every = usable(gpu, element, Tiling::candidates(&gpu.capabilities, element));
    let cases = every.into_iter().map(|tiling| (Activation::Relu, tiling));
    for (activation, tiling) in
        cases.chain([Activation::Gelu, Activation::Tanh, Activation::Sigmoid].map(|other| (other, chosen)))
    {
        for rate in [0.0, 0.3] {
            let (output, delta) = (
                &poisoned_matrix(gpu, element, rows, outputs),
                &poisoned_matrix(gpu, element, rows, outputs),
            );
            let steps = steps(gpu, rate);
            let dropout = Dropout { step: slot(&steps), layer: 2, first_row: 25 };
            let (input, weights) = (&x.upload(gpu, element), &w.upload(gpu, element));
            Forward {
                input,
                weights,
                bias: &gpu.upload(Element::F32, &bias).unwrap(),
                activation,
                neurons: outputs,
                dropout,
                output,
                delta,
                tiling,
            }
            .launch(gpu)
            .unwrap();
            let below = Slopes { activation, step: slot(&steps), output, delta };
            Backward {
                delta: &delta_above.upload(gpu, element),
                weights: &w_above.upload(gpu, element),
                below,
                tiling,
            }
            .launch(gpu)
            .unwrap();

            let both = |at: usize| {
                let (value, derivative) = activate(activation, sums[at] + f64::from(bias[at % w.rows]));
                let kept =
                    random::dropout_factor(random::draw(DROPOUT_KEY, 2), 25 + at / w.rows, at % w.rows, rate);
                let kept =
                    if activation == Activation::Sigmoid && at % w.rows >= outputs { 0.0 } else { kept };
                (value * kept, incoming[at] * derivative * kept)
            };
            let (values, deltas): (Vec<f64>, Vec<f64>) = (0..sums.len()).map(both).unzip();
            assert_close(
                &read(gpu, output),
                &values,
                tolerance(element),
                &format!("output, {activation:?} {rate} {tiling:?}"),
            );
            assert_close(
                &read(gpu, delta),
                &deltas,
                tolerance(element),
                &format!("delta, {activation:?} {rate} {tiling:?}"),
            );
        }
    }
}

const SMOOTHING: f64 = 0.1;
const SCALE: f64 = 4.0;

fn labels(rows: usize, classes: usize) -> Vec<u32> {
    (0..padded(rows) as u32)
        .map(|row| if row < rows as u32 { random::draw(6, row) % classes as u32 } else { NO_LABEL })
        .collect()
}

/// Weights for the classes, if their number is even.
fn class_weights(classes: usize) -> Option<Vec<f32>> {
    classes.is_multiple_of(2).then(|| noise(8, classes).iter().map(|value| 1.0 + value).collect())
}

/// The outcomes and the padded delta.
fn cross_entropy(logits: &[f64], labels: &[u32], classes: usize) -> (Vec<f64>, Vec<f64>) {
    let (mut outcomes, mut delta) = (vec![0.0; labels.len() * 4], vec![0.0; logits.len()]);
    for (row, &label) in labels.iter().enumerate().filter(|(_, label)| **label != NO_LABEL) {
        let (start, label) = (row * padded(classes), label as usize);
        let logs = log_softmax(&logits[start..][..classes]);
        let target =
            |class: usize| SMOOTHING / classes as f64 + if class == label { 1.0 - SMOOTHING } else { 0.0 };
        let smoothed = -(0..classes).map(|class| target(class) * logs[class]).sum::<f64>();
        outcomes[row * 4..][..4].copy_from_slice(&[
            smoothed,
            f64::from(argmax(&logs) == label),
            -logs[label],
            1.0,
        ]);
        let weight = SCALE * class_weights(classes).map_or(1.0, |weights| weights[label].into());
        (0..classes).for_each(|class| delta[start + class] = weight * (logs[class].exp() - target(class)));
    }
    (outcomes, delta)
}

pub fn softmax(gpu: &Gpu) {
    for (rows, classes, size) in [(1, 2, 1.0), (100, 62, 3.0), (7, 1001, 200.0)] {
        let mut logits = Host::random(1, Element::F32, rows, classes);
        logits.values.iter_mut().for_each(|logit| *logit *= size);
        let labels = labels(rows, classes);
        let (outcomes, delta) = (
            &poisoned(gpu, Element::F32, labels.len() * 4),
            &poisoned_matrix(gpu, Element::F32, rows, classes),
        );
        let (steps, weights) =
            (steps(gpu, 0.5), class_weights(classes).map(|all| gpu.upload(Element::F32, &all).unwrap()));
        let loss = Loss {
            labels: &gpu.upload_words(&labels).unwrap(),
            classes,
            class_weights: weights.as_ref(),
            scale: SCALE as f32,
            outcomes,
            delta,
        };
        loss.launch(gpu, &logits.upload(gpu, Element::F32), slot(&steps)).unwrap();
        let wanted = cross_entropy(
            &logits.values.iter().map(|&logit| logit.into()).collect::<Vec<_>>(),
            &labels,
            classes,
        );
        assert_close(&gpu.download(outcomes).unwrap(), &wanted.0, 1e-5, &format!("outcomes of {classes}"));
        assert_close(&read(gpu, delta), &wanted.1, 2e-5, &format!("delta of {classes}"));
    }
}

pub fn head(gpu: &Gpu, element: Element) {
    let shapes = [(1, 19, 3), (101, 37, 10), (5, 700, 16)];
    // From a small batch to a large group.
    let tilings =
        [4, 16, 400].map(|each| HeadTiling::choose(&gpu.capabilities, each * gpu.capabilities.processors));
    for ((rows, width, classes), tiling) in
        shapes.into_iter().flat_map(|shape| tilings.map(|tiling| (shape, tiling)))
    {
        let (x, w, labels) = (
            Host::random(1, element, rows, width),
            Host::random(2, element, classes, width),
            labels(rows, classes),
        );
        let bias = Host::random(3, Element::F32, 1, classes);
        let (outcomes, delta) =
            (&poisoned(gpu, Element::F32, labels.len() * 4), &poisoned_matrix(gpu, element, rows, classes));
        let (logits, delta_below) =
            (&poisoned_matrix(gpu, Element::F32, rows, classes), &poisoned_matrix(gpu, element, rows, width));
        let (steps, weights) =
            (steps(gpu, 0.5), class_weights(classes).map(|all| gpu.upload(Element::F32, &all).unwrap()));
        let loss = Loss {
            labels: &gpu.upload_words(&labels).unwrap(),
            classes,
            class_weights: weights.as_ref(),
            scale: SCALE as f32,
            outcomes,
            delta,
        };
        let below = Slopes {
            activation: Activation::Relu,
            step: slot(&steps),
            output: &x.upload(gpu, element),
            delta: delta_below,
        };
        Head {
            below,
            weights: &w.upload(gpu, element),
            bias: bias.upload(gpu, Element::F32).buffer(),
            loss,
            logits,
            tiling,
        }
        .launch(gpu)
        .unwrap();

        let mut wanted = product(x.rows, w.rows, x.cols, |i, k| x.at(i, k), |k, j| w.at(j, k));
        wanted.iter_mut().enumerate().for_each(|(at, logit)| *logit += bias.at(0, at % w.rows));
        let (wanted_outcomes, wanted_delta) = cross_entropy(&wanted, &labels, classes);
        let mut wanted_below =
            product(x.rows, x.cols, w.rows, |i, k| wanted_delta[i * w.rows + k], |k, j| w.at(k, j));
        wanted_below
            .iter_mut()
            .zip(&x.values)
            .for_each(|(sum, &output)| *sum *= if output > 0.0 { 2.0 } else { 0.0 });
        assert_close(&read(gpu, logits), &wanted, 1e-5, "logits");
        assert_close(&gpu.download(outcomes).unwrap(), &wanted_outcomes, 1e-5, "outcomes");
        assert_close(&read(gpu, delta), &wanted_delta, tolerance(element), "delta");
        assert_close(&read(gpu, delta_below), &wanted_below, tolerance(element), "delta below");
    }
}
