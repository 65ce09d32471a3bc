use mnist_gpu_kernels::activation::Activation;
use mnist_gpu_kernels::conv::{Accumulated, Convolution, Features, Map, Pool};
use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::{Buffer, Element, Gpu};

use crate::layers::{activate, slot, steps};
use crate::support::{assert_close, noise, poisoned, tolerance, usable};

const SAMPLES: usize = 64;

/// Sample, row, column and channel.
type At = [usize; 4];

fn elements(map: Map) -> impl Iterator<Item = At> {
    (0..SAMPLES * map.pixels() * map.channels).map(move |at| {
        let pixel = at / map.channels;
        [pixel / map.pixels(), pixel / map.width % map.height, pixel % map.width, at % map.channels]
    })
}

fn place(map: Map, [sample, y, x, channel]: At) -> usize {
    sample * map.pitch + (y * map.width + x) * map.stride + channel
}

fn filled(map: Map, value: impl Fn(At) -> f64) -> Vec<f64> {
    let mut values = vec![0.0; SAMPLES * map.pitch];
    elements(map).for_each(|at| values[place(map, at)] = value(at));
    values
}

/// `coarse` numbers are -1, 0 and 1, whose sums are exact and often tie.
fn random(key: u32, element: Element, count: usize, coarse: bool) -> Vec<f64> {
    noise(key, count)
        .into_iter()
        .map(|value| if coarse { value.round() } else { element.round(value) }.into())
        .collect()
}

fn random_map(key: u32, element: Element, map: Map, coarse: bool) -> Vec<f64> {
    let values = random(key, element, SAMPLES * map.pitch, coarse);
    filled(map, |at| values[place(map, at)])
}

fn upload(gpu: &Gpu, element: Element, values: &[f64]) -> Buffer {
    gpu.upload(element, &values.iter().map(|&value| value as f32).collect::<Vec<_>>()).unwrap()
}

fn poisoned_features(gpu: &Gpu, element: Element, map: Map) -> Features {
    let len = SAMPLES * map.pitch;
    let argmaxes = gpu.upload_words(&vec![u32::MAX; len / 4]).unwrap();
    Features { values: poisoned(gpu, element, len), delta: poisoned(gpu, element, len), argmaxes }
}

/// The padding of channels must be written, and that of rows must not.
#[track_caller]
fn assert_map(gpu: &Gpu, buffer: &Buffer, map: Map, wanted: &[f64], what: &str) {
    let mut got = gpu.download(buffer).unwrap();
    for padding in got.chunks_mut(map.pitch).map(|row| &mut row[map.pixels() * map.stride..]) {
        assert!(padding.iter().all(|value| value.is_nan()), "{what}");
        padding.fill(0.0);
    }
    assert_close(&got, wanted, tolerance(buffer.element()), what);
}

/// Where the first maximum of a window is.
fn argmax(map: Map, values: &[f64], [sample, y, x, channel]: At) -> At {
    let corners = [0, 1, 2, 3].map(|corner| [sample, 2 * y + corner / 2, 2 * x + corner % 2, channel]);
    corners
        .into_iter()
        .reduce(|best, other| if values[place(map, other)] > values[place(map, best)] { other } else { best })
        .unwrap()
}

/// Calls `term` for each product of a convolution, with the places of its input, its weight and its sum.
fn each_term(conv: Convolution, mut term: impl FnMut(usize, usize, usize)) {
    let (Convolution { input, kernel, .. }, sums) = (conv, conv.sums());
    for at @ [sample, y, x, filter] in elements(sums) {
        for tap in 0..kernel * kernel {
            let (y, x) =
                ((y + tap / kernel).wrapping_sub(kernel / 2), (x + tap % kernel).wrapping_sub(kernel / 2));
            for channel in (0..input.channels).filter(|_| y < input.height && x < input.width) {
                let weight = (tap * input.stride + channel) * sums.stride + filter;
                term(place(input, [sample, y, x, channel]), weight, place(sums, at));
            }
        }
    }
}

fn layer(
    size: [usize; 2],
    [inputs, filters]: [usize; 2],
    kernel: usize,
    pools: bool,
    activation: Activation,
) -> Convolution {
    let input = if inputs == 0 { Map::of_images(size) } else { Map::new(size, inputs) };
    let output = Map::new(size.map(|side| if pools { side / 2 } else { side }), filters).as_rows();
    Convolution { input, output, kernel, pools, activation }
}

