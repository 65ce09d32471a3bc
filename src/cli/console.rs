//! Results go to standard output; progress, notices and errors to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use serde::Serialize;

use super::terminal;
use crate::config::DeviceFlags;
use crate::data::Notes;
use crate::device::{Device, Remarks};
use crate::error::Kind;
use crate::text::{counted, is_command, printable, program, quoted};
use crate::{Error, Result};

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Output")]
pub struct Console {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print no progress or notices, only warnings
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

impl Console {
    fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let mut output = BufWriter::new(io::stdout().lock());
        match write(&mut output).and_then(|()| writeln!(output)).and_then(|()| output.flush()) {
            // The reader, such as `head`, has all that it wants.
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
                Err(Error::writing(Path::new("standard output"), cause))
            }
            _ => Ok(()),
        }
    }

    /// For text of our own making, which is neither escaped nor fitted to the terminal.
    pub fn print_verbatim(self, text: impl Display) -> Result<()> {
        Self::print(|output| write!(output, "{text}"))
    }

    /// Prints a result in the form that was asked for. `text` gets the terminal's width, if there is one.
    pub fn result(self, json: &impl Serialize, text: impl FnOnce(Option<usize>) -> String) -> Result<()> {
        if self.json {
            return Self::print(|output| Ok(serde_json::to_writer_pretty(EscapedJson(output), json)?));
        }
        let width = terminal::output_width();
        self.print_verbatim(terminal::fit(&printable(&text(width)), width))
    }

    /// Shown even with `--quiet`.
    pub fn warn(text: impl Display) {
        Self::complain(format!("warning: {text}"));
    }

    /// What a reader decided, under the line that names the data, and then its doubts.
    pub fn notes(self, notes: &Notes) {
        notes.notices.iter().for_each(|notice| self.notice(format!("         {notice}")));
        notes.warnings.iter().for_each(Self::warn);
    }

    /// Prints notes that a result cannot be trusted without, even with `--quiet`.
    pub fn insist(notes: &Notes) {
        notes.notices.iter().for_each(Self::complain);
        notes.warnings.iter().for_each(Self::warn);
    }

    pub fn notice(self, text: impl Display) {
        if !self.quiet {
            Self::complain(text);
        }
    }

    pub fn error(error: &Error) {
        Self::complain(if error.kind == Kind::Interrupted {
            error.to_string()
        } else {
            format!("error: {error}")
        });
    }

    /// A picture that cannot be drawn is no reason to lose the results.
    pub fn warn_unless(drawn: Result<()>) {
        if let Err(error) = drawn {
            Self::warn(error);
        }
    }

    pub fn complain(text: impl Display) {
        let text = terminal::fit(&printable(&text.to_string()), terminal::notice_width());
        // There is nowhere left to report a failure of standard error.
        let _ = writeln!(std::io::stderr(), "{text}");
    }

    /// Names the device and says why `auto` took no other, which matters most before a long run.
    pub fn announce(self, device: &Device, remarks: &Remarks) {
        self.notice(format!("device   {}: {} ({})", device.backend, device.name, device.api));
        if !remarks.passed_over.is_empty() {
            self.notice(format!("         {}", remarks.passed_over.join("; ")));
        }
        device.notices.iter().for_each(|notice| self.notice(format!("         {notice}")));
    }

    pub fn compiling(kernels: usize) {
        if crate::device::is_checking() {
            return;
        }
        let kernels = counted(kernels, "kernel");
        Self::complain(format!("         compiling {kernels} for this device; that happens only once"));
    }

    /// Opens a device and names it, leaving out the backends that were passed over.
    pub fn open_device(self, flags: &DeviceFlags) -> Result<Device> {
        let (device, _) = Device::open(flags.backend.unwrap_or_default(), flags.device)?;
        self.announce(&device, &Remarks::default());
        Ok(device)
    }
}

/// JSON escapes ASCII's control characters. This escapes the others that a terminal obeys.
struct EscapedJson<'a>(&'a mut dyn Write);

impl Write for EscapedJson<'_> {
    fn write(&mut self, fragment: &[u8]) -> io::Result<usize> {
        let Some(text) = str::from_utf8(fragment).ok().filter(|text| text.contains(is_command)) else {
            return self.0.write_all(fragment).map(|()| fragment.len());
        };
        for c in text.chars() {
            if is_command(c) { write!(self.0, "\\u{:04x}", u32::from(c)) } else { write!(self.0, "{c}") }?;
        }
        Ok(fragment.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A command to suggest.
pub fn command(subcommand: &str, path: &Path) -> String {
    format!("{} {subcommand} {}", program(), quoted(&path.display().to_string()))
}

/// Tells an interrupted command how to resume.
pub fn offer_resume(error: Error, subcommand: &str, folder: &Path) -> Error {
    if error.kind == Kind::Interrupted {
        error.fix(format!("Resume with: {}", command(&format!("{subcommand} --resume"), folder)))
    } else {
        error
    }
}
