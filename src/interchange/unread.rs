//! Formats of models that are not read, each with the way out.

use std::path::Path;

use crate::Error;

pub const FROM_KERAS: &str =
    "Convert it to ONNX, for example with Keras's model.export(path, format=\"onnx\").";
pub const SAVE_STATE_DICT: &str = "In PyTorch, save its state dict: torch.save(model.state_dict(), path).";

/// The error for a file that begins with `head`, if its format is known.
pub fn unsupported(path: &Path, head: &[u8]) -> Option<Error> {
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
                "Load it in your Burn program, and convert its layers with mnist_gpu::Model::from_linears.",
            )
        }
        [0x80, 2..=5, ..] => ("a Python pickle, but not one of torch.save's", SAVE_STATE_DICT),
        _ => return None,
    };
    Some(not_read(path, format, way_out))
}

pub fn not_read(path: &Path, format: &str, way_out: &str) -> Error {
    Error::file(path, format!("is {format}, which is not read")).fix(way_out)
}
