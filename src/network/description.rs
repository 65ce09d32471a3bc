//! A network's one description: an image size and a list of layers that fit together.

use std::fmt;
use std::ops::Range;

use super::layer::{Declared, Kind, Layer, Shape};
use crate::config::{Activation, Config, ConvLayer, ConvLayers, Filters, Norm};
use crate::{Error, Result, limits};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    /// Convolutions, pools and norms, if any, and then at least one dense layer.
    pub layers: Vec<Layer>,
}

impl Network {
    /// The network that some settings describe, if such images can go through it.
    pub fn new(config: &Config, image_size: [usize; 2], classes: usize) -> Result<Self> {
        let ([height, width], conv) = (image_size, ConvLayers(config.conv.clone()));
        if !conv.0.is_empty() && height == 1 {
            return Err(Error::usage(format!(
                "--conv needs images, and this data is rows of {width} numbers with no known shape"
            ))
            .fix("Give it as an IDX, npy or npz array of [samples, height, width], or use --conv none."));
        }
        let (bias, activation) = (config.norm == Norm::None, Some(config.activation));
        let spatial = conv.0.iter().map(|layer| match (layer, layer.filters(config.kernel)) {
            (_, Some(Filters { count, kernel, padding })) => {
                Kind::Conv { filters: count, kernel, padding, bias }
            }
            (ConvLayer::AvgPool, _) => Kind::AvgPool,
            (ConvLayer::Pool | ConvLayer::Filters(_) | ConvLayer::Conv { .. }, None) => Kind::MaxPool,
        });
        let mut kinds = Vec::new();
        for kind in spatial.chain(config.hidden.iter().map(|&outputs| Kind::Dense { outputs, bias })) {
            match (kind, config.norm) {
                (Kind::MaxPool | Kind::AvgPool | Kind::BatchNorm, _) => kinds.push((kind, None)),
                (Kind::Conv { .. } | Kind::Dense { .. }, Norm::None) => kinds.push((kind, activation)),
                (Kind::Conv { .. } | Kind::Dense { .. }, Norm::Batch) => {
                    kinds.extend([(kind, None), (Kind::BatchNorm, activation)]);
                }
            }
        }
        kinds.push((Kind::Dense { outputs: classes, bias: true }, None));
        Self::chain(image_size, kinds).ok_or_else(|| {
            Error::usage(format!("--conv {conv} pools {height}×{width} images to nothing")).fix(format!(
                "Each pool halves them, and a convolution without padding trims them. Give at most {} pools.",
                height.min(width).max(1).ilog2()
            ))
        })
    }

    /// Layers of these kinds and activations, one after the other. `None` if no engine could run them.
    pub fn chain(
        image_size: [usize; 2],
        kinds: impl IntoIterator<Item = (Kind, Option<Activation>)>,
    ) -> Option<Self> {
        let (mut layers, mut input) = (Vec::new(), Shape { channels: 1, size: image_size });
        for (kind, activation) in kinds {
            if matches!(kind, Kind::Conv { kernel, padding, .. } if padding >= kernel || kernel > limits::KERNEL)
            {
                return None;
            }
            let layer = Layer { kind, input, activation };
            (1..=u32::MAX as usize).contains(&input.values()).then(|| layers.push(layer))?;
            input = layer.output();
        }
        Some(Self { layers }).filter(|network| input.values() > 0 && network.is_in_order())
    }

    /// Whether it has the form that the engines take, and only one kind of activation.
    fn is_in_order(&self) -> bool {
        let (spatial, dense) = self.layers.split_at(self.first_dense());
        let is_pool = |layer: &Layer| layer.tensors().is_empty();
        // Each hidden dense layer has an activation of its own, or a norm with one after it.
        let follows = |pair: &[Layer]| match (pair[0].is_dense(), pair[0].activation) {
            (true, None) => pair[1].kind == Kind::BatchNorm,
            (_, activation) => activation.is_some() && pair[1].is_dense(),
        };
        let is_classifier = |layer: &Layer| {
            matches!(layer.kind, Kind::Dense { bias: true, .. }) && layer.activation.is_none()
        };
        spatial.first().is_none_or(|first| matches!(first.kind, Kind::Conv { .. }))
            && spatial.iter().all(|layer| !is_pool(layer) || layer.activation.is_none())
            && dense.windows(2).all(follows)
            && dense.last().is_some_and(is_classifier)
            && self
                .layers
                .iter()
                .all(|layer| layer.activation.is_none() || layer.activation == self.activation())
    }

    /// Height and width.
    pub fn image_size(&self) -> [usize; 2] {
        self.layers[0].input.size
    }

    pub fn pixels(&self) -> usize {
        self.layers[0].input.pixels()
    }

    pub fn classes(&self) -> usize {
        self.layers[self.layers.len() - 1].output().channels
    }

    /// The index of the first dense layer. Those before it work on feature maps.
    pub fn first_dense(&self) -> usize {
        self.layers.iter().take_while(|layer| !layer.is_dense()).count()
    }