fn check(gpu: &Gpu, element: Element, conv: Convolution, coarse: bool, tilings: [Tiling; 3]) {
    let (Convolution { input, output, activation, .. }, map, what) =
        (conv, conv.sums(), format!("{conv:?} by {tilings:?}"));
    let (x, drawn) = (random_map(1, element, input, coarse), random(2, element, conv.parameters(), coarse));
    let (mut weights, mut sums) =
        (vec![0.0; conv.parameters()], filled(map, |[.., filter]| drawn[conv.bias_start() + filter] / 4.0));
    (0..map.channels).for_each(|filter| weights[conv.bias_start() + filter] = sums[filter]);
    each_term(conv, |from, weight, to| {
        weights[weight] = drawn[weight] / 4.0;
        sums[to] += x[from] * weights[weight];
    });
    let values = filled(map, |at| activate(activation, sums[place(map, at)]).0);
    let source = |at: At| place(map, if conv.pools { argmax(map, &values, at) } else { at });

    let (on_device, operands, features) =
        (upload(gpu, element, &x), upload(gpu, element, &weights), poisoned_features(gpu, element, output));
    conv.forward(
        gpu,
        SAMPLES,
        &on_device,
        [&upload(gpu, Element::F32, &weights), &operands],
        &features,
        tilings[0],
    )
    .unwrap();
    assert_map(gpu, &features.values, output, &filled(output, |at| values[source(at)]), &what);
    if activation != Activation::Relu {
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
    let (mut gradients, mut incoming) = (vec![0.0; conv.parameters()], vec![0.0; x.len()]);
    elements(map).for_each(|at| gradients[conv.bias_start() + at[3]] += delta[place(map, at)]);
    each_term(conv, |from, weight, to| {
        gradients[weight] += x[from] * delta[to];
        incoming[from] += weights[weight] * delta[to];
    });

    let features = Features { delta: upload(gpu, element, &above), ..features };
    let mut own_delta = features.delta.clone();
    if let Some(pool) = conv.pool().filter(|_| !conv.is_first()) {
        own_delta = poisoned(gpu, element, delta.len());
        pool.backward(gpu, SAMPLES, &features, &own_delta).unwrap();
        assert_map(gpu, &own_delta, map, &delta, &what);
    }
    if !conv.is_first() {
        let derivatives = random_map(4, element, input, false);
        let below = Features {
            values: on_device.clone(),
            delta: upload(gpu, element, &derivatives),
            argmaxes: features.argmaxes.clone(),
        };
        conv.backward(gpu, SAMPLES, [&own_delta, &operands], &below, slot(&steps(gpu, 0.0)), tilings[1])
            .unwrap();
        let derivative =
            |at: usize| if activation == Activation::Relu { f64::from(x[at] > 0.0) } else { derivatives[at] };
        let wanted: Vec<f64> = (0..x.len()).map(|at| incoming[at] * derivative(at)).collect();
        assert_map(gpu, &below.delta, input, &wanted, &what);
    }
    // Twice over, one layer into the gradients.
    let wanted: Vec<f64> = [0.0; 128].into_iter().chain(gradients.iter().map(|sum| 2.0 * sum)).collect();
    for copies in [Some(3), None]
        .into_iter()
        .filter(|copies| copies.is_some() || gpu.capabilities.float_atomics && !coarse)
    {
        let all = upload(gpu, Element::F32, &vec![0.0; copies.unwrap_or(1) * wanted.len()]);
        let to = Accumulated { gradients: &all, start: 128, copies };
        (0..2).for_each(|_| {
            conv.gradients(gpu, SAMPLES, [&on_device, &own_delta, &features.argmaxes], to, tilings[2])
                .unwrap()
        });
        let all = gpu.download(&all).unwrap();
        let got: Vec<f32> =
            (0..wanted.len()).map(|at| all[at..].iter().step_by(wanted.len()).sum()).collect();
        assert_close(&got, &wanted, 1e-5, &format!("gradients in {copies:?} copies, {what}"));
    }
}

pub fn first_layers(gpu: &Gpu, element: Element) {
    for (conv, coarse) in [
        (layer([7, 9], [0, 5], 3, true, Activation::Relu), true),
        (layer([5, 4], [0, 19], 5, false, Activation::Sigmoid), false),
        (layer([4, 5], [0, 70], 3, true, Activation::Gelu), false),
    ] {
        check(gpu, element, conv, coarse, conv.tilings(&gpu.capabilities, element, SAMPLES));
    }
}

pub fn implicit_products(gpu: &Gpu, element: Element) {
    for tiling in usable(gpu, element, Tiling::patch_candidates(&gpu.capabilities, element)) {
        check(gpu, element, layer([5, 7], [19, 37], 3, true, Activation::Relu), true, [tiling; 3]);
    }
    for conv in [
        layer([3, 5], [5, 19], 5, false, Activation::Sigmoid),
        layer([2, 3], [140, 131], 1, true, Activation::Gelu),
        layer([9, 1], [8, 3], 7, false, Activation::Relu),
    ] {
        check(gpu, element, conv, false, conv.tilings(&gpu.capabilities, element, SAMPLES));
    }
}

pub fn pools(gpu: &Gpu, element: Element) {
    let (input, output) = (Map::new([7, 4], 19), Map::new([3, 2], 19).as_rows());
    let (values, derivatives) = (random_map(1, element, input, true), random_map(2, element, input, false));
    let (pool, pooled) =
        (Pool { input, output, activation: Activation::Tanh }, poisoned_features(gpu, element, output));
    let below = Features {
        values: upload(gpu, element, &values),
        delta: upload(gpu, element, &derivatives),
        argmaxes: pooled.argmaxes.clone(),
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
