//! The settings that list layers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One item of [`Config::conv`](crate::Config::conv).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
#[non_exhaustive]
pub enum ConvLayer {
    /// A 2×2 maximum, which drops an odd edge.
    Pool,
    /// A 2×2 average, which does the same.
    AvgPool,
    /// A convolution with so many filters that keeps the size, and then the activation.
    Filters(usize),
    /// A convolution with a kernel size or a padding of its own, and then the activation.
    Conv {
        /// The number of filters.
        filters: usize,
        /// The side of the filters; `None` is [`Config::kernel`](crate::Config::kernel).
        kernel: Option<usize>,
        /// The zeros that are added on each side; `None` keeps the size.
        padding: Option<usize>,
    },
}

/// A convolution with nothing left open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filters {
    pub count: usize,
    pub kernel: usize,
    pub padding: usize,
}

impl ConvLayer {
    /// The convolution that this is, if it is one. `usual_kernel` is `--kernel`.
    pub(crate) fn filters(self, usual_kernel: usize) -> Option<Filters> {
        let (count, kernel, padding) = match self {
            Self::Pool | Self::AvgPool => return None,
            Self::Filters(count) => (count, usual_kernel, None),
            Self::Conv { filters, kernel, padding } => (filters, kernel.unwrap_or(usual_kernel), padding),
        };
        Some(Filters { count, kernel, padding: padding.unwrap_or(kernel / 2) })
    }

    /// A copy of this layer, with its kernel size and padding stated.
    pub(crate) fn spelled_out(self, usual_kernel: usize) -> Self {
        self.filters(usual_kernel).map_or(self, Self::from)
    }
}

impl From<Filters> for ConvLayer {
    fn from(Filters { count, kernel, padding }: Filters) -> Self {
        Self::Conv { filters: count, kernel: Some(kernel), padding: Some(padding) }
    }
}

impl fmt::Display for ConvLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Pool => write!(f, "pool"),
            Self::AvgPool => write!(f, "avgpool"),
            Self::Filters(filters) => write!(f, "{filters}"),
            Self::Conv { filters, kernel, padding } => {
                write!(f, "{filters}")?;
                kernel.iter().try_for_each(|kernel| write!(f, "k{kernel}"))?;
                padding.iter().try_for_each(|padding| write!(f, "p{padding}"))
            }
        }
    }
}

const CONV_SYNTAX: &str = "give numbers of filters and the word pool or avgpool, such as 32,pool,64,pool, or none; \
    16k5p0 is 16 filters of 5×5 with a padding of 0";

impl FromStr for ConvLayer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        /// Splits off the number after a letter, if the letter is there.
        fn option(text: &str, letter: char) -> Result<(&str, Option<usize>), &'static str> {
            let Some((rest, number)) = text.split_once(letter) else { return Ok((text, None)) };
            Ok((rest, Some(number.parse().or(Err(CONV_SYNTAX))?)))
        }
        match text {
            "pool" => return Ok(Self::Pool),
            "avgpool" => return Ok(Self::AvgPool),
            _ => {}
        }
        let (text, padding) = option(text, 'p')?;
        let (text, kernel) = option(text, 'k')?;
        let filters = text.parse().or(Err(CONV_SYNTAX))?;
        Ok(if kernel.or(padding).is_none() {
            Self::Filters(filters)
        } else {
            Self::Conv { filters, kernel, padding }
        })
    }
}

/// In a file, a layer is a bare number or a word.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a number of filters, or a word such as \"pool\" or \"16k5p0\"")]
enum Stored {
    Number(usize),
    Word(String),
}

impl From<ConvLayer> for Stored {
    fn from(layer: ConvLayer) -> Self {
        if let ConvLayer::Filters(filters) = layer {
            Self::Number(filters)
        } else {
            Self::Word(layer.to_string())
        }
    }
}

impl TryFrom<Stored> for ConvLayer {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        match stored {
            Stored::Number(filters) => Ok(Self::Filters(filters)),
            Stored::Word(word) => word.parse(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConvLayers(pub Vec<ConvLayer>);

impl fmt::Display for ConvLayers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.iter().map(ConvLayer::to_string).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for ConvLayers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        items(text, |item| item.parse().ok()).map(Self).ok_or(CONV_SYNTAX)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Widths(pub Vec<usize>);

impl FromStr for Widths {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        items(text, |width| width.parse().ok())
            .map(Self)
            .ok_or("give the widths of the layers, such as 1024,512, or none")
    }
}

/// `x` separates them too, for where commas are taken.
fn items<T>(text: &str, item: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    if text == "none" {
        Some(Vec::new())
    } else {
        text.split([',', 'x']).map(|part| item(part.trim())).collect()
    }
}
