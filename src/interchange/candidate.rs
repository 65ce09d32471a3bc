//! One list of modules that a file may stand for, with the values of the flags that name it.

use super::module::{Module, obstacle};
use crate::config::{ConvLayers, Filters};

pub struct Candidate {
    pub modules: Vec<Module>,
    pub layers: Option<String>,
    pub conv: Option<ConvLayers>,
}

impl Candidate {
    pub fn obstacle(&self) -> Option<String> {
        obstacle(&self.modules)
    }

    /// What decides the sizes of its feature maps. The kind of its pools is not part of that.
    pub fn outline(&self) -> (Vec<Option<Filters>>, Option<String>) {
        (self.conv.iter().flat_map(|conv| &conv.0).map(|layer| layer.filters(1)).collect(), self.obstacle())
    }
}
