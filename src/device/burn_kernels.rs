//! Keeps the kernels that CubeCL compiles itself, which are mostly Burn's, as one entry of our cache.
//!
//! CubeCL can only cache in a database of its own. We give it one in memory, fill that when the first device
//! is opened, and save it when it has grown.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Once, OnceLock};

use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::hash::StableHasher;
use cubecl_environment::persistence::{Database, Origin};
use mnist_gpu_kernels::Cache;
use prost::Message;

use super::cache::Folder;

/// Beyond this size the entry starts afresh, since every start reads all of it.
const MOST_BYTES: usize = 48 << 20;

#[derive(Message)]
struct Kernels {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Kernel>,
}

#[derive(Message)]
struct Kernel {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(bytes = "vec", tag = "2")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    value: Vec<u8>,
}

struct Entry {
    cache: &'static Folder,
    key: u128,
    database: Database,
    saved_kernels: AtomicU64,
}

static ENTRY: OnceLock<Entry> = OnceLock::new();

/// CubeCL's keys leave out the version of the CUDA `compiler`, so ours has it. A program that has configured
/// CubeCL itself keeps its own settings.
pub fn restore(cache: &'static Folder, compiler: impl FnOnce() -> Option<String>) {
    static RESTORED: Once = Once::new();
    RESTORED.call_once(|| {
        let mut config = CubeClRuntimeConfig::default();
        config.compilation.cache = true;
        if !CubeClRuntimeConfig::try_set(config) {
            return;
        }
        cubecl::environment::load(":memory:");
        let Some(database) = Database::open_active() else { return };
        let key = StableHasher::hash_one(&("Burn's kernels", compiler()));
        let bytes = cache.load(key).filter(|bytes| bytes.len() <= MOST_BYTES).unwrap_or_default();
        let kernels = Kernels::decode(&bytes[..]).unwrap_or_default().all;
        for Kernel { namespace, key, value } in &kernels {
            database.insert(namespace, key, value, Origin::Local);
        }
        ENTRY.get_or_init(|| Entry { cache, key, database, saved_kernels: (kernels.len() as u64).into() });
    });
}

pub fn save() {
    let Some(Entry { cache, key, database, saved_kernels }) = ENTRY.get() else { return };
    let count = database.summary().iter().map(|namespace| namespace.entries).sum();
    if saved_kernels.swap(count, Ordering::Relaxed) < count {
        let mut all = Vec::new();
        for namespace in database.namespaces() {
            database.scan(&namespace, &mut |key, value| {
                all.push(Kernel { namespace: namespace.clone(), key: key.into(), value: value.into() });
            });
        }
        cache.store(*key, &Kernels { all }.encode_to_vec());
    }
}
