//! How much more memory this process can get from the host.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Bytes that are available, and what sets that bound.
#[derive(Clone, Copy, Debug)]
pub struct AvailableMemory {
    pub bytes: u64,
    /// Continues "1.5 GiB ...".
    pub bound: &'static str,
}

impl AvailableMemory {
    pub fn free(bytes: u64) -> Self {
        Self { bytes, bound: "are free" }
    }
}

pub fn host_memory() -> Option<AvailableMemory> {
    let (mut system, id) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    let memory_only = ProcessRefreshKind::nothing().without_tasks().with_memory();
    let _ = system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, memory_only);
    let process = system.process(id);
    let free = Some(system.available_memory()).filter(|&bytes| bytes > 0).map(AvailableMemory::free);
    // A cgroup's usage counts cached files too, which give way, so only its resident memory is taken off.
    let cgroup = process.and_then(|process| process.cgroup_limits()).map(|limits| AvailableMemory {
        bytes: limits.total_memory.saturating_sub(limits.rss),
        bound: "are left in this process's cgroup",
    });
    let address_space = address_space_limit().zip(process).map(|(limit, process)| AvailableMemory {
        bytes: limit.saturating_sub(process.virtual_memory()),
        bound: "are left under `ulimit -v`",
    });
    [free, cgroup, address_space].into_iter().flatten().min_by_key(|room| room.bytes)
}

#[cfg(target_os = "linux")]
fn address_space_limit() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes one `rlimit64`.
    (unsafe { libc::getrlimit64(libc::RLIMIT_AS, &mut limit) } == 0).then_some(limit.rlim_cur)
}

#[cfg(not(target_os = "linux"))]
fn address_space_limit() -> Option<u64> {
    None
}
