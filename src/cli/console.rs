//! Results go to standard output; progress, notices and errors to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::Path;

use serde::Serialize;

use crate::config::DeviceFlags;
use crate::device::Device;
use crate::error::Kind;
use crate::{Error, Result};

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Output")]
pub struct Console {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print no progress or notices
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

impl Console {
    pub fn print(self, text: impl Display) -> Result<()> {
        match writeln!(std::io::stdout(), "{text}") {
            // The reader, such as `head`, has all that it wants.
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
                Err(Error::writing(Path::new("standard output"), cause))
            }
            _ => Ok(()),
        }
    }

    /// Prints a result in the form that was asked for.
    pub fn result(self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        self.print(if self.json { serde_json::to_string_pretty(json).map_err(Error::new)? } else { text() })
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
            Self::complain(format!("warning: {error}"));
        }
    }

    fn complain(text: impl Display) {
        // There is nowhere left to report a failure of standard error.
        let _ = writeln!(std::io::stderr(), "{text}");
    }

    pub fn announce(self, device: &Device, passed_over: &[String]) {
        let why =
            if passed_over.is_empty() { String::new() } else { format!("; {}", passed_over.join("; ")) };
        self.notice(format!("device   {}: {} ({}){why}", device.backend, device.name, device.api));
    }

    pub fn open_device(self, flags: &DeviceFlags) -> Result<Device> {
        let (device, passed_over) = Device::open(flags.backend.unwrap_or_default(), flags.device)?;
        self.announce(&device, &passed_over);
        Ok(device)
    }
}

/// A command to suggest, as this program was started: by Cargo, or by its name.
pub fn command(subcommand: &str, path: &Path) -> String {
    let by_cargo = std::env::var("CARGO_PKG_NAME").is_ok_and(|name| name == env!("CARGO_PKG_NAME"));
    let path = path.display().to_string();
    let plain = path.chars().all(|c| c.is_alphanumeric() || "/\\._-:".contains(c));
    let path = if plain { path } else { format!("'{}'", path.replace('\'', r"'\''")) };
    format!("{} {subcommand} {path}", if by_cargo { "cargo run --release" } else { "mnist-gpu" })
}

/// Tells an interrupted command how to go on.
pub fn offer_resume(error: Error, subcommand: &str, folder: &Path) -> Error {
    if error.kind == Kind::Interrupted {
        error.fix(format!("Go on with: {}", command(&format!("{subcommand} --resume"), folder)))
    } else {
        error
    }
}
