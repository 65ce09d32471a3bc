//! The settings that are a choice among names.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variants:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        #[value(rename_all = "lower")]
        #[non_exhaustive]
        pub enum $name { $($variants)* }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.to_possible_value().ok_or(std::fmt::Error)?.get_name())
            }
        }
    };
}

choice! {
    /// A recipe to start from.
    Preset {
        /// One small layer for 2 epochs: seconds on a CPU
        Quick,
        /// 784-1024-512-10 for 10 epochs: 99%
        #[default]
        Default,
        /// A long run with elastic distortions, for a large GPU
        Record,
        /// LeNet-5, with ReLU: 99%
        Lenet,
        /// Two convolutions: 99.5%
        Cnn,
        /// Five convolutions with batch norm, for a large GPU
        #[value(name = "cnn-record")]
        #[serde(rename = "cnn-record")]
        CnnRecord,
    }
}

choice! {
    /// The nonlinearity after each hidden layer.
    Activation {
        /// max(0, x)
        #[default]
        Relu,
        /// x·Φ(x), in its exact form
        Gelu,
        /// The hyperbolic tangent
        Tanh,
        /// 1 / (1 + e⁻ˣ)
        Sigmoid,
    }
}

choice! {
    /// How gradients change the weights.
    Optimizer {
        /// Adam with decoupled weight decay
        #[default]
        AdamW,
        /// Gradient descent with --momentum
        Sgd,
    }
}

choice! {
    /// How the learning rate changes.
    Schedule {
        /// Up over the first tenth, then straight down to zero
        #[default]
        Linear,
        /// Up over the first tenth, then half a cosine down to zero
        Cosine,
        /// One learning rate for every step
        Constant,
    }
}

choice! {
    /// How each image is distorted, afresh in each epoch.
    Augment {
        /// No distortion
        None,
        /// Rotated, scaled and shifted
        #[default]
        Affine,
        /// Stronger affine distortions, and a smooth random displacement
        Elastic,
    }
}

choice! {
    /// How pictures become samples.
    Prepare {
        /// In training, as `digits` if the data is handwriting; later, as the checkpoint says
        #[default]
        Auto,
        /// Cropped, made light on black and centred, as MNIST was
        Digits,
        /// Only made grey and scaled
        Raw,
    }
}

choice! {
    /// What to do with labels that differ only in case, such as `Delta` and `delta`.
    LabelCase {
        /// Folders stay apart, and a table that has such labels is refused
        #[default]
        Auto,
        /// In a table, they are one class
        Fold,
        /// They are different classes
        Keep,
        /// The rules of runs that were stored without this setting. They merge folders too, and take a
        /// folder's first level as its classes whatever else it holds.
        #[value(hide = true)]
        Legacy,
    }
}

choice! {
    /// Where the work runs.
    Backend {
        /// CUDA, else a hardware wgpu adapter, else the CPU
        #[default]
        Auto,
        /// NVIDIA GPUs
        Cuda,
        /// Any GPU, through Vulkan, Metal or DirectX 12
        Wgpu,
        /// The processor
        Cpu,
    }
}

choice! {
    /// What runs a training step.
    Engine {
        /// Our own kernels, or on the CPU our own passes
        #[default]
        Fused,
        /// Burn's autodiff and optimizer over our kernels
        Autodiff,
        /// Burn's own operations alone
        Stock,
    }
}

choice! {
    /// The type of the matrix products' operands. Weights, sums and the optimizer are always f32.
    Precision {
        /// Mixed where there are tensor cores, else f32
        #[default]
        Auto,
        /// True f32
        F32,
        /// bf16 on tensor cores, or f16 where they lack bf16
        Mixed,
    }
}

choice! {
    /// What a precision comes to, on a device and in an engine.
    Arithmetic {
        /// True f32
        #[default]
        F32,
        /// f32 that is rounded to ten bits of mantissa
        Tf32,
        /// 16-bit operands
        Mixed,
    }
}

choice! {
    /// What comes between each hidden layer or convolution and its activation.
    Norm {
        /// Nothing
        #[default]
        None,
        /// Batch normalisation, which takes the place of the layer's bias
        Batch,
    }
}

choice! {
    /// How the first weights are drawn.
    WeightInit {
        /// Weights and biases within ±1/√inputs, as in PyTorch and Burn
        #[default]
        Uniform,
        /// Weights within ±√(6/inputs), which suits ReLU, and zero biases
        He,
        /// Weights within ±√(6/(inputs + outputs)), which suits tanh, and zero biases
        Xavier,
        /// All zero, with which a hidden layer learns nothing
        Zeros,
    }
}
