use mnist_gpu_kernels::activation::Activation;
use mnist_gpu_kernels::batch::NO_LABEL;
use mnist_gpu_kernels::conv::{Accumulated, BatchNorm, Features, Map, NormBuffers};
use mnist_gpu_kernels::layer::Dropout;
use mnist_gpu_kernels::{Element, Gpu};

use crate::layers::{activate, slot, steps};
use crate::maps::{
    At, EACH, MODELS, SAMPLES, argmax, assert_map, batch, elements, filled, place, poisoned_features, random,
    random_map, upload,
};
use crate::support::{assert_close, poisoned, tolerance};

/// The rows of each model that are samples. The others are padding.
const LIVE: [usize; MODELS] = [EACH - 7, 9];

fn is_live([sample, ..]: At) -> bool {
    sample % EACH < LIVE[sample / EACH]
}

fn check(gpu: &Gpu, element: Element, norm: BatchNorm) {
    let (BatchNorm { input, output, activation, .. }, what) = (norm, format!("{norm:?}"));
    let (batch, all) = (batch(norm.parameters()), MODELS * norm.parameters());
    // A channel's first number, and `input.stride` further on its second: γ and β, or the mean and the variance.
    let channel = |[sample, .., channel]: At| sample / EACH * norm.parameters() + channel;
    let count = |at: At| (LIVE[at[0] / EACH] * input.pixels()) as f64;
    let means_of = |term: &dyn Fn(At) -> f64| {
        let mut means = vec![0.0; all];
        elements(input).filter(|&at| is_live(at)).for_each(|at| means[channel(at)] += term(at) / count(at));
        means
    };
    let pairs = |first: &dyn Fn(At) -> f64, second: &dyn Fn(At) -> f64| {
        let mut values = vec![0.0; all];
        elements(input).for_each(|at| {
            (values[channel(at)], values[channel(at) + input.stride]) = (first(at), second(at))
        });
        values
    };
    let (drawn, noise) = (random(2, Element::F32, all, false), random_map(1, element, input, false));
    let x = filled(input, |at| element.round(3.0 + noise[place(input, at)] as f32).into());
    let (gamma, beta) = (|at| drawn[channel(at)] * 2.0, |at| drawn[channel(at) + input.stride]);
    let (old_mean, old_variance) = (|at| 3.0 + beta(at), |at| 1.5 + drawn[channel(at)]);
    let means = means_of(&|at| x[place(input, at)]);
    let variances = means_of(&|at| (x[place(input, at)] - means[channel(at)]).powi(2));
    let normalised =
        |at: At, mean: f64, variance: f64| (x[place(input, at)] - mean) / (variance + 1e-5).sqrt();
    let trained = |at: At| normalised(at, means[channel(at)], variances[channel(at)]);
    let source = |values: &[f64], at: At| if norm.pools { argmax(input, values, at) } else { at };

    let buffers = NormBuffers {
        input: Features {
            values: upload(gpu, element, &x),
            ..poisoned_features(gpu, element, input, Activation::Identity)
        },
        output: poisoned_features(gpu, element, output, activation),
        parameters: upload(gpu, Element::F32, &pairs(&gamma, &beta)),
        running: upload(gpu, Element::F32, &pairs(&old_mean, &old_variance)),
        scratch: poisoned(gpu, Element::F32, norm.scratch_len(gpu, batch)),
    };
    let labels: Vec<u32> =
        (0..SAMPLES).map(|sample| if is_live([sample, 0, 0, 0]) { 1 } else { NO_LABEL }).collect();
    let (labels, steps) = (gpu.upload_words(&labels).unwrap(), steps(gpu, 0.0));
    let forward = |labels, normalised: &dyn Fn(At) -> f64| {
        norm.forward(gpu, batch, &buffers, labels, Dropout { step: slot(&steps), layer: 0, first_row: 0 })
            .unwrap();
        let values = filled(input, |at| activate(activation, gamma(at) * normalised(at) + beta(at)).0);
        assert_map(
            gpu,
            &buffers.output.values,
            output,
            &filled(output, |at| values[place(input, source(&values, at))]),
            &what,
        );
        values
    };
    forward(None, &|at| normalised(at, old_mean(at), old_variance(at)));
    let values = forward(Some(&labels), &trained);
    let unbiased = |at: At| variances[channel(at)] * count(at) / (count(at) - 1.0);
    let running = pairs(&|at| 0.9 * old_mean(at) + 0.1 * means[channel(at)], &|at| {
        0.9 * old_variance(at) + 0.1 * unbiased(at)
    });
    assert_close(
        &gpu.download(&buffers.running).unwrap(),
        &running,
        1e-5,
        &format!("running statistics, {what}"),
    );

    let (above, mut delta) = (random_map(3, element, output, false), vec![0.0; x.len()]);
    elements(output).for_each(|at| delta[place(input, source(&values, at))] = above[place(output, at)]);
    let mean_deltas = means_of(&|at| delta[place(input, at)]);
    let mean_products = means_of(&|at| delta[place(input, at)] * trained(at));
    let incoming = |at: At| {
        let centred =
            delta[place(input, at)] - mean_deltas[channel(at)] - trained(at) * mean_products[channel(at)];
        f64::from(is_live(at)) * gamma(at) * centred / (variances[channel(at)] + 1e-5).sqrt()
    };
    let buffers =
        NormBuffers { output: Features { delta: upload(gpu, element, &above), ..buffers.output }, ..buffers };
    let gradients = upload(gpu, Element::F32, &vec![0.0; all]);
    norm.backward(
        gpu,
        batch,
        &buffers,
        &labels,
        Accumulated { gradients: &gradients, start: 0, copies: Some(1) },
    )
    .unwrap();
    assert_close(
        &gpu.download(&buffers.input.delta).unwrap(),
        &filled(input, incoming),
        tolerance(element),
        &format!("delta, {what}"),
    );
    let wanted =
        pairs(&|at| mean_products[channel(at)] * count(at), &|at| mean_deltas[channel(at)] * count(at));
    assert_close(&gpu.download(&gradients).unwrap(), &wanted, 1e-5, &format!("gradients, {what}"));
}

pub fn batch_norms(gpu: &Gpu, element: Element) {
    for (input, output, activation) in [
        (Map::new([7, 5], 19), Map::new([3, 2], 19).as_rows(), Activation::Tanh),
        (Map::new([3, 9], 70), Map::new([3, 9], 70), Activation::Relu),
        (Map::of_neurons(131), Map::of_neurons(131), Activation::Sigmoid),
    ] {
        check(gpu, element, BatchNorm { input, output, pools: input.size() != output.size(), activation });
    }
}
