//! Opens a file, gzipped or not, and tells from its first bytes what it is.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::Encoding;
use flate2::bufread::MultiGzDecoder;

use crate::{Error, Result};

pub const FETCH_AGAIN: &str = "The download or the copy probably failed. Fetch it again.";
const HEAD_BYTES: usize = 512;
const ESCAPE: u8 = 0x1b;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Idx { dimensions: u8 },
    Npy,
    Zip,
    Parquet,
    Picture,
    Text,
}

pub struct Source {
    pub bytes: Box<dyn Read>,
    pub gzipped: bool,
}

pub fn open(path: &Path) -> Result<Source> {
    let mut file =
        BufReader::with_capacity(1 << 16, File::open(path).map_err(|cause| Error::reading(path, cause))?);
    let gzipped = file.fill_buf().map_err(|cause| Error::reading(path, cause))?.starts_with(&[0x1f, 0x8b]);
    Ok(Source { bytes: if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) }, gzipped })
}

/// The error for a read that failed part of the way through.
pub fn damaged(path: &Path, cause: &io::Error) -> Error {
    let problem = if cause.kind() == io::ErrorKind::UnexpectedEof {
        "is cut off".into()
    } else {
        format!("is damaged: {cause}")
    };
    Error::file(path, problem).fix(FETCH_AGAIN)
}

/// Names what a failed download leaves behind, if `head` begins such a thing.
pub fn failed_download(head: &[u8]) -> Option<&'static str> {
    let lowercase = head[..head.len().min(HEAD_BYTES)].to_ascii_lowercase();
    let text = lowercase.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&lowercase).trim_ascii_start();
    if head.is_empty() {
        Some("is empty")
    } else if ["<!doctype", "<html", "<head", "<?xml"].iter().any(|tag| text.starts_with(tag.as_bytes())) {
        Some("is an HTML page, not the file that was asked for")
    } else {
        text.starts_with(b"version https://git-lfs")
            .then_some("is a Git LFS pointer, not the file itself (`git lfs pull` fetches that)")
    }
}

/// Names a format that holds data or pictures but is not read, and the way out.
pub fn unsupported(head: &[u8]) -> Option<(&'static str, String)> {
    // Any bytes may follow the start of an array.
    if head.starts_with(&[0, 0]) && head.get(2).is_some_and(|&kind| kind >= 8) || head.starts_with(b"PK") {
        return None;
    }
    let has = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
    let by_python = |load: &str| {
        format!("In Python, load it with {load}, and save it with np.savez(file, x_train=..., y_train=...).")
    };
    let is_pair = |word: &[u8]| {
        word.contains(&b':') && word.iter().all(|byte| byte.is_ascii_digit() || b":.-e".contains(byte))
    };
    let is_libsvm =
        head.split(u8::is_ascii_whitespace).skip(1).take(3).filter(|word| is_pair(word)).count() == 3;
    let as_jpeg = || "Save it as JPEG or PNG.".to_string();
    Some(match head {
        _ if has(0, b"MATLAB") => ("a MATLAB file", by_python("scipy.io.loadmat (h5py for version 7.3)")),
        _ if has(0, b"\x89HDF") => ("an HDF5 file", by_python("h5py")),
        [0x80, 2..=5, ..] | [b'(', b'(', b'c', ..] | [b'(', b'c' | b'd' | b'l', b'p' | b'n', ..] => {
            ("a Python pickle", by_python("pickle.load if you trust it"))
        }
        _ if is_libsvm => ("in libsvm's sparse format", by_python("sklearn.datasets.load_svmlight_file")),
        _ if has(0, b"ARROW1") => ("an Arrow file", "Save it as Parquet.".into()),
        _ if has(257, b"ustar")
            || has(0, b"BZh9")
            || has(0, b"\xfd7zXZ")
            || has(0, b"7z\xbc\xaf")
            || has(0, b"Rar!") =>
        {
            ("an archive", "Unpack it, and name what it holds.".into())
        }
        _ if has(0, b"\xd0\xcf\x11\xe0") => ("an Excel file", "Save it as CSV.".into()),
        _ if has(4, b"ftyp") => ("a HEIC or AVIF picture, or a video", as_jpeg()),
        _ if has(0, b"%PDF") => ("a PDF document", as_jpeg()),
        _ if has(0, b"GIF8") => ("a GIF picture", as_jpeg()),
        _ if has(0, b"II*\0") || has(0, b"MM\0*") => ("a TIFF picture", as_jpeg()),
        _ => return None,
    })
}

fn head(path: &Path) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    open(path)?
        .bytes
        .take(HEAD_BYTES as u64)
        .read_to_end(&mut head)
        .map_err(|cause| damaged(path, &cause))?;
    Ok(head)
}

pub fn refusal(path: &Path, (format, way_out): (&str, String)) -> Error {
    Error::file(path, format!("is {format}, which is not read")).fix(way_out)
}

/// The error for a file in a format that is known, but not read.
pub fn why_unsupported(path: &Path) -> Option<Error> {
    unsupported(&head(path).ok()?).map(|unread| refusal(path, unread))
}

pub fn sniff(path: &Path) -> Result<Format> {
    let head = head(path)?;
    if let Some(problem) = failed_download(&head) {
        return Err(Error::file(path, problem).fix(FETCH_AGAIN));
    }
    if let Some(unread) = unsupported(&head) {
        return Err(refusal(path, unread));
    }
    let control = |&byte: &u8| byte < 0x20 && !byte.is_ascii_whitespace() && byte != ESCAPE;
    match head[..] {
        [0, 0, 0x08..=0x0e, dimensions @ 1..=4, ..] => Ok(Format::Idx { dimensions }),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Ok(Format::Npy),
        [b'P', b'K', 3, 4, ..] => Ok(Format::Zip),
        [b'P', b'A', b'R', b'1', ..] if head.iter().any(control) => Ok(Format::Parquet),
        [b'P', b'1'..=b'6', b'\n' | b'\r' | b' ', b'\n' | b'#' | b'1'..=b'9', ..] => Ok(Format::Picture),
        _ if Encoding::for_bom(&head).is_some() || !head.iter().any(control) => Ok(Format::Text),
        _ if image::guess_format(&head).is_ok() => Ok(Format::Picture),
        _ => Err(Error::file(
            path,
            "is not IDX, CSV, npy, npz, Parquet, or a PNG, JPEG, BMP, WebP or PGM picture",
        )
        .fix(
            "If its name says that it is one of them, it is damaged: fetch it again. Otherwise convert it.",
        )),
    }
}
