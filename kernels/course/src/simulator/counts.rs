//! The counts that decide a kernel's speed on any GPU.

use std::fmt;

use super::PLANE;

/// Global memory is moved in aligned sectors of 32 bytes.
const SECTOR_WORDS: u32 = 8;
const BANKS: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// Each unit's load counts as one, also that of a vector.
    GlobalLoads,
    /// The sectors that a plane touches in one load, store or atomic, summed over all of those.
    Transactions,
    SharedAccesses,
    /// The further passes that a plane needs, because it asks one bank of shared memory for different words.
    BankConflicts,
    /// The most atomics that one word of global memory gets.
    AtomicsOnOneAddress,
    /// The most accesses that one unit makes, to global and shared memory together.
    BusiestUnit,
}

impl Measure {
    const ALL: [Self; 6] = [
        Self::GlobalLoads,
        Self::Transactions,
        Self::SharedAccesses,
        Self::BankConflicts,
        Self::AtomicsOnOneAddress,
        Self::BusiestUnit,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::GlobalLoads => "global loads",
            Self::Transactions => "memory transactions",
            Self::SharedAccesses => "shared memory accesses",
            Self::BankConflicts => "bank conflicts",
            Self::AtomicsOnOneAddress => "atomics on one address",
            Self::BusiestUnit => "accesses by the busiest unit",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Counts([usize; Measure::ALL.len()]);

impl Counts {
    pub fn of(&self, measure: Measure) -> usize {
        self.0[measure as usize]
    }

    /// Adds to a sum, or raises a maximum.
    pub(super) fn record(&mut self, measure: Measure, count: usize) {
        let own = &mut self.0[measure as usize];
        let is_maximum = matches!(measure, Measure::AtomicsOnOneAddress | Measure::BusiestUnit);
        *own = if is_maximum { count.max(*own) } else { *own + count };
    }

    pub(super) fn merge(&mut self, other: &Self) {
        Measure::ALL.into_iter().for_each(|measure| self.record(measure, other.of(measure)));
    }

    /// Counts one instruction's accesses to global memory. Each is a unit and the first word that it touches.
    pub(super) fn record_global(&mut self, accesses: &[(usize, u32)]) {
        for plane in accesses.chunk_by(|a, b| a.0 / PLANE == b.0 / PLANE) {
            self.record(
                Measure::Transactions,
                distinct(plane.iter().map(|access| access.1 / SECTOR_WORDS)).len(),
            );
        }
    }

    /// Counts one instruction's accesses to shared memory. That serves 32 words in a pass, so vectors are served
    /// part of a plane at a time.
    pub(super) fn record_shared(&mut self, accesses: &[(usize, u32)], width: usize) {
        self.record(Measure::SharedAccesses, accesses.len());
        for together in accesses.chunk_by(|a, b| a.0 * width / PLANE == b.0 * width / PLANE) {
            let mut passes = [0; BANKS as usize];
            for word in distinct(together.iter().flat_map(|access| access.1..access.1 + width as u32)) {
                passes[(word % BANKS) as usize] += 1;
            }
            self.record(Measure::BankConflicts, passes.into_iter().fold(1, usize::max) - 1);
        }
    }
}

fn distinct(values: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut values: Vec<u32> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_shown = |&measure: &Measure| match measure {
            Measure::BankConflicts => self.of(Measure::SharedAccesses) > 0,
            Measure::SharedAccesses | Measure::BusiestUnit => false,
            _ => self.of(measure) > 0,
        };
        let parts = Measure::ALL
            .into_iter()
            .filter(is_shown)
            .map(|measure| format!("{} {}", self.of(measure), measure.name()));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}
