//! The settings that list layers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One item of [`Config::conv`](crate::Config::conv).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", expecting = "a number of filters, or \"pool\"")]
#[non_exhaustive]
pub enum ConvLayer {
    /// A 2×2 maximum, which drops an odd edge.
    Pool,
    /// A convolution with so many filters that keeps the size, and then the activation.
    #[serde(untagged)]
    Filters(usize),
}

impl fmt::Display for ConvLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool => write!(f, "pool"),
            Self::Filters(filters) => write!(f, "{filters}"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConvLayers(pub Vec<ConvLayer>);

impl fmt::Display for ConvLayers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.iter().map(ConvLayer::to_string).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for ConvLayers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let layer = |item: &str| {
            if item == "pool" { Some(ConvLayer::Pool) } else { item.parse().ok().map(ConvLayer::Filters) }
        };
        items(text, layer)
            .map(Self)
            .ok_or("give numbers of filters and the word pool, such as 32,pool,64,pool, or none")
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
