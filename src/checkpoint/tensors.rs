//! A safetensors file of layers and text, written and read.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use half::{bf16, f16};
use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use safetensors::{Dtype, SafeTensors};

use super::FORMAT_VERSION;
use crate::formats::{FETCH_AGAIN, failed_download};
use crate::network::{NamedTensor, TENSOR_NAMES, Tensors};
use crate::{Error, Result, files, limits};

/// The header's length comes first, in this many bytes.
const LENGTH_BYTES: usize = 8;

const CHECKSUM: &str = "checksum";

/// The CRC-32 of all tensors' bytes, in the order of their names.
fn checksum<'a>(tensors: impl Iterator<Item = (&'a str, &'a [u8])>) -> String {
    let mut crc = flate2::Crc::new();
    tensors.collect::<BTreeMap<_, _>>().into_values().for_each(|bytes| crc.update(bytes));
    format!("{:08x}", crc.sum())
}

/// Writes each group's tensors with its name in place of `layers`, as in `first_moments.0.bias`.
pub fn write(
    path: &Path,
    version: u32,
    groups: &[(&str, &Tensors)],
    metadata: &[(&str, String)],
) -> Result<()> {
    let failed = |cause: &dyn std::fmt::Display| Error::writing(path, cause);
    let mut views = Vec::new();
    for (group, tensors) in groups {
        for NamedTensor { name, shape, values } in &tensors.0 {
            let view = TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values));
            views.push((name.replacen("layers", group, 1), view.map_err(|cause| failed(&cause))?));
        }
    }
    let mut texts: HashMap<String, String> =
        metadata.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
    texts.insert("format_version".into(), version.to_string());
    texts.insert(CHECKSUM.into(), checksum(views.iter().map(|(name, view)| (name.as_str(), view.data()))));
    let mut bytes = safetensors::serialize(views, Some(texts)).map_err(|cause| failed(&cause))?;

    // The library writes metadata in a random order. Sorting it makes equal models equal files.
    let (length, _) = SafeTensors::read_metadata(&bytes).map_err(|cause| failed(&cause))?;
    let header = &mut bytes[LENGTH_BYTES..][..length];
    let sorted: BTreeMap<String, BTreeMap<String, serde_json::Value>> =
        serde_json::from_slice(header).map_err(|cause| failed(&cause))?;
    header.fill(b' ');
    serde_json::to_writer(header, &sorted).map_err(|cause| failed(&cause))?;
    files::write(path, bytes)
}

pub struct TensorFile {
    path: PathBuf,
    bytes: Vec<u8>,
    data_start: usize,
    header: Metadata,
}

impl TensorFile {
    pub fn read(path: &Path) -> Result<Self> {
        // A state holds four f32 for each parameter.
        if std::fs::metadata(path).map_err(|cause| Error::reading(path, cause))?.len()
            > limits::PARAMETERS as u64 * 17
        {
            return Err(Error::file(
                path,
                format!("is too large: the limit is {} parameters", limits::PARAMETERS),
            ));
        }
        let bytes = std::fs::read(path).map_err(|cause| Error::reading(path, cause))?;
        let (length, header) =
            SafeTensors::read_metadata(&bytes).map_err(|cause| match failed_download(&bytes) {
                Some(problem) => Error::file(path, problem).fix(FETCH_AGAIN),
                None if bytes.get(LENGTH_BYTES).is_some_and(|&first| first != b'{') => {
                    Error::file(path, "is not a safetensors file, or one that torch.save wrote")
                        .fix("Name a run's folder or a model.safetensors first, and the data after it.")
                }
                None => Error::file(path, format!("is damaged, cut off, or not a safetensors file: {cause}"))
                    .fix(FETCH_AGAIN),
            })?;
        let file = Self { path: path.into(), bytes, data_start: LENGTH_BYTES + length, header };
        if file.is_ours() && file.parse::<u32>("format_version")? > FORMAT_VERSION {
            let version = file.text("format_version")?;
            return Err(Error::file(
                path,
                format!("has format version {version}, and this program reads up to {FORMAT_VERSION}"),
            )
            .fix("Update mnist-gpu."));
        }
        if file.is_ours() { file.check_sum().map(|()| file) } else { Ok(file) }
    }