    pub fn is_mlp(&self) -> bool {
        self.first_dense() == 0
    }

    /// If dropout follows the layer with this index: how many such layers come before it.
    pub fn dropout_number(&self, index: usize) -> Option<usize> {
        let before = self.layers.get(self.first_dense()..index)?;
        self.layers[index].activation.map(|_| before.iter().filter_map(|layer| layer.activation).count())
    }

    /// What `--conv` names. Bare numbers stand for convolutions that keep the size, if all have one kernel.
    pub fn conv(&self) -> Vec<ConvLayer> {
        let usual = self.kernel();
        let named = |layer: &Layer| match layer.kind {
            Kind::Conv { filters, .. } if usual.is_some() => Some(ConvLayer::Filters(filters)),
            Kind::Conv { filters, kernel, padding, .. } => {
                Some(Filters { count: filters, kernel, padding }.into())
            }
            Kind::MaxPool => Some(ConvLayer::Pool),
            Kind::AvgPool => Some(ConvLayer::AvgPool),
            Kind::BatchNorm | Kind::Dense { .. } => None,
        };
        self.layers.iter().filter_map(named).collect()
    }

    /// The side of its filters, if it has convolutions that all have that side and keep the size.
    pub fn kernel(&self) -> Option<usize> {
        let Kind::Conv { kernel: first, .. } = self.layers[0].kind else { return None };
        let differs = |layer: &Layer| matches!(layer.kind, Kind::Conv { kernel, padding, .. } if kernel != first || kernel != 2 * padding + 1);
        (!self.layers.iter().any(differs)).then_some(first)
    }

    /// The widths that `--hidden` names.
    pub fn hidden(&self) -> Vec<usize> {
        let hidden = self.layers[..self.layers.len() - 1].iter().filter(|layer| layer.is_dense());
        hidden.map(|layer| layer.output().channels).collect()
    }

    pub fn norm(&self) -> Norm {
        if self.layers.iter().any(|layer| layer.kind == Kind::BatchNorm) { Norm::Batch } else { Norm::None }
    }

    /// The activation of the hidden layers, if there are any.
    pub fn activation(&self) -> Option<Activation> {
        self.layers.iter().find_map(|layer| layer.activation)
    }

    /// A copy of this network with another activation and number of classes.
    pub fn with(&self, activation: Activation, classes: usize) -> Self {
        let mut layers = self.layers.clone();
        layers.iter_mut().for_each(|layer| layer.activation = layer.activation.and(Some(activation)));
        layers[self.layers.len() - 1].kind = Kind::Dense { outputs: classes, bias: true };
        Self { layers }
    }

    /// Every layer's tensors, each with its full name. The numbers in the names skip the pools.
    pub fn tensors(&self) -> impl Iterator<Item = (String, Declared)> {
        let layers = self.layers.iter().map(|layer| layer.tensors()).filter(|tensors| !tensors.is_empty());
        layers.enumerate().flat_map(|(number, tensors)| {
            tensors.into_iter().map(move |tensor| (format!("layers.{number}.{}", tensor.name), tensor))
        })
    }

    /// Each layer, with the range of [`Self::tensors`] that is its own.
    pub fn tensor_ranges(&self) -> Vec<(Layer, Range<usize>)> {
        let mut end = 0;
        let with_range = |&layer: &Layer| {
            let start = end;
            end += layer.tensors().len();
            (layer, start..end)
        };
        self.layers.iter().map(with_range).collect()
    }

    /// The numbers that are trained.
    pub fn parameter_count(&self) -> usize {
        let trained = self.tensors().filter(|(_, tensor)| tensor.is_trained);
        trained.map(|(_, tensor)| tensor.shape.iter().product::<usize>()).sum()
    }

    /// The numbers that one sample takes on its way through.
    pub fn activation_count(&self) -> usize {
        self.pixels() + self.layers.iter().map(|layer| layer.output().values()).sum::<usize>()
    }

    pub fn multiply_adds(&self) -> usize {
        self.layers.iter().map(|layer| layer.multiply_adds()).sum()
    }
}

/// 784-128-10, or 28×28-32c3-bn-pool-128-10. A padding is shown unless it keeps the size.
impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [height, width] = self.image_size();
        if self.is_mlp() { write!(f, "{}", self.pixels()) } else { write!(f, "{height}×{width}") }?;
        self.layers.iter().try_for_each(|layer| match layer.kind {
            Kind::Conv { filters, kernel, padding, .. } if kernel == 2 * padding + 1 => {
                write!(f, "-{filters}c{kernel}")
            }
            Kind::Conv { filters, kernel, padding, .. } => write!(f, "-{filters}c{kernel}p{padding}"),
            Kind::MaxPool => write!(f, "-pool"),
            Kind::AvgPool => write!(f, "-avgpool"),
            Kind::BatchNorm => write!(f, "-bn"),
            Kind::Dense { outputs, .. } => write!(f, "-{outputs}"),
        })
    }
}
