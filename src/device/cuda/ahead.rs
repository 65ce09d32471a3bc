//! Compiles kernels ahead of their launches, on all cores, into CubeCL's cache.
//!
//! CubeCL compiles each kernel at its first launch, one after the other, and only as far as PTX, which the
//! driver must compile again. So the launches are rehearsed on the offline runtime, and what it collects is
//! compiled to machine code. CubeCL then finds that in its cache. Whatever goes wrong here only leaves a
//! kernel for CubeCL to compile, and to report on.

use std::any::type_name;
use std::ffi::{CString, c_char};
use std::hash::{Hash, Hasher};

use cubecl::cuda::{CudaRuntime, install};
use cubecl::hash::{StableHash, StableHasher};
use cubecl_runtime::compiler::{KernelCacheKey, compilation_store, store_compiled};
use cudarc::nvrtc::{result as nvrtc, sys};
use mnist_gpu_kernels::{Capabilities, Gpu, cuda_architecture};
use rayon::prelude::*;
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

pub fn compile(gpu: &Gpu<CudaRuntime>, rehearse: impl FnOnce(&Gpu<Offline>) -> Result<()>) -> Option<()> {
    let identity = &gpu.client.properties().identity;
    let card = Card::of(cuda_architecture(gpu.client.properties())?);
    let mut kernels = compilation_store::<KernelCacheKey, Entry>("cuda", &identity.fingerprint)?;
    // The other half of a key takes milliseconds to work out, so a warm start goes by this half alone.
    let mut known = compilation_store::<StableHash, bool>("compiled-ahead", &identity.fingerprint)?;

    let offline = Gpu { can: Capabilities { graphs: false, ..gpu.can.clone() }, ..card.open() };
    rehearse(&offline).ok()?;
    let mut new = Offline::take_launched(&offline).ok()?;
    new.retain(|launched| known.get_mut(&id(launched)).is_none());
    let key =
        |launched: &Launched| KernelCacheKey { id: id(launched), ir: launched.kernel.define().stable_hash() };
    let keyed: Vec<_> = new.par_iter().map(|launched| (key(launched), launched)).collect();
    let (cached, missing): (Vec<_>, Vec<_>) =
        keyed.into_iter().partition(|(key, _)| kernels.remove(key).is_some());
    cached.iter().for_each(|(key, _)| store_compiled(&mut known, key.id, true));
    if !missing.is_empty() {
        cache::announce_compiling(Some(missing.len()));
    }
    let compiled: Vec<_> = missing
        .into_par_iter()
        .with_max_len(1)
        .filter_map(|(key, launched)| Some((key, entry(launched, card)?)))
        .collect();
    for (key, entry) in compiled {
        store_compiled(&mut kernels, key, entry);
        store_compiled(&mut known, key.id, true);
    }
    Some(())
}

/// `KernelId::stable_hash` of the same kernel on the CUDA runtime: its type's name, and then what `Hash`
/// gives after the type's id.
fn id(Launched { kernel, mode }: &Launched) -> StableHash {
    #[derive(Default)]
    struct Writes(Vec<Vec<u8>>);

    impl Hasher for Writes {
        fn write(&mut self, bytes: &[u8]) {
            self.0.push(bytes.into());
        }

        fn finish(&self) -> u64 {
            0
        }
    }

    let (mut id, mut writes, mut hasher) = (kernel.id(), Writes::default(), StableHasher::new());
    id.mode(*mode);
    id.hash(&mut writes);
    kernel.name().replace(type_name::<Offline>(), type_name::<CudaRuntime>()).hash(&mut hasher);
    writes.0.iter().skip(1).for_each(|bytes| hasher.write(bytes));
    hasher.finalize()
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
