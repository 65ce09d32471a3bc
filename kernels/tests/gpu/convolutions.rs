use mnist_gpu_kernels::activation::Activation;
use mnist_gpu_kernels::conv::{Accumulated, AveragePool, Convolution, Features, Map, Pool};
use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::{Element, Gpu};

use crate::layers::{activate, slot, steps};
use crate::maps::{
    At, EACH, MODELS, SAMPLES, argmax, assert_map, batch, elements, filled, place, poisoned_features, random,
    random_map, upload,
};
use crate::support::{assert_close, poisoned, usable};

/// Calls `term` for each product of a convolution, with the places of its input, its weight and its sum.
fn each_term(conv: Convolution, mut term: impl FnMut(usize, usize, usize)) {
    let (Convolution { input, kernel, padding, .. }, sums) = (conv, conv.sums());
    for at @ [sample, y, x, filter] in elements(sums) {
        for tap in 0..kernel * kernel {
            let (y, x) = ((y + tap / kernel).wrapping_sub(padding), (x + tap % kernel).wrapping_sub(padding));
            for channel in (0..input.channels).filter(|_| y < input.height && x < input.width) {
                let weight = (tap * input.stride + channel) * sums.stride + filter;
                term(
                    place(input, [sample, y, x, channel]),
                    sample / EACH * conv.parameters() + weight,
                    place(sums, at),
                );
            }
        }
    }
}

/// With no input channels it reads the images. Without an activation it has no bias, as before a batch norm.
fn layer(
    size: [usize; 2],
    [inputs, filters]: [usize; 2],
    [kernel, padding]: [usize; 2],
    pools: bool,
    activation: Activation,
) -> Convolution {
    let input = if inputs == 0 { Map::of_images(size) } else { Map::new(size, inputs) };
    let sums = size.map(|side| side + 2 * padding + 1 - kernel);
    let output = Map::new(sums.map(|side| if pools { side / 2 } else { side }), filters).as_rows();
    Convolution {
        input,
        output,
        kernel,
        padding,
        has_bias: activation != Activation::Identity,
        pools,
        activation,
    }
}

fn check(gpu: &Gpu, element: Element, conv: Convolution, coarse: bool, tilings: [Tiling; 3]) {
    let (Convolution { input, output, activation, .. }, map, what) =
        (conv, conv.sums(), format!("{conv:?} by {tilings:?}"));
    let (batch, all) = (batch(conv.parameters()), MODELS * conv.parameters());
    let bias_of = |[sample, .., filter]: At| sample / EACH * conv.parameters() + conv.bias_start() + filter;
    let (x, drawn) = (random_map(1, element, input, coarse), random(2, element, all, coarse));
    let mut weights = vec![0.0; all];
    elements(map).filter(|_| conv.has_bias).for_each(|at| weights[bias_of(at)] = drawn[bias_of(at)] / 4.0);
    let mut sums = filled(map, |at| weights[bias_of(at)]);
    each_term(conv, |from, weight, to| {
        weights[weight] = drawn[weight] / 4.0;
        sums[to] += x[from] * weights[weight];
    });
    let values = filled(map, |at| activate(activation, sums[place(map, at)]).0);
    let source = |at: At| place(map, if conv.pools { argmax(map, &values, at) } else { at });
    let stores_derivatives = ![Activation::Relu, Activation::Identity].contains(&activation);

    let (on_device, operands) = (upload(gpu, element, &x), upload(gpu, element, &weights));
    let features = poisoned_features(gpu, element, output, activation);
    conv.forward(
        gpu,
        batch,
        &on_device,
        [&upload(gpu, Element::F32, &weights), &operands],
        &features,
        tilings[0],
    )
    .unwrap();
    assert_map(gpu, &features.values, output, &filled(output, |at| values[source(at)]), &what);
    if stores_derivatives {
        assert_map(
            gpu,
            &features.delta,
            output,
            &filled(output, |at| activate(activation, sums[source(at)]).1),
            &what,
        );
    }

    let (above, mut delta) = (random_map(3, element, output, false), vec![0.0; sums.len()]);
    elements(output).for_each(|at| delta[source(at)] = above[place(output, at)]);
    let (mut gradients, mut incoming) = (vec![0.0; all], vec![0.0; x.len()]);
    elements(map).filter(|_| conv.has_bias).for_each(|at| gradients[bias_of(at)] += delta[place(map, at)]);
    each_term(conv, |from, weight, to| {
        gradients[weight] += x[from] * delta[to];
        incoming[from] += weights[weight] * delta[to];
    });

    let features = Features { delta: upload(gpu, element, &above), ..features };
    let mut own_delta = features.delta.clone();
    if conv.pools && !conv.is_first() {
        own_delta = poisoned(gpu, element, delta.len());
        Pool { input: map, output }.backward(gpu, SAMPLES, &features, &own_delta).unwrap();
        assert_map(gpu, &own_delta, map, &delta, &what);
    }
    if !conv.is_first() {
        let derivatives = random_map(4, element, input, false);
        let below = Features {
            values: on_device.clone(),
            delta: upload(gpu, element, &derivatives),
            ..features.clone()
        };
        conv.backward(gpu, batch, [&own_delta, &operands], &below, slot(&steps(gpu, 0.0)), tilings[1])
            .unwrap();
        let derivative =
            |at: usize| if stores_derivatives { derivatives[at] } else { activate(activation, x[at]).1 };
        let wanted: Vec<f64> = (0..x.len()).map(|at| incoming[at] * derivative(at)).collect();
        assert_map(gpu, &below.delta, input, &wanted, &what);
    }
    // Twice over, one layer into each model's gradients.
    let of_model =
        |own: &[f64]| [0.0; 128].into_iter().chain(own.iter().map(|sum| 2.0 * sum)).collect::<Vec<_>>();
    let wanted: Vec<f64> = gradients.chunks(conv.parameters()).flat_map(of_model).collect();
    for copies in [Some(3), None]
        .into_iter()
        .filter(|copies| copies.is_some() || gpu.capabilities.float_atomics && !coarse)
    {
        let all = upload(gpu, Element::F32, &vec![0.0; copies.unwrap_or(1) * wanted.len()]);
        let to = Accumulated { gradients: &all, start: 128, copies };
        (0..2).for_each(|_| {
            conv.gradients(gpu, batch, [&on_device, &own_delta], &features, to, tilings[2]).unwrap()
        });
        let all = gpu.download(&all).unwrap();
        let got: Vec<f32> =
            (0..wanted.len()).map(|at| all[at..].iter().step_by(wanted.len()).sum()).collect();
        assert_close(&got, &wanted, 1e-5, &format!("gradients in {copies:?} copies, {what}"));
    }
}

