//! One layer of a network's description, and the tensors that it declares.

use serde::{Deserialize, Serialize};

use crate::config::Activation;

/// What one sample is at some point of a network. After a dense layer, each neuron is a channel of one pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub channels: usize,
    pub size: [usize; 2],
}

impl Shape {
    pub fn of_neurons(channels: usize) -> Self {
        Self { channels, size: [1, 1] }
    }

    pub fn pixels(self) -> usize {
        self.size[0].saturating_mul(self.size[1])
    }

    pub fn values(self) -> usize {
        self.channels.saturating_mul(self.pixels())
    }

    fn halved(self) -> Self {
        Self { size: self.size.map(|side| side / 2), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Kind {
    /// By filters of `kernel`×`kernel`, with `padding` zeros on each side of the input.
    Conv {
        filters: usize,
        kernel: usize,
        padding: usize,
        bias: bool,
    },
    /// A 2×2 maximum, which drops an odd edge.
    MaxPool,
    /// A 2×2 average, which does the same.
    AvgPool,
    BatchNorm,
    /// It reads its input channel by channel, as PyTorch's `Flatten` orders it.
    Dense {
        outputs: usize,
        bias: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    #[serde(flatten)]
    pub kind: Kind,
    pub input: Shape,
    /// From the first dense layer on, dropout follows it.
    pub activation: Option<Activation>,
}

/// A tensor as its layer declares it, in PyTorch's terms.
pub struct Declared {
    pub name: &'static str,
    pub shape: Vec<usize>,
    pub first_values: FirstValues,
    /// Whether the optimizer changes it, with weight decay.
    pub is_trained: bool,
}

#[derive(Clone, Copy)]
pub enum FirstValues {
    /// They are drawn for so many inputs and outputs.
    Weight {
        fan_in: usize,
        fan_out: usize,
    },
    Bias {
        fan_in: usize,
    },
    Constant(f32),
}

/// The names that a layer's tensors can have, in their order.
pub const TENSOR_NAMES: [&str; 4] = ["weight", "bias", "running_mean", "running_var"];

impl Layer {
    /// A side is 0 if the layer leaves nothing of its input.
    pub fn output(self) -> Shape {
        match self.kind {
            Kind::Conv { filters, kernel, padding, .. } => {
                let side = |side: usize| side.saturating_add(2 * padding + 1).saturating_sub(kernel);
                Shape { channels: filters, size: self.input.size.map(side) }
            }
            Kind::MaxPool | Kind::AvgPool => self.input.halved(),
            Kind::BatchNorm => self.input,
            Kind::Dense { outputs, .. } => Shape::of_neurons(outputs),
        }
    }

    pub fn tensors(self) -> Vec<Declared> {
        let channels = self.output().channels;
        let (shape, has_bias) = match self.kind {
            Kind::Conv { kernel, bias, .. } => (vec![channels, self.input.channels, kernel, kernel], bias),
            Kind::Dense { bias, .. } => (vec![channels, self.input.values()], bias),
            Kind::MaxPool | Kind::AvgPool => return Vec::new(),
            Kind::BatchNorm => {
                let all =
                    TENSOR_NAMES.into_iter().zip([(1.0, true), (0.0, true), (0.0, false), (1.0, false)]);
                let declared = |(name, (value, is_trained))| Declared {
                    name,
                    shape: vec![channels],
                    first_values: FirstValues::Constant(value),
                    is_trained,
                };
                return all.map(declared).collect();
            }
        };
        let taps: usize = shape[2..].iter().product();
        let (fan_in, fan_out) = (shape[1] * taps, channels * taps);
        let trained = |name, shape, first_values| Declared { name, shape, first_values, is_trained: true };
        let bias = has_bias.then(|| trained("bias", vec![channels], FirstValues::Bias { fan_in }));
        [trained("weight", shape, FirstValues::Weight { fan_in, fan_out })].into_iter().chain(bias).collect()
    }

    /// The multiply-adds of its products in the forward pass, for one sample.
    pub fn multiply_adds(self) -> usize {
        match self.kind {
            Kind::Conv { kernel, .. } => self.output().values() * self.input.channels * kernel * kernel,
            Kind::Dense { outputs, .. } => self.input.values() * outputs,
            Kind::MaxPool | Kind::AvgPool | Kind::BatchNorm => 0,
        }
    }

    pub fn is_dense(self) -> bool {
        matches!(self.kind, Kind::Dense { .. })
    }
}
