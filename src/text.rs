//! Users' text: the one place where their bytes are decoded, and how it is shown again.

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::HumanDuration;

use crate::Result;
use crate::formats::{self, damaged};

/// The detector races through ASCII. After that it is slow, and this many blocks tell it enough.
const BLOCKS: usize = 16;
const BLOCK_BYTES: usize = 1 << 16;
/// Where too little text leaves it open, this makes it Excel's encoding in the West.
const REGION: &[u8] = b"fr";

/// A file of text, gzipped or not, in any encoding that a browser would read.
#[derive(Clone)]
pub struct TextFile {
    pub path: PathBuf,
    pub encoding: &'static Encoding,
}

impl TextFile {
    pub fn new(path: &Path) -> Result<Self> {
        let encoding = detect(formats::open(path)?.bytes).map_err(|cause| damaged(path, &cause))?;
        Ok(Self { path: path.into(), encoding })
    }

    /// The text in UTF-8, without a byte-order mark.
    pub fn open(&self) -> Result<impl Read + use<>> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(Some(self.encoding)).bom_override(true);
        Ok(decoder.build(formats::open(&self.path)?.bytes))
    }
}

fn detect(mut bytes: impl Read) -> io::Result<&'static Encoding> {
    let (mut detector, mut block) = (EncodingDetector::new(Iso2022JpDetection::Deny), Vec::new());
    let mut seen = 0;
    while seen < BLOCKS {
        block.clear();
        let is_last = bytes.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)? < BLOCK_BYTES;
        seen += usize::from(detector.feed(&block, is_last));
        if is_last {
            break;
        }
    }
    Ok(detector.guess(Some(REGION), Utf8Detection::Allow))
}

/// Whether a terminal would obey a character, or turn the text round for it. Line breaks aside.
pub fn is_command(c: char) -> bool {
    c.is_control() && c != '\n' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the characters that are commands.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_command) {
        return text.into();
    }
    text.chars().map(|c| if is_command(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Names for a message: the first dozen, and how many more.
pub fn list(names: &[String]) -> String {
    let shown: Vec<String> = names.iter().take(12).map(|name| name.replace('\n', "\\n")).collect();
    let more = if names.len() > 12 { format!(" and {} more", names.len() - 12) } else { String::new() };
    shown.join(", ") + &more
}

/// 55000 as 55,000.
pub fn count(number: usize) -> String {
    indicatif::HumanCount(number as u64).to_string()
}

/// 1 step, or 1,080 steps.
pub fn counted(number: usize, thing: &str) -> String {
    format!("{} {thing}{}", count(number), if number == 1 { "" } else { "s" })
}

/// For a line of progress, if the wait is long enough to be worth telling.
pub fn time_left(spent: Duration, done: usize, to_do: usize) -> String {
    let left = spent.checked_div(done as u32).unwrap_or_default() * to_do as u32;
    if left.as_secs() < 10 { String::new() } else { format!(" (about {} left)", HumanDuration(left)) }
}

/// How this program was started: by Cargo, or by its name.
pub fn program() -> &'static str {
    let by_cargo = std::env::var("CARGO_PKG_NAME").is_ok_and(|name| name == env!("CARGO_PKG_NAME"));
    if by_cargo { "cargo run --release" } else { "mnist-gpu" }
}

/// Quotes text so that this system's shell takes it as one word. Lists such as 1024,512 need no quotes.
pub fn quoted(word: &str) -> Cow<'_, str> {
    quoted_for(word, cfg!(windows))
}

/// Double quotes are the only kind that both `cmd.exe` and PowerShell understand.
pub fn quoted_for(word: &str, is_windows: bool) -> Cow<'_, str> {
    let harmless = if is_windows { r",.:_-/\" } else { "," };
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || harmless.contains(c)) {
        word.into()
    } else if is_windows {
        // A backslash before the closing quote would escape it.
        format!("\"{}\"", word.trim_end_matches('\\').replace('"', "\"\"")).into()
    } else {
        shlex::try_quote(word).unwrap_or_default()
    }
}
