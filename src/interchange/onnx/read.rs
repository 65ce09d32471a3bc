//! Opens an ONNX file. One that we exported comes back exactly; any other is translated node by node.

use std::path::Path;

use prost::Message;

use super::constants::{self, Constants};
use super::proto::{File, Graph};
use super::{operators, write};
use crate::checkpoint::{self, TensorFile};
use crate::formats::FETCH_AGAIN;
use crate::interchange::unsettled::Unsettled;
use crate::network::{Model, Tensors};
use crate::{Error, Result, limits};

pub enum Read {
    Ours(Model),
    Theirs(Unsettled),
}

/// Whether a file begins with the version of ONNX's format, and then another field of a model.
pub fn begins(head: &[u8]) -> bool {
    matches!(head, [0x08, 1..=20, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
        && head.get(8) != Some(&b'{')
}

pub fn read(path: &Path) -> Result<Read> {
    if std::fs::metadata(path).map_err(|cause| Error::reading(path, cause))?.len()
        > limits::PARAMETERS as u64 * 8
    {
        return Err(Error::file(
            path,
            format!("is too large: the limit is {} parameters", limits::PARAMETERS),
        ));
    }
    let bytes = std::fs::read(path).map_err(|cause| Error::reading(path, cause))?;
    let Ok(File { graph: Some(graph), metadata, .. }) = File::decode(&bytes[..]) else {
        return Err(Error::file(path, "is an ONNX file that is damaged or cut off").fix(FETCH_AGAIN));
    };
    let constants = constants::of(&graph, path).map_err(|problem| Error::file(path, problem))?;
    let metadata =
        TensorFile::of_metadata(path, metadata.into_iter().map(|entry| (entry.key, entry.value)).collect());
    if let Some(model) = metadata.ok().and_then(|metadata| exported(&graph, &constants, &metadata)) {
        return Ok(Read::Ours(model));
    }
    let theirs = operators::translate(&graph, constants).map_err(|problem| {
        Error::file(path, problem).fix("Only chains of convolutions, 2×2 pools, batch norms, dense layers and one kind of activation can be read.")
    });
    theirs.map(Read::Theirs)
}

/// The model whose export is this very graph, if there is one.
fn exported(graph: &Graph, constants: &Constants, metadata: &TensorFile) -> Option<Model> {
    let layers = graph.constants.iter().filter(|constant| constant.name.starts_with("layers."));
    let weights = Tensors(layers.filter_map(|constant| constants.get(&constant.name).cloned()).collect());
    checkpoint::described(metadata, weights).ok().filter(|model| write::graph(model) == *graph)
}
