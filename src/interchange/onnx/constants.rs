//! The constant tensors of an ONNX graph, as f32. Errors continue a sentence that the file's name begins.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use safetensors::Dtype;

use super::proto::{Constant, FLOAT, Graph};
use crate::checkpoint::floats;
use crate::files::parent_of;
use crate::limits;
use crate::network::NamedTensor;

pub type Constants = HashMap<String, NamedTensor>;

/// More of `TensorProto`'s types.
const INT64: i32 = 7;
const FLOAT16: i32 = 10;
const DOUBLE: i32 = 11;

/// Its initialisers, and the values of its `Constant` nodes. Those of other types are left out.
pub fn of(graph: &Graph, path: &Path) -> Result<Constants, String> {
    let of_nodes = graph.nodes.iter().filter(|node| node.operator == "Constant");
    let of_nodes =
        of_nodes.filter_map(|node| Some((node.outputs.first()?, node.attributes.first()?.tensor.as_ref()?)));
    let mut all = Constants::new();
    for (name, constant) in graph.constants.iter().map(|constant| (&constant.name, constant)).chain(of_nodes)
    {
        let Some(values) = values(constant, path)? else { continue };
        let shape: Vec<usize> = constant.dims.iter().map(|&side| side as usize).collect();
        if shape.iter().try_fold(1_usize, |len, &side| len.checked_mul(side)) != Some(values.len()) {
            return Err(format!(
                "is damaged: `{name}` has {} values for a shape of {:?}",
                values.len(),
                constant.dims
            ));
        }
        all.insert(name.clone(), NamedTensor { name: name.clone(), shape, values });
    }
    Ok(all)
}

fn values(constant: &Constant, path: &Path) -> Result<Option<Vec<f32>>, String> {
    let beside = (!constant.elsewhere.is_empty()).then(|| bytes_beside(constant, path)).transpose()?;
    let bytes = beside.as_ref().unwrap_or(&constant.data);
    Ok(match constant.data_type {
        FLOAT if bytes.is_empty() => Some(constant.floats.clone()),
        DOUBLE if bytes.is_empty() => Some(constant.doubles.iter().map(|&value| value as f32).collect()),
        INT64 if bytes.is_empty() => Some(constant.integers.iter().map(|&value| value as f32).collect()),
        FLOAT => floats(Dtype::F32, bytes),
        DOUBLE => floats(Dtype::F64, bytes),
        FLOAT16 if !bytes.is_empty() => floats(Dtype::F16, bytes),
        INT64 => Some(bytes.as_chunks().0.iter().map(|&value| i64::from_le_bytes(value) as f32).collect()),
        _ => None,
    })
}

/// PyTorch puts the weights into a second file. Only one in the model's own folder is read.
fn bytes_beside(constant: &Constant, path: &Path) -> Result<Vec<u8>, String> {
    let field = |key: &str| {
        constant.elsewhere.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
    };
    let number = |key: &str| field(key).and_then(|text| text.parse::<u64>().ok());
    let name = Path::new(field("location").unwrap_or_default()).file_name().unwrap_or_default();
    let mut bytes = Vec::new();
    let read = std::fs::File::open(parent_of(path).join(name)).and_then(|mut file| {
        file.seek(SeekFrom::Start(number("offset").unwrap_or(0)))?;
        file.take(number("length").unwrap_or(u64::MAX).min(limits::PARAMETERS as u64 * 8))
            .read_to_end(&mut bytes)
    });
    read.map(|_| bytes).map_err(|cause| {
        format!("keeps its weights in {}, which must be in the same folder: {cause}", name.display())
    })
}
