//! One layer of a network's description.

use crate::config::Activation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// From `inputs` channels of `size` to `outputs` of the same size, by filters of `kernel`×`kernel`.
    Conv { size: [usize; 2], inputs: usize, outputs: usize, kernel: usize, activation: Activation },
    /// A 2×2 maximum over channels of `size`, which drops an odd edge.
    Pool { size: [usize; 2], channels: usize },
    /// A hidden layer has an activation, and dropout after it. The last layer has neither. After the layers
    /// above it reads channel by channel, as PyTorch's `Flatten` orders them.
    Dense { inputs: usize, outputs: usize, activation: Option<Activation> },
}

impl Layer {
    /// The numbers that it gives for each sample.
    pub fn outputs(self) -> usize {
        match self {
            Self::Conv { size: [height, width], outputs, .. } => height * width * outputs,
            Self::Pool { size: [height, width], channels } => (height / 2) * (width / 2) * channels,
            Self::Dense { outputs, .. } => outputs,
        }
    }

    /// The shapes of its weight and its bias, as PyTorch has them, if it has any.
    pub fn shapes(self) -> Option<[Vec<usize>; 2]> {
        match self {
            Self::Conv { inputs, outputs, kernel, .. } => {
                Some([vec![outputs, inputs, kernel, kernel], vec![outputs]])
            }
            Self::Pool { .. } => None,
            Self::Dense { inputs, outputs, .. } => Some([vec![outputs, inputs], vec![outputs]]),
        }
    }

    /// The multiply-adds of its forward pass, for one sample.
    pub fn multiply_adds(self) -> usize {
        match self {
            Self::Conv { inputs, kernel, .. } => self.outputs() * inputs * kernel * kernel,
            Self::Pool { .. } => 0,
            Self::Dense { inputs, outputs, .. } => inputs * outputs,
        }
    }

    pub fn activation(self) -> Option<Activation> {
        match self {
            Self::Conv { activation, .. } => Some(activation),
            Self::Pool { .. } => None,
            Self::Dense { activation, .. } => activation,
        }
    }
}
