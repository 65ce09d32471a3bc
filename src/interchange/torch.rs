//! The files of `torch.save`: a pickle that describes tensors, and their storages beside it.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use safetensors::Dtype;
use zip::ZipArchive;

use super::part::is_bookkeeping;
use super::pickle::{Id, Kind, Pickle};
use super::unread::{FROM_KERAS, SAVE_STATE_DICT, not_read};
use crate::checkpoint::floats;
use crate::formats::FETCH_AGAIN;
use crate::network::NamedTensor;
use crate::{Error, Result, limits};

/// Before PyTorch 1.6 a file was not a zip archive, and began with a pickle of this number.
const LEGACY_START: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const PICKLE_BYTES: usize = 64 << 20;
/// A state dict is looked for this many dicts deep.
const DEPTH: usize = 3;

pub fn begins(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04") || head.starts_with(LEGACY_START)
}

/// The tensors of the file's state dict. If it has several, each name begins with its dict's.
pub fn read(path: &Path) -> Result<Vec<NamedTensor>> {
    let file = File::open(path).map_err(|cause| Error::reading(path, cause))?;
    let Ok(mut archive) = ZipArchive::new(BufReader::new(file)) else { return read_legacy(path) };
    let named = |ending: &str| archive.file_names().find(|name| name.ends_with(ending)).map(String::from);
    let pickle = match (named("/data.pkl"), named("/constants.pkl")) {
        (Some(pickle), None) => pickle,
        (Some(_), Some(_)) => {
            let fix =
                "In PyTorch, save its state dict: torch.save(torch.jit.load(path).state_dict(), new_path).";
            return Err(not_read(path, "a TorchScript program", fix));
        }
        _ if named(".h5").is_some() => return Err(not_read(path, "a Keras model", FROM_KERAS)),
        _ => {
            return Err(Error::file(path, "is a zip archive, but not one that torch.save wrote").fix(
                "Name the model first, and the data after it. If the model is in this archive, unpack it.",
            ));
        }
    };
    let folder = pickle.trim_end_matches("data.pkl");
    let mut entry = |name: &str, most: usize| {
        let mut bytes = Vec::new();
        archive.by_name(&format!("{folder}{name}")).ok()?.take(most as u64).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    };
    if entry("byteorder", 3).is_some_and(|order| order == b"big") {
        return Err(not_read(path, "from a big-endian machine", "Save it with safetensors.torch.save_file."));
    }
    let pickle = entry("data.pkl", PICKLE_BYTES).and_then(|bytes| Pickle::read(&mut &bytes[..]));
    // A byte more than it holds makes the archive check its checksum.
    tensors(path, &pickle.ok_or_else(|| damaged(path))?, |storage| {
        entry(&format!("data/{}", storage.key), storage.bytes + 1)
    })
}

/// Five pickles: a number, a version, the machine, the object, and the keys of the storages that follow.
fn read_legacy(path: &Path) -> Result<Vec<NamedTensor>> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(limits::UNPACKED_BYTES as u64).read_to_end(&mut bytes));
    read.map_err(|cause| Error::reading(path, cause))?;
    let mut rest = &bytes[..];
    let [_, _, _, Some(object), Some(keys)] = [(); 5].map(|()| Pickle::read(&mut rest)) else {
        return Err(damaged(path));
    };
    let storages = (0..object.nodes.len()).filter_map(|id| Storage::of(&object, id));
    let sizes: HashMap<&str, usize> = storages.map(|storage| (storage.key, storage.bytes)).collect();
    let stored = |&key: &Id| {
        let key = keys.text(key)?;
        // Each begins with its length.
        Some((key, rest.split_off(..8 + sizes.get(key)?)?.get(8..)?))
    };
    let stored: HashMap<&str, &[u8]> = keys.children(keys.root).iter().map_while(stored).collect();
    tensors(path, &object, |storage| stored.get(storage.key).map(|bytes| bytes.to_vec()))
}

fn damaged(path: &Path) -> Error {
    Error::file(path, "is damaged or cut off, or is not what torch.save writes").fix(FETCH_AGAIN)
}

struct Storage<'a> {
    key: &'a str,
    dtype: Dtype,
    bytes: usize,
}

impl<'a> Storage<'a> {
    fn of(pickle: &'a Pickle, id: Id) -> Option<Self> {
        let tuple = pickle.children(id).first().filter(|_| pickle.nodes[id].kind == Kind::Persistent)?;
        let &[_, class, key, _device, length, ..] = pickle.children(*tuple) else { return None };
        let dtype = match pickle.text(class)?.rsplit('.').next()? {
            "DoubleStorage" => Dtype::F64,
            "FloatStorage" => Dtype::F32,
            "HalfStorage" => Dtype::F16,
            "BFloat16Storage" => Dtype::BF16,
            "LongStorage" => Dtype::I64,
            "IntStorage" => Dtype::I32,
            "ShortStorage" => Dtype::I16,
            _ => Dtype::U8,
        };
        let length = pickle.size(length).filter(|&length| length <= limits::PARAMETERS)?;
        Some(Self { key: pickle.text(key)?, dtype, bytes: length * (dtype.bitsize() / 8) })
    }
}

/// A tensor, as a part of its storage.
struct View<'a> {
    storage: Storage<'a>,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
    /// PyTorch can negate a tensor by a flag, and leave its storage as it is.
    is_negated: bool,
}

