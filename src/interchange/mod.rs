//! Other people's models in, and ours out.

mod batch_norm;
pub mod onnx;
mod order;
mod pickle;
mod state_dict;
mod torch;

use std::io::Read;
use std::path::Path;

use crate::checkpoint::{self, TensorFile, model_file};
use crate::config::ImportFlags;
use crate::data::Notes;
use crate::network::Model;
use crate::{Error, Result};

const FROM_KERAS: &str = "In Python, save each Dense layer's kernel.T as `N.weight` and its bias as `N.bias`, with safetensors.numpy.save_file.";

pub struct Loaded {
    pub model: Model,
    /// Whether it is a state dict, whose classes are only numbers.
    pub foreign: bool,
    /// How a state dict was read.
    pub notes: Notes,
}

/// Opens a model file, a run's folder, or a PyTorch state dict.
pub fn open(path: &Path, flags: &ImportFlags) -> Result<Loaded> {
    let (file, mut head) = (model_file(path)?, Vec::new());
    let opened = std::fs::File::open(&file).and_then(|opened| opened.take(64).read_to_end(&mut head));
    opened.map_err(|cause| Error::reading(&file, cause))?;
    let tensors = if torch::begins(&head) {
        torch::read(&file)?
    } else {
        let tensors = TensorFile::read(&file).map_err(|error| unsupported(&file, &head).unwrap_or(error))?;
        if tensors.is_ours() {
            return Ok(Loaded {
                model: checkpoint::from_file(&tensors)?,
                foreign: false,
                notes: Notes::default(),
            });
        }
        let names = tensors.names().into_iter().filter(|name| !state_dict::is_bookkeeping(name));
        names.map(|name| tensors.tensor(&name)).collect::<Result<_>>()?
    };
    let (model, notes) = state_dict::model(&file, tensors, flags)?;
    Ok(Loaded { model, foreign: true, notes })
}

/// Names a format of models that is not read, and the way out.
fn unsupported(path: &Path, head: &[u8]) -> Option<Error> {
    let has = |word: &[u8]| head.windows(word.len()).any(|window| window == word);
    let (format, way_out) = match head {
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file, as Keras writes", FROM_KERAS),
        _ if head.starts_with(b"NRUB")
            || head.starts_with(b"BURN")
            || has(b"burn_core::")
            || has(b"\xa8metadata") =>
        {
            (
                "a Burn record",
                "Load it in your Burn program, and save what mnist_gpu::Model::from_linears makes of its layers.",
            )
        }
        [0x08, 1..=20, 0x12 | 0x3a, ..] => (
            "an ONNX model",
            "Give the model that it was exported from. Or, in Python, save its Gemm nodes' weights as `N.weight` and `N.bias`, with safetensors.numpy.save_file.",
        ),
        [0x80, 2..=5, ..] => ("a Python pickle, but not one of torch.save's", torch::SAVE_STATE_DICT),
        _ => return None,
    };
    Some(not_read(path, format, way_out))
}

fn not_read(path: &Path, format: &str, way_out: &str) -> Error {
    Error::file(path, format!("is {format}, which is not read")).fix(way_out)
}
