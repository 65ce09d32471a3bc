//! The rows of a CSV file as spreadsheets save it: any common encoding, separator and line ending.

use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::rc::Rc;

use csv::ByteRecord;

use crate::formats::{self, damaged};
use crate::text::TextFile;
use crate::{Error, Result, limits};

/// Deflate cannot shrink anything by more than this factor.
const BEST_COMPRESSION: u64 = 1032;
const BUFFER_BYTES: usize = 1 << 16;

/// Stops at the limit of one row, which an unclosed quote would otherwise stretch to the whole file.
struct Rationed<R> {
    inner: R,
    left: Rc<Cell<usize>>,
}

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.left.set(self.left.get().checked_sub(count).ok_or(io::ErrorKind::QuotaExceeded)?);
        Ok(count)
    }
}

pub struct Rows {
    file: TextFile,
    /// Whether runs of spaces separate the cells.
    is_spaced: bool,
    reader: csv::Reader<Rationed<Box<dyn Read>>>,
    ration: Rc<Cell<usize>>,
    record: ByteRecord,
    /// Cells of the current row, without the empty ones that a spreadsheet adds at the end.
    pub width: usize,
}

impl Rows {
    pub fn open(file: &TextFile) -> Result<Self> {
        let (path, mut text) = (&file.path, file.open()?);
        let mut head = Vec::new();
        text.by_ref()
            .take(limits::LINE_BYTES as u64)
            .read_to_end(&mut head)
            .map_err(|cause| damaged(path, &cause))?;
        let ration = Rc::new(Cell::new(0));
        let mut builder = csv::ReaderBuilder::new();
        let separator = separator(&head);
        builder.delimiter(separator).has_headers(false).flexible(true).buffer_capacity(BUFFER_BYTES);
        let inner: Box<dyn Read> = Box::new(Cursor::new(head).chain(text));
        let reader = builder.from_reader(Rationed { inner, left: ration.clone() });
        Ok(Self {
            file: file.clone(),
            is_spaced: separator == b' ',
            reader,
            ration,
            record: ByteRecord::new(),
            width: 0,
        })
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// Moves to the next row that has anything in it.
    pub fn advance(&mut self) -> Result<bool> {
        self.ration.set(limits::LINE_BYTES + BUFFER_BYTES);
        loop {
            let more =
                self.reader.read_byte_record(&mut self.record).map_err(|cause| match cause.kind() {
                    csv::ErrorKind::Io(cause) if cause.kind() != io::ErrorKind::QuotaExceeded => {
                        damaged(self.path(), cause)
                    }
                    _ => self
                        .error(format!("is longer than the limit of {} MiB", limits::LINE_BYTES >> 20))
                        .fix("Look for a quote that is never closed."),
                })?;
            if self.is_spaced {
                // NumPy begins its header with a `#`.
                let mut cells: ByteRecord =
                    self.record.iter().filter(|cell| !matches!(cell, [] | [b'#'])).collect();
                cells.set_position(self.record.position().cloned());
                self.record = cells;
            }
            self.width = (0..self.record.len())
                .rfind(|&column| !self.cell(column).is_empty())
                .map_or(0, |last| last + 1);
            if !more || self.width > 0 {
                return Ok(more);
            }
        }
    }

    #[inline]
    pub fn cell(&self, column: usize) -> &[u8] {
        self.record.get(column).unwrap_or_default().trim_ascii()
    }

    pub fn text(&self, column: usize) -> &str {
        let text = str::from_utf8(self.cell(column)).unwrap_or_default().trim();
        if column == 0 { text.strip_prefix("# ").unwrap_or(text) } else { text }
    }

    /// A cell as a finite number, with a decimal point or a decimal comma.
    #[inline]
    pub fn number(&self, column: usize) -> Option<f64> {
        let digit = |byte: u8| f64::from(byte - b'0');
        match *self.cell(column) {
            [a @ b'0'..=b'9'] => Some(digit(a)),
            [a @ b'0'..=b'9', b @ b'0'..=b'9'] => Some(digit(a) * 10.0 + digit(b)),
            [a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9'] => {
                Some(digit(a) * 100.0 + digit(b) * 10.0 + digit(c))
            }
            ref cell => {
                let text = str::from_utf8(cell).ok()?;
                text.parse()
                    .or_else(|_| text.trim().replace(',', ".").parse())
                    .ok()
                    .filter(|number: &f64| number.is_finite())
            }
        }
    }

    /// `problem` continues a sentence about the current line.
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        let start = self.record.position().map_or(0, csv::Position::byte);
        Error::new(format!("{}, line {}, {problem}", self.path().display(), self.line_at(start).unwrap_or(0)))
    }

    /// The parser's own count goes astray at blank lines and CRLF, so lines are counted afresh.
    fn line_at(&self, start: u64) -> Option<u64> {
        let text = self.file.open().ok()?;
        let (mut line, mut before) = (1, 0);
        for (byte, at) in io::BufReader::new(text).bytes().map_while(io::Result::ok).zip(0..) {
            if at >= start && !matches!(byte, b'\r' | b'\n') {
                break;
            }
            line += u64::from(byte == b'\r' || (byte == b'\n' && before != b'\r'));
            before = byte;
        }
        Some(line)
    }
}

/// Refuses text that is over the limit, without parsing it.
pub fn check_size(path: &Path) -> Result<()> {
    let mut size = std::fs::metadata(path).map_err(|cause| Error::reading(path, cause))?.len();
    let source = formats::open(path)?;
    if source.gzipped && size * BEST_COMPRESSION > limits::TEXT_BYTES {
        let mut unpacked = io::BufReader::with_capacity(1 << 18, source.bytes.take(limits::TEXT_BYTES + 1));
        size = io::copy(&mut unpacked, &mut io::sink()).map_err(|cause| damaged(path, &cause))?;
    }
    if size > limits::TEXT_BYTES {
        return Err(Error::file(
            path,
            format!("holds more than the limit of {} GiB of text", limits::TEXT_BYTES >> 30),
        )
        .fix("Save it as npz or IDX, or use a part of it."));
    }
    Ok(())
}

/// Decimal commas can be as many as the separators, so commas win only by a clear margin.
fn separator(head: &[u8]) -> u8 {
    let count = |wanted: u8| head.iter().filter(|&&byte| byte == wanted).count();
    let other = [b';', b'\t', b'|'].into_iter().max_by_key(|&separator| count(separator)).unwrap_or(b';');
    let gaps = head.windows(2).filter(|pair| pair[0].is_ascii_digit() && pair[1] == b' ').count();
    if gaps > 2 * (count(other) + count(b',')) || count(other) + count(b',') == 0 {
        b' '
    } else if count(other) * 2 > count(b',') {
        other
    } else {
        b','
    }
}