impl<'a> View<'a> {
    fn of(pickle: &'a Pickle, id: Id) -> Option<Self> {
        let id = match pickle.call(id)? {
            ("torch._utils._rebuild_parameter", &[tensor, ..]) => tensor,
            _ => id,
        };
        let (
            "torch._utils._rebuild_tensor_v2" | "torch._utils._rebuild_tensor",
            &[storage, offset, shape, strides, ref rest @ ..],
        ) = pickle.call(id)?
        else {
            return None;
        };
        let sizes = |id| {
            pickle.children(id).iter().take(8).map(|&size| pickle.size(size)).collect::<Option<Vec<_>>>()
        };
        Some(Self {
            storage: Storage::of(pickle, storage)?,
            offset: pickle.size(offset)?,
            shape: sizes(shape)?,
            strides: sizes(strides)?,
            is_negated: rest.iter().flat_map(|&id| pickle.entries(id)).any(|(flag, _)| flag == "neg"),
        })
    }

    fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, &side| count.saturating_mul(side))
    }

    /// Row by row; `None` if it reaches past its storage.
    fn gather(&self, storage: &[f32]) -> Option<Vec<f32>> {
        let value = |mut position: usize| {
            let mut at = self.offset;
            for (side, stride) in self.shape.iter().zip(&self.strides).rev() {
                at += position % side * stride;
                position /= side;
            }
            storage.get(at).map(|&value| if self.is_negated { -value } else { value })
        };
        (self.shape.len() == self.strides.len()).then(|| (0..self.count()).map(value).collect())?
    }
}

/// The dicts that have a weight, each with the keys that lead to it.
fn state_dicts(pickle: &Pickle) -> Vec<(String, Id)> {
    let is_weight = |(name, value): (&str, Id)| {
        name.ends_with("weight") && !is_bookkeeping(name) && View::of(pickle, value).is_some()
    };
    let has_layers = |id: Id| {
        // A training checkpoint may keep one such tensor itself, like `pos_weight`, beside the model.
        pickle.entries(id).any(is_weight)
            && pickle.entries(id).all(|(_, value)| pickle.nodes[value].kind != Kind::Dict)
    };
    let (mut level, mut seen, mut found) = (vec![(String::new(), pickle.root)], HashSet::new(), Vec::new());
    for _ in 0..=DEPTH {
        let (here, others): (Vec<_>, Vec<_>) = level.into_iter().partition(|&(_, id)| has_layers(id));
        found.extend(here);
        let inner = others
            .iter()
            .flat_map(|(path, id)| pickle.entries(*id).map(move |(key, value)| (path, key, value)));
        let inner = inner.filter(|&(_, key, value)| {
            key.len() < 256 && pickle.nodes[value].kind == Kind::Dict && seen.insert(value)
        });
        level = inner.map(|(path, key, value)| (format!("{path}{key}."), value)).collect();
    }
    found
}

fn tensors(
    path: &Path,
    pickle: &Pickle,
    mut read: impl FnMut(&Storage) -> Option<Vec<u8>>,
) -> Result<Vec<NamedTensor>> {
    let dicts = state_dicts(pickle);
    if dicts.is_empty() {
        let is_module = |(_, id): (&str, Id)| {
            pickle
                .call(id)
                .is_some_and(|(name, _)| name.starts_with("torch.nn.") || name.starts_with("__main__."))
        };
        let is_whole = pickle.call(pickle.root).is_some() && View::of(pickle, pickle.root).is_none()
            || pickle.entries(pickle.root).any(is_module);
        let problem = if is_whole {
            "is a whole pickled model, which only its own code can open"
        } else {
            "holds no state dict"
        };
        return Err(Error::file(path, problem).fix(SAVE_STATE_DICT));
    }
    let (mut tensors, mut storages, mut values_held) = (Vec::new(), HashMap::new(), 0usize);
    for (prefix, dict) in &dicts {
        for (name, value) in pickle.entries(*dict).filter(|(name, _)| !is_bookkeeping(name)) {
            // Such as the epoch's number, in a dict that is both checkpoint and state dict.
            let is_parameter = ["weight", "bias", "running_mean", "running_var"]
                .contains(&name.rsplit('.').next().unwrap_or(name));
            if pickle.call(value).is_none() && !is_parameter {
                continue;
            }
            let not_floats = || {
                Error::file(path, format!("holds `{name}`, which is not a plain tensor of floats")).fix(
                    "Save tensors, not lists or arrays, and before the model is quantised or made sparse.",
                )
            };
            let view = View::of(pickle, value).filter(|_| name.len() < 256).ok_or_else(not_floats)?;
            let (key, is_new) = (view.storage.key, !storages.contains_key(view.storage.key));
            values_held = values_held.saturating_add(view.count()).saturating_add(if is_new {
                view.storage.bytes / 4
            } else {
                0
            });
            if values_held > 2 * limits::PARAMETERS {
                return Err(Error::file(
                    path,
                    format!("is too large: the limit is {} parameters", limits::PARAMETERS),
                ));
            }
            if is_new {
                let bytes = read(&view.storage)
                    .filter(|bytes| bytes.len() == view.storage.bytes)
                    .ok_or_else(|| damaged(path))?;
                storages.insert(key, floats(view.storage.dtype, &bytes).ok_or_else(not_floats)?);
            }
            let values = view.gather(&storages[key]).ok_or_else(|| damaged(path))?;
            let name = if dicts.len() > 1 { format!("{prefix}{name}") } else { name.into() };
            tensors.push(NamedTensor { name, shape: view.shape, values });
        }
    }
    Ok(tensors)
}
