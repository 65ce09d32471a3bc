//! Feature maps on the host, for the tests of the layers that work on them.

use mnist_gpu_kernels::activation::Activation;
use mnist_gpu_kernels::conv::{Batch, Features, Map};
use mnist_gpu_kernels::layer::Group;
use mnist_gpu_kernels::{Buffer, Element, Gpu};

use crate::support::{assert_close, noise, poisoned, tolerance};

/// Two models, each with samples of its own.
pub const MODELS: usize = 2;
pub const EACH: usize = 64;
pub const SAMPLES: usize = MODELS * EACH;

/// `stride` is the length of a model's parameters.
pub fn batch(stride: usize) -> Batch {
    Batch { samples: EACH, group: Group { models: MODELS, batches: MODELS }, stride, tuned_models: 1 }
}

/// Sample, row, column and channel.
pub type At = [usize; 4];

pub fn elements(map: Map) -> impl Iterator<Item = At> {
    (0..SAMPLES * map.pixels() * map.channels).map(move |at| {
        let pixel = at / map.channels;
        [pixel / map.pixels(), pixel / map.width % map.height, pixel % map.width, at % map.channels]
    })
}

pub fn place(map: Map, [sample, y, x, channel]: At) -> usize {
    sample * map.pitch + (y * map.width + x) * map.stride + channel
}

pub fn filled(map: Map, value: impl Fn(At) -> f64) -> Vec<f64> {
    let mut values = vec![0.0; SAMPLES * map.pitch];
    elements(map).for_each(|at| values[place(map, at)] = value(at));
    values
}

/// `coarse` numbers are -1, 0 and 1, whose sums are exact and often tie.
pub fn random(key: u32, element: Element, count: usize, coarse: bool) -> Vec<f64> {
    noise(key, count)
        .into_iter()
        .map(|value| if coarse { value.round() } else { element.round(value) }.into())
        .collect()
}

pub fn random_map(key: u32, element: Element, map: Map, coarse: bool) -> Vec<f64> {
    let values = random(key, element, SAMPLES * map.pitch, coarse);
    filled(map, |at| values[place(map, at)])
}

pub fn upload(gpu: &Gpu, element: Element, values: &[f64]) -> Buffer {
    gpu.upload(element, &values.iter().map(|&value| value as f32).collect::<Vec<_>>()).unwrap()
}

pub fn poisoned_features(gpu: &Gpu, element: Element, map: Map, activation: Activation) -> Features {
    let len = SAMPLES * map.pitch;
    let argmaxes = gpu.upload_words(&vec![u32::MAX; len / 4]).unwrap();
    Features { values: poisoned(gpu, element, len), delta: poisoned(gpu, element, len), argmaxes, activation }
}

/// The padding of channels must be written, and that of rows must not.
#[track_caller]
pub fn assert_map(gpu: &Gpu, buffer: &Buffer, map: Map, wanted: &[f64], what: &str) {
    let mut got = gpu.download(buffer).unwrap();
    for padding in got.chunks_mut(map.pitch).map(|row| &mut row[map.pixels() * map.stride..]) {
        assert!(padding.iter().all(|value| value.is_nan()), "{what}");
        padding.fill(0.0);
    }
    assert_close(&got, wanted, tolerance(buffer.element()), what);
}

/// Where the first maximum of a window is.
pub fn argmax(map: Map, values: &[f64], [sample, y, x, channel]: At) -> At {
    let corners = [0, 1, 2, 3].map(|corner| [sample, 2 * y + corner / 2, 2 * x + corner % 2, channel]);
    corners
        .into_iter()
        .reduce(|best, other| if values[place(map, other)] > values[place(map, best)] { other } else { best })
        .unwrap()
}
