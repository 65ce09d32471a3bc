//! Other people's models in, and ours out.

mod arrangement;
mod batch_norm;
mod evidence;
mod linear;
pub mod onnx;
mod order;
mod part;
mod pickle;

mod torch;
mod unsettled;

use std::io::Read;
use std::path::Path;

use crate::checkpoint::{self, TensorFile, model_file};
use crate::config::{DataFlags, ImportFlags};
use crate::data::Notes;
use crate::network::{Model, NamedTensor};
use crate::{Error, Result};

const FROM_KERAS: &str = "In Python, save each Dense layer's kernel.T as `N.weight` and its bias as `N.bias`, with safetensors.numpy.save_file.";

pub struct Loaded {
    pub model: Model,
    /// If it is a state dict: the flags that say how it was read.
    pub reading: Option<ImportFlags>,
    /// Its notices say what was established about a state dict, and are shown even with `--quiet`.
    pub notes: Notes,
}

impl From<Model> for Loaded {
    fn from(model: Model) -> Self {
        Self { model, reading: None, notes: Notes::default() }
    }
}

/// Opens a model file, a run's folder, or a PyTorch state dict. What `flags` leave open about a state
/// dict is established on the labelled samples that `data` names, or else on MNIST.
pub fn open(path: &Path, flags: &ImportFlags, data: &DataFlags) -> Result<Loaded> {
    let (file, mut head) = (model_file(path)?, Vec::new());
    let opened = std::fs::File::open(&file).and_then(|opened| opened.take(64).read_to_end(&mut head));
    opened.map_err(|cause| Error::reading(&file, cause))?;
    let tensors: Vec<NamedTensor> = if torch::begins(&head) {
        torch::read(&file)?
    } else {
        let tensors = TensorFile::read(&file).map_err(|error| unsupported(&file, &head).unwrap_or(error))?;
        if tensors.is_ours() {
            let mut loaded = Loaded::from(checkpoint::from_file(path, &tensors)?);
            let is_other_activation =
                flags.activation.is_some_and(|given| Some(given) != loaded.model.activation());
            if is_other_activation || flags.layers.is_some() || flags.input_mean.or(flags.input_std).is_some()
            {
                loaded.notes.warn(format!(
                    "{} states its own layers, activation and normalisation, so those flags do not apply to it",
                    path.display()
                ));
            }
            return Ok(loaded);
        }
        let names = tensors.names().into_iter().filter(|name| !part::is_bookkeeping(name));
        names.map(|name| tensors.tensor(&name)).collect::<Result<_>>()?
    };
    unsettled::read(&file, tensors, flags, data)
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
