//! Compiles the kernels of many launches at once, on all cores, unless the cache has them.

use std::collections::{HashMap, HashSet};
use std::num::NonZero;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;

use cubecl::hash::{StableHash, StableHasher};
use cubecl::prelude::*;

use super::launch::Launch;
use crate::error::Result;

/// Keeps compiled kernels from one process to the next.
pub trait Cache: Sync {
    /// The bytes that were stored under `key`, if they are there and undamaged.
    fn load(&self, key: u128) -> Option<Vec<u8>>;
    fn store(&self, key: u128, bytes: &[u8]);
    /// Hears that so many kernels are about to be compiled.
    fn compiling(&self, kernels: usize);
}

static CACHE: OnceLock<&dyn Cache> = OnceLock::new();

/// Sets the cache of every device. Only the first call counts.
pub fn set_cache(cache: &'static dyn Cache) {
    CACHE.get_or_init(|| cache);
}

pub fn has_cache() -> bool {
    CACHE.get().is_some()
}

/// A device, and the compiler for it.
pub trait Target: Sync {
    type Kernel: Clone + Send;

    /// A hash of all that decides a kernel's compiled form, apart from its own code.
    fn identity(&self) -> StableHash;
    fn compile(&self, launch: &Launch) -> Result<Vec<u8>>;
    fn load(&self, launch: &Launch, name: &str, compiled: &[u8]) -> Result<Self::Kernel>;
}

/// The kernels that are loaded on one device.
pub struct Kernels<T: Target> {
    pub target: T,
    loaded: HashMap<KernelId, T::Kernel>,
}

/// A kernel that is not loaded yet.
struct Wanted<'a> {
    launch: &'a Launch,
    name: String,
    key: StableHash,
    cached: Option<Vec<u8>>,
}

impl<T: Target> Kernels<T> {
    pub fn new(target: T) -> Self {
        Self { target, loaded: HashMap::new() }
    }

    /// The kernel of each launch.
    pub fn of(&mut self, launches: &[Launch]) -> Result<Vec<T::Kernel>> {
        let mut seen = HashSet::new();
        let is_new = |launch: &&Launch| !self.loaded.contains_key(&launch.id()) && seen.insert(launch.id());
        let new: Vec<&Launch> = launches.iter().filter(is_new).collect();
        if !new.is_empty() {
            for (launch, kernel) in new.iter().zip(load_all(&self.target, &new)) {
                self.loaded.insert(launch.id(), kernel?);
            }
        }
        Ok(launches.iter().map(|launch| self.loaded[&launch.id()].clone()).collect())
    }
}

fn load_all<T: Target>(target: &T, launches: &[&Launch]) -> Vec<Result<T::Kernel>> {
    let (cache, identity) = (CACHE.get(), target.identity());
    let wanted = in_parallel(launches, |&launch| {
        let definition = launch.kernel.define();
        let key = StableHasher::hash_one(&(identity, launch.mode, definition.stable_hash()));
        let cached = cache.and_then(|cache| cache.load(key));
        Wanted { launch, name: definition.options.kernel_name, key, cached }
    });
    let missing = wanted.iter().filter(|kernel| kernel.cached.is_none()).count();
    if let Some(cache) = cache.filter(|_| missing > 0) {
        cache.compiling(missing);
    }
    in_parallel(&wanted, |Wanted { launch, name, key, cached }| match cached {
        Some(compiled) => target.load(launch, name, compiled),
        None => {
            let compiled = target.compile(launch)?;
            cache.into_iter().for_each(|cache| cache.store(*key, &compiled));
            target.load(launch, name, &compiled)
        }
    })
}

/// Maps the items in order, with a thread on each core that takes the next item when it is free.
fn in_parallel<I: Sync, O: Send>(items: &[I], work: impl Fn(&I) -> O + Sync) -> Vec<O> {
    let mut outputs: Vec<Option<O>> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.iter().zip(&mut outputs));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get).min(items.len()) {
            scope.spawn(|| {
                while let Some((item, output)) = next() {
                    *output = Some(work(item));
                }
            });
        }
    });
    outputs.into_iter().flatten().collect()
}
