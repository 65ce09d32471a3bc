//! A trained batch norm scales and shifts each channel, so it folds into a neighbouring layer.

use super::linear::Linear;
use crate::config::Activation;

/// PyTorch's default. A state dict does not record it.
pub const EPSILON: f64 = 1e-5;

/// All of one length.
pub struct BatchNorm {
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
    pub means: Vec<f32>,
    pub variances: Vec<f32>,
}

impl BatchNorm {
    /// The norm that multiplies each channel by its scale, and adds its shift.
    pub fn affine(scales: Vec<f32>, shifts: Vec<f32>) -> Self {
        let (means, variances) = (vec![0.0; scales.len()], vec![(1.0 - EPSILON) as f32; scales.len()]);
        Self { weight: scales, bias: shifts, means, variances }
    }

    /// For each channel, y = scale · x + shift.
    pub fn scales_and_shifts(&self) -> impl Iterator<Item = (f64, f64)> {
        (0..self.means.len()).map(|at| {
            let scale = f64::from(self.weight[at]) / (f64::from(self.variances[at]) + EPSILON).sqrt();
            (scale, f64::from(self.bias[at]) - scale * f64::from(self.means[at]))
        })
    }

    pub fn fold_into_outputs(&self, layer: &mut Linear) {
        let inputs = layer.inputs();
        for ((row, bias), (scale, shift)) in
            layer.weight.chunks_mut(inputs).zip(&mut layer.bias).zip(self.scales_and_shifts())
        {
            row.iter_mut().for_each(|weight| *weight = (f64::from(*weight) * scale) as f32);
            *bias = (f64::from(*bias) * scale + shift) as f32;
        }
    }

    pub fn fold_into_inputs(&self, layer: &mut Linear) {
        let pixels = layer.inputs() / self.means.len();
        let features: Vec<_> =
            self.scales_and_shifts().flat_map(|pair| std::iter::repeat_n(pair, pixels)).collect();
        for (row, bias) in layer.weight.chunks_mut(features.len()).zip(&mut layer.bias) {
            let mut sum = f64::from(*bias);
            for (weight, (scale, shift)) in row.iter_mut().zip(&features) {
                sum += f64::from(*weight) * shift;
                *weight = (f64::from(*weight) * scale) as f32;
            }
            *bias = sum as f32;
        }
    }

    /// Whether the means that it saw in training are ones that this activation can give.
    pub fn may_follow(&self, activation: Activation) -> bool {
        let range = match activation {
            Activation::Relu => 0.0..=f32::INFINITY,
            Activation::Gelu => -0.17..=f32::INFINITY,
            Activation::Tanh => -1.0..=1.0,
            Activation::Sigmoid => 0.0..=1.0,
        };
        self.means.iter().all(|mean| range.contains(mean))
    }
}
