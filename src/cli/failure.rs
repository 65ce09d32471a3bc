//! How a command ends when it fails, panics or loses its device.

use std::io::Write;
use std::panic::PanicHookInfo;
use std::process::ExitCode;
use std::sync::Once;

use super::console::Console;
use crate::error::{Kind, expects_panic};
use crate::{Error, device};

/// Makes any panic end the process at once, with one message.
///
/// CubeCL and wgpu panic over a lost device or exhausted memory on threads of their own, and then
/// either carry on without that work or leave us waiting. Files are only ever replaced whole.
pub fn end_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        // The HTTP server panics over some malformed requests, which ends only their connection.
        let is_a_connection = panic.location().is_some_and(|place| place.file().contains("oxhttp"));
        let is_a_failed_check = device::is_checking() && device::reported_fault().is_none();
        if !expects_panic() && !is_a_connection && !is_a_failed_check {
            report(&explain(panic));
            signal_hook::low_level::exit(1);
        }
    }));
}

fn explain(panic: &PanicHookInfo) -> Error {
    let place = panic.location().map_or(String::new(), ToString::to_string);
    let text = format!("{} ({place})", panic.payload_as_str().unwrap_or_default().trim());
    match device::reported_fault() {
        Some(fault) => Error::device(&format!("{fault}\n\n{text}")),
        None if ["cubecl", "cudarc", "wgpu"].iter().any(|name| place.contains(name)) => Error::device(&text),
        None => {
            let error = Error::new(format!("internal failure: {}", text.lines().next().unwrap_or_default()));
            Error { report: Some(text.into()), ..error.fix("This is a bug. Another --backend may avoid it.") }
        }
    }
}

pub fn end_with(error: &Error) -> ExitCode {
    report(error);
    // A failed driver may hang or crash in its exit handlers.
    if error.report.is_some() {
        signal_hook::low_level::exit(1);
    }
    ExitCode::from(match error.kind {
        Kind::Failure | Kind::Diverged => 1,
        Kind::Usage => 2,
        Kind::Interrupted => 130,
    })
}

/// One fault is often met by several threads. The first to arrive speaks, and the others wait for it.
fn report(error: &Error) {
    static REPORTED: Once = Once::new();
    REPORTED.call_once(|| {
        Console::error(error);
        match error.report.as_deref().map(write_log) {
            Some(Ok(log)) => Console::complain(format!("  The full report is in {log}")),
            Some(Err(cause)) => Console::complain(format!("  The full report could not be saved: {cause}")),
            None => {}
        }
    });
}

fn write_log(report: &str) -> std::io::Result<String> {
    let (mut file, path) = tempfile::Builder::new().prefix("mnist-gpu-").suffix(".log").tempfile()?.keep()?;
    writeln!(file, "{report}")?;
    Ok(path.display().to_string())
}