pub fn first_layers(gpu: &Gpu, element: Element) {
    for (conv, coarse) in [
        (layer([7, 9], [0, 5], [3, 1], true, Activation::Relu), true),
        (layer([7, 6], [0, 19], [5, 1], false, Activation::Sigmoid), false),
        (layer([4, 5], [0, 70], [3, 2], true, Activation::Gelu), false),
        (layer([6, 5], [0, 6], [2, 0], false, Activation::Identity), false),
    ] {
        check(gpu, element, conv, coarse, conv.tilings(&gpu.capabilities, element, SAMPLES));
    }
}

pub fn implicit_products(gpu: &Gpu, element: Element) {
    for tiling in usable(gpu, element, Tiling::patch_candidates(&gpu.capabilities, element)) {
        check(gpu, element, layer([5, 7], [19, 37], [3, 1], true, Activation::Relu), true, [tiling; 3]);
    }
    for conv in [
        layer([7, 6], [5, 19], [5, 0], false, Activation::Sigmoid),
        layer([2, 3], [140, 131], [1, 0], true, Activation::Gelu),
        layer([9, 1], [8, 3], [7, 3], false, Activation::Relu),
        layer([3, 4], [6, 9], [4, 3], false, Activation::Identity),
    ] {
        check(gpu, element, conv, false, conv.tilings(&gpu.capabilities, element, SAMPLES));
    }
}

pub fn pools(gpu: &Gpu, element: Element) {
    let (input, output) = (Map::new([7, 4], 19), Map::new([3, 2], 19).as_rows());
    let (values, derivatives) = (random_map(1, element, input, true), random_map(2, element, input, false));
    let (pool, pooled) = (Pool { input, output }, poisoned_features(gpu, element, output, Activation::Tanh));
    let below = Features {
        values: upload(gpu, element, &values),
        delta: upload(gpu, element, &derivatives),
        ..pooled.clone()
    };
    pool.forward(gpu, SAMPLES, &below, &pooled).unwrap();
    let source = |at| place(input, argmax(input, &values, at));
    assert_map(gpu, &pooled.values, output, &filled(output, |at| values[source(at)]), "maxima");
    assert_map(gpu, &pooled.delta, output, &filled(output, |at| derivatives[source(at)]), "derivatives");

    let (delta, mut wanted) = (poisoned(gpu, element, values.len()), vec![0.0; values.len()]);
    elements(output).for_each(|at| wanted[source(at)] = derivatives[source(at)]);
    pool.backward(gpu, SAMPLES, &pooled, &delta).unwrap();
    assert_map(gpu, &delta, input, &wanted, "delta");
}

pub fn average_pools(gpu: &Gpu, element: Element) {
    let (input, output) = (Map::new([7, 5], 19), Map::new([3, 2], 19).as_rows());
    let (values, stored) = (random_map(1, element, input, false), random_map(2, element, input, false));
    let mean = |[sample, y, x, channel]: At| {
        (0..4)
            .map(|corner| {
                values[place(input, [sample, 2 * y + corner / 2, 2 * x + corner % 2, channel])] / 4.0
            })
            .sum()
    };
    let (pool, above) = (AveragePool { input, output }, random_map(3, element, output, false));
    for activation in [Activation::Relu, Activation::Tanh] {
        let pooled = poisoned_features(gpu, element, output, Activation::Identity);
        let below = Features {
            values: upload(gpu, element, &values),
            delta: upload(gpu, element, &stored),
            activation,
            ..pooled.clone()
        };
        pool.forward(gpu, SAMPLES, &below, &pooled).unwrap();
        assert_map(gpu, &pooled.values, output, &filled(output, mean), "means");

        pool.backward(gpu, SAMPLES, &below, &Features { delta: upload(gpu, element, &above), ..pooled })
            .unwrap();
        let derivative =
            |at: usize| if activation == Activation::Relu { f64::from(values[at] > 0.0) } else { stored[at] };
        let delta = |at @ [sample, y, x, channel]: At| match y / 2 < output.height && x / 2 < output.width {
            true => {
                above[place(output, [sample, y / 2, x / 2, channel])] / 4.0 * derivative(place(input, at))
            }
            false => 0.0,
        };
        assert_map(gpu, &below.delta, input, &filled(input, delta), "delta");
    }
}
