//! `devices`.

use serde::Serialize;

use super::console::Console;
use crate::config::Backend;
use crate::device::Device;
use crate::{Error, Result};

#[derive(Default, Serialize)]
struct Row {
    backend: Backend,
    available: bool,
    index: Option<usize>,
    name: Option<String>,
    api: Option<String>,
    software: bool,
    /// Whether `--backend auto` takes it.
    default: bool,
    features: Vec<String>,
    reason: Option<String>,
    fix: Option<String>,
}

fn features(device: &Device) -> Vec<String> {
    let memory = device
        .free_memory()
        .map(|room| format!("{:.1} GiB of memory free", room.bytes as f64 / f64::from(1 << 30)));
    let Some(capabilities) = device.capabilities() else {
        return ["the fused and stock engines, in f32".into()].into_iter().chain(memory).collect();
    };
    let cores: Vec<&str> = [(capabilities.tensor_cores.bf16, "bf16"), (capabilities.tensor_cores.f16, "f16")]
        .into_iter()
        .filter_map(|(has, name)| has.then_some(name))
        .collect();
    let has = |has: bool, what: &str| if has { what.into() } else { format!("no {what}") };
    let listed = [
        if cores.is_empty() {
            "no tensor cores".into()
        } else {
            format!("tensor cores ({})", cores.join(", "))
        },
        match capabilities.plane {
            Some(plane) if plane.is_fixed() => format!("planes of {}", plane.largest),
            Some(plane) => format!("planes of {} to {}", plane.smallest, plane.largest),
            None => "no plane operations".into(),
        },
        has(capabilities.float_atomics, "float atomics"),
        has(capabilities.cp_async, "async copies"),
        has(capabilities.tma, "bulk copies"),
        has(capabilities.wgmma, "wgmma"),
        has(capabilities.graphs, "graph replay"),
        format!("{} KiB of shared memory", capabilities.shared_bytes >> 10),
        format!("buffers up to {} MiB", capabilities.max_buffer_bytes >> 20),
    ];
    listed.into_iter().chain(memory).collect()
}

pub fn run(console: Console) -> Result<()> {
    let chosen = Device::open(Backend::Auto, None)?.0.backend;
    let missing =
        |backend, why: Error| Row { backend, reason: Some(why.cause), fix: why.fix, ..Row::default() };
    let present = |backend, index| match Device::check(backend, index)
        .and_then(|()| Device::open(backend, Some(index)))
    {
        Err(why) => missing(backend, why),
        Ok((device, _)) => Row {
            backend,
            available: true,
            index: Some(index),
            software: device.software,
            default: backend == chosen && index == 0,
            features: features(&device),
            name: Some(device.name),
            api: Some(device.api),
            ..Row::default()
        },
    };
    let of_backend = |backend| {
        Device::count(backend).map_or_else(
            |why| vec![missing(backend, why)],
            |count| (0..count).map(|index| present(backend, index)).collect(),
        )
    };
    let rows: Vec<Row> = Device::BACKENDS.into_iter().flat_map(of_backend).collect();
    let describe = |row: &Row| {
        let text = |text: &Option<String>| text.clone().unwrap_or_default();
        let Some(index) = row.index else {
            return format!(
                "{:<4}    not available: {}\n        {}",
                row.backend,
                text(&row.reason),
                text(&row.fix)
            );
        };
        format!(
            "{:<4} {index}  {} ({}){}\n        {}",
            row.backend,
            text(&row.name),
            text(&row.api),
            if row.default { "  [default]" } else { "" },
            row.features.join(", ")
        )
    };
    console.result(&rows, |_| rows.iter().map(describe).collect::<Vec<_>>().join("\n"))
}
