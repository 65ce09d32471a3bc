//! Weights on the host: the form in which they pass between engines and into files.

use mnist_gpu_kernels::random::host as random;

#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    pub inputs: usize,
    /// Row-major [outputs, inputs], as PyTorch has it.
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Layer {
    pub fn outputs(&self) -> usize {
        self.bias.len()
    }
}

/// A number for each parameter of a network: its weights, or a moment of its optimizer.
#[derive(Clone, Debug, PartialEq)]
pub struct Weights {
    pub layers: Vec<Layer>,
}

impl Weights {
    /// `widths` runs from the inputs to the classes.
    pub fn zeros(widths: &[usize]) -> Self {
        let layer = |pair: &[usize]| Layer {
            inputs: pair[0],
            weight: vec![0.0; pair[0] * pair[1]],
            bias: vec![0.0; pair[1]],
        };
        Self { layers: widths.windows(2).map(layer).collect() }
    }

    /// Uniform within ±1/√inputs, which is PyTorch's and Burn's default.
    pub fn random(widths: &[usize], key: u32) -> Self {
        let mut weights = Self::zeros(widths);
        for (index, layer) in weights.layers.iter_mut().enumerate() {
            let (key, bound) = (random::draw(key, index as u32), (layer.inputs as f64).sqrt().recip());
            for (value, counter) in layer.weight.iter_mut().chain(&mut layer.bias).zip(0..) {
                *value = (bound * random::symmetric(key, counter)) as f32;
            }
        }
        weights
    }

    pub fn widths(&self) -> Vec<usize> {
        self.layers
            .iter()
            .take(1)
            .map(|first| first.inputs)
            .chain(self.layers.iter().map(Layer::outputs))
            .collect()
    }

    /// Each layer's weight, then its bias.
    pub fn tensors(&self) -> impl Iterator<Item = &[f32]> {
        self.layers.iter().flat_map(|layer| [layer.weight.as_slice(), &layer.bias])
    }

    pub fn is_finite(&self) -> bool {
        self.tensors().flatten().all(|value| value.is_finite())
    }
}

pub fn parameter_count(widths: &[usize]) -> usize {
    widths.windows(2).map(|pair| (pair[0] + 1) * pair[1]).sum()
}