    /// The metadata of a file of another format, to be read as ours is.
    pub fn of_metadata(path: &Path, texts: HashMap<String, String>) -> Result<Self> {
        let header = Metadata::new(Some(texts), Vec::new()).map_err(|cause| Error::file(path, cause))?;
        Ok(Self { path: path.into(), bytes: Vec::new(), data_start: 0, header })
    }

    /// A file need not have a checksum.
    fn check_sum(&self) -> Result<()> {
        let tensors = self.header.tensors();
        let actual = || checksum(tensors.iter().map(|(name, info)| (name.as_str(), self.bytes_of(info))));
        if self.text(CHECKSUM).is_ok_and(|stored| stored != actual()) {
            return Err(Error::file(&self.path, "is damaged: its weights do not match their checksum")
                .fix("Restore it from a copy. If you changed the weights on purpose, delete `checksum` from its metadata."));
        }
        Ok(())
    }

    fn bytes_of(&self, info: &TensorInfo) -> &[u8] {
        &self.bytes[self.data_start..][info.data_offsets.0..info.data_offsets.1]
    }

    pub fn is_ours(&self) -> bool {
        self.text("format_version").is_ok()
    }

    pub fn damaged(&self, problem: impl std::fmt::Display) -> Error {
        Error::file(&self.path, format!("is not a usable checkpoint: {problem}"))
    }

    pub fn text(&self, key: &str) -> Result<&str> {
        let text = self.header.metadata().as_ref().and_then(|texts| texts.get(key));
        text.map(String::as_str).ok_or_else(|| self.damaged(format!("its metadata has no `{key}`")))
    }

    pub fn parse<T: FromStr>(&self, key: &str) -> Result<T> {
        let text = self.text(key)?;
        text.parse().map_err(|_| self.damaged(format!("its `{key}` is `{text}`")))
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<T> {
        serde_json::from_str(self.text(key)?)
            .map_err(|cause| self.damaged(format!("its `{key}` cannot be read: {cause}")))
    }

    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// The layers `{group}.0`, `{group}.1` and so on, if there are any.
    pub fn group(&self, group: &str) -> Result<Option<Tensors>> {
        let (prefix, mut tensors) = (format!("{group}."), Tensors(Vec::new()));
        let place = |name: &String| {
            let (number, own) = name[prefix.len()..].split_once('.')?;
            Some((number.parse::<usize>().ok()?, TENSOR_NAMES.iter().position(|known| *known == own)?))
        };
        let mut names: Vec<String> =
            self.names().into_iter().filter(|name| name.starts_with(&prefix)).collect();
        names.sort_by_cached_key(place);
        for name in names {
            tensors.0.push(NamedTensor { name: name.replacen(group, "layers", 1), ..self.tensor(&name)? });
        }
        if !tensors.is_finite() {
            return Err(self.damaged("some of its weights are NaN or infinite"));
        }
        Ok((!tensors.0.is_empty()).then_some(tensors))
    }

    pub fn tensor(&self, name: &str) -> Result<NamedTensor> {
        let info = self.header.info(name).ok_or_else(|| self.damaged(format!("`{name}` is missing")))?;
        let values = floats(info.dtype, self.bytes_of(info))
            .ok_or_else(|| self.damaged(format!("`{name}` is {}, not a float", info.dtype)))?;
        Ok(NamedTensor { name: name.into(), shape: info.shape.clone(), values })
    }
}

/// Little-endian numbers as f32, if they are floats.
pub fn floats(dtype: Dtype, bytes: &[u8]) -> Option<Vec<f32>> {
    Some(match dtype {
        Dtype::F64 => bytes.as_chunks().0.iter().map(|&b| f64::from_le_bytes(b) as f32).collect(),
        Dtype::F32 => bytes.as_chunks().0.iter().map(|&b| f32::from_le_bytes(b)).collect(),
        Dtype::F16 => bytes.as_chunks().0.iter().map(|&b| f16::from_le_bytes(b).to_f32()).collect(),
        Dtype::BF16 => bytes.as_chunks().0.iter().map(|&b| bf16::from_le_bytes(b).to_f32()).collect(),
        _ => return None,
    })
}
