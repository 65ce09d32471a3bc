//! Other people's models in, and ours out.

mod arrangement;
mod batch_norm;
mod block;
mod candidate;
mod evidence;
mod geometry;
mod linear;
mod loaded;
mod lookalikes;
mod module;
pub mod onnx;
mod order;
mod part;
mod pickle;
mod pool;
mod reading;
mod search;
mod state_dict;
mod torch;
mod unread;
mod unsettled;

use std::io::Read;
use std::path::Path;

pub use loaded::Loaded;

use crate::checkpoint::{self, TensorFile, model_file};
use crate::config::{DataFlags, ImportFlags};
use crate::network::{Model, NamedTensor};
use crate::{Error, Result};

/// Opens a model file, a run's folder, a PyTorch state dict or an ONNX file. What `flags` leave open about
/// the last two is established on the labelled samples that `data` names, or else on MNIST.
pub fn open(path: &Path, flags: &ImportFlags, data: &DataFlags) -> Result<Loaded> {
    let (file, mut head) = (model_file(path)?, Vec::new());
    let opened = std::fs::File::open(&file).and_then(|opened| opened.take(64).read_to_end(&mut head));
    opened.map_err(|cause| Error::reading(&file, cause))?;
    if onnx::begins(&head) {
        return match onnx::read(&file)? {
            onnx::Read::Ours(model) => Ok(self_described(model, path, flags)),
            onnx::Read::Theirs(theirs) => unsettled::settle(&file, theirs, flags, data),
        };
    }
    let tensors: Vec<NamedTensor> = if torch::begins(&head) {
        torch::read(&file)?
    } else {
        let tensors =
            TensorFile::read(&file).map_err(|error| unread::unsupported(&file, &head).unwrap_or(error))?;
        if tensors.is_ours() {
            return Ok(self_described(checkpoint::from_file(path, &tensors)?, path, flags));
        }
        let names = tensors.names().into_iter().filter(|name| !part::is_bookkeeping(name));
        names.map(|name| tensors.tensor(&name)).collect::<Result<_>>()?
    };
    let theirs =
        state_dict::candidates(tensors, flags, data, &file).map_err(|error| error.about(file.display()))?;
    unsettled::settle(&file, theirs, flags, data)
}

fn self_described(model: Model, path: &Path, flags: &ImportFlags) -> Loaded {
    let is_other_activation = flags.activation.is_some_and(|given| Some(given) != model.activation());
    let mut loaded = Loaded::from(model);
    if is_other_activation || flags.layers.is_some() || flags.input_mean.or(flags.input_std).is_some() {
        loaded.notes.warn(format!(
            "{} records its own layers, activation and normalisation, so those flags do not apply to it",
            path.display()
        ));
    }
    loaded
}
