//! Compiles kernels ahead of their launches, on all cores, into CubeCL's cache.
//!
//! CubeCL compiles each kernel at its first launch, one after the other, and only as far as PTX, which the
//! driver must compile again. So the launches get a dry run on the offline runtime, and what it collects is
//! compiled to machine code. Whatever goes wrong here only leaves a kernel for CubeCL to compile, and to report on.
//!
//! CubeCL's key for a kernel has two halves: a hash of its code, and one of its Rust type, which names the runtime.
//! A dry run knows only the first. So kernels wait in a namespace of their own, and when CubeCL asks its database
//! for one, a trace hook copies it to the key that is asked for.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::sync::Once;

use cubecl::cuda::{CudaRuntime, install};
use cubecl::hash::{StableHash, StableHasher};
use cubecl_environment::persistence::Database;
use cubecl_runtime::compiler::{compilation_store, store_compiled};
use cudarc::nvrtc::{result as nvrtc, sys};
use mnist_gpu_kernels::{Capabilities, Gpu, cuda_architecture};
use rayon::prelude::*;
use rusqlite::ffi;
use serde::{Deserialize, Serialize};

use super::offline::{Card, Launched, Offline};
use crate::Result;
use crate::device::cache;

/// As CubeCL stores a kernel. The driver takes machine code wherever it takes PTX.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    entrypoint_name: String,
    shared_mem_bytes: usize,
    ptx: Vec<c_char>,
}

pub fn compile(gpu: &Gpu<CudaRuntime>, dry_run: impl FnOnce(&Gpu<Offline>) -> Result<()>) -> Option<()> {
    let fingerprint = &gpu.client.properties().identity.fingerprint;
    let card = Card::of(cuda_architecture(gpu.client.properties())?);
    let mut kernels = compilation_store::<StableHash, Entry>("ahead-cuda", fingerprint)?;
    // Hashing a kernel's code takes milliseconds, so a warm start only asks whether this build has met it.
    let mut met = compilation_store::<StableHash, bool>("rehearsed", fingerprint)?;
    let build = std::env::current_exe().and_then(|program| program.metadata()?.modified()).ok();
    let name = |launched: &Launched| StableHasher::hash_one(&(build, launched.kernel.id().stable_hash()));
    hand_over_when_asked()?;

    let offline =
        Gpu { capabilities: Capabilities { graphs: false, ..gpu.capabilities.clone() }, ..card.open() };
    dry_run(&offline).ok()?;
    let mut new = Offline::take_launched(&offline).ok()?;
    new.retain(|launched| met.get_mut(&name(launched)).is_none());
    let mut missing: Vec<_> =
        new.par_iter().map(|launched| (launched.kernel.define().stable_hash(), launched)).collect();
    missing.retain(|(code, _)| kernels.remove(code).is_none());
    if !missing.is_empty() {
        cache::announce_compiling(Some(missing.len()));
    }
    let compiled: Vec<_> = missing
        .into_par_iter()
        .with_max_len(1)
        .filter_map(|(code, launched)| Some((code, entry(launched, card)?)))
        .collect();
    compiled.into_iter().for_each(|(code, entry)| store_compiled(&mut kernels, code, entry));
    new.iter().for_each(|launched| store_compiled(&mut met, name(launched), true));
    Some(())
}

fn hand_over_when_asked() -> Option<()> {
    static HOOKED: Once = Once::new();
    let database = Database::open_active()?;
    // SAFETY: the connection is locked meanwhile, and the hook needs no context.
    let hook = |connection: &mut rusqlite::Connection| unsafe {
        ffi::sqlite3_trace_v2(
            connection.handle(),
            ffi::SQLITE_TRACE_STMT,
            Some(before_statement),
            std::ptr::null_mut(),
        );
    };
    HOOKED.call_once(|| database.with_connection(hook));
    Some(())
}

unsafe extern "C" fn before_statement(
    _: c_uint,
    _: *mut c_void,
    statement: *mut c_void,
    text: *mut c_void,
) -> c_int {
    const ASKING: &str = "SELECT value FROM entries WHERE ";
    // SAFETY: for this event SQLite passes a statement and its text. The text with values is ours to free.
    unsafe {
        if !CStr::from_ptr(text.cast()).to_bytes().starts_with(ASKING.as_bytes()) {
            return 0;
        }
        let with_values = ffi::sqlite3_expanded_sql(statement.cast());
        let query =
            (!with_values.is_null()).then(|| CStr::from_ptr(with_values).to_string_lossy().into_owned());
        ffi::sqlite3_free(with_values.cast());
        query.as_deref().and_then(|query| query.strip_prefix(ASKING)).and_then(hand_over);
    }
    0
}

/// Takes the condition `namespace = 'cuda/…' AND key = x'…'`.
fn hand_over(condition: &str) -> Option<()> {
    let [_, namespace, _, key, _] = condition.split('\'').collect::<Vec<_>>()[..] else { return None };
    namespace.starts_with("cuda/").then_some(())?;
    // In CBOR, the hash of the code is the key's last field, and follows its name.
    let copy = "INSERT INTO entries SELECT ?1, unhex(?2), value, origin FROM entries
        WHERE namespace = 'ahead-' || ?1 AND key = substr(unhex(?2), instr(unhex(?2), CAST('bir' AS BLOB)) + 3)";
    let is_there = "SELECT 1 FROM entries WHERE namespace = ?1 AND key = unhex(?2)";
    let connection = cache::connection()?;
    connection
        .query_row(is_there, [namespace, key], |_| Ok(()))
        .or_else(|_| connection.execute(copy, [namespace, key]).map(drop))
        .ok()
}

fn entry(launched: &Launched, card: Card) -> Option<Entry> {
    let kernel = launched.generate(card).ok()?;
    let ptx = machine_code(&kernel.source, card.architecture)?;
    Some(Entry {
        entrypoint_name: kernel.entrypoint_name,
        shared_mem_bytes: kernel.repr?.shared_memory_size(),
        ptx,
    })
}

fn machine_code(source: &str, architecture: u32) -> Option<Vec<c_char>> {
    let mut options =
        vec![format!("--gpu-architecture=sm_{architecture}{}", if architecture >= 90 { "a" } else { "" })];
    let folders = [install::include_path(), install::cccl_include_path()];
    options.extend(folders.iter().map(|folder| format!("--include-path={}", folder.display())));
    let source = CString::new(source).ok()?;
    let program = nvrtc::create_program(&source, None).ok()?;
    // SAFETY: the program and its source live until it is destroyed, and the code gets the room that it asks for.
    unsafe {
        let code = nvrtc::compile_program(program, &options).ok().and_then(|()| {
            let mut bytes = 0;
            sys::nvrtcGetCUBINSize(program, &mut bytes).result().ok()?;
            let mut code = vec![0; bytes];
            sys::nvrtcGetCUBIN(program, code.as_mut_ptr()).result().ok().map(|()| code)
        });
        nvrtc::destroy_program(program).ok().and(code)
    }
}
