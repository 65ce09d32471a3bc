//! Opens a file, gzipped or not, and tells from its first bytes what it is.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use crate::{Error, Result};

pub const FETCH_AGAIN: &str = "The download or the copy probably failed. Fetch it again.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Idx { dimensions: u8 },
    Zip,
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
    let text = String::from_utf8_lossy(&head[..head.len().min(256)]).to_lowercase();
    let text = text.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']);
    if head.is_empty() {
        Some("is empty")
    } else if ["<!doctype", "<html", "<head", "<?xml"].iter().any(|tag| text.starts_with(tag)) {
        Some("is an HTML page, not the file that was asked for")
    } else {
        text.starts_with("version https://git-lfs")
            .then_some("is a Git LFS pointer, not the file itself (`git lfs pull` fetches that)")
    }
}

pub fn sniff(path: &Path) -> Result<Format> {
    let mut head = Vec::new();
    open(path)?.bytes.take(256).read_to_end(&mut head).map_err(|cause| damaged(path, &cause))?;
    if let Some(problem) = failed_download(&head) {
        return Err(Error::file(path, problem).fix(FETCH_AGAIN));
    }
    let control = |&byte: &u8| byte < 0x20 && !byte.is_ascii_whitespace();
    match head[..] {
        [0, 0, 0x08..=0x0e, dimensions @ 1..=4, ..] => Ok(Format::Idx { dimensions }),
        [b'P', b'K', 3, 4, ..] => Ok(Format::Zip),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Ok(Format::Text),
        _ if !head.iter().any(control) => Ok(Format::Text),
        _ if image::guess_format(&head).is_ok() => Ok(Format::Picture),
        _ => Err(Error::file(path, "is not IDX, CSV, npz, or a PNG, JPEG, BMP or WebP picture")
            .fix("Unpack it if it is an archive. Save a spreadsheet as CSV in UTF-8, and a photo as JPEG.")),
    }
}
