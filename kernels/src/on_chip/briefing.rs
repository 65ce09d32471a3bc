//! While the first layer's planes run their forward pass, the last plane reads all else that a turn needs from global
//! memory, and leaves it in shared memory. So no other plane ever waits for global memory.

use cubecl::prelude::*;

use super::fragments::{Pair, Unit};
use super::memory::Memory;
use super::optimizer::Factors;
use super::shape::{BLOCK, CHUNK};
use crate::batch::NO_LABEL;
use crate::softmax::{Target, Wanted};
use crate::step::{Rates, Regularisation, Step};
use crate::{Quad, ptx};

/// Each sample's label, and what its deltas are multiplied by.
const SAMPLES: usize = 0;
const REGULARISATION: usize = SAMPLES + 8 * CHUNK;
pub(super) const FACTORS: usize = REGULARISATION + 16;
/// The images of the next chunk that this cube fetches.
pub(super) const IMAGES: usize = FACTORS + 32;
pub(super) const BYTES: usize = IMAGES + 4 * CHUNK / 2;

/// What a lane of the last plane has read for a turn.
#[derive(CubeType)]
pub(super) struct Briefing {
    rates: Rates,
    regularisation: Quad<u32>,
    /// The targets of the lane's two samples.
    wanted: Sequence<Wanted>,
}

#[cube]
impl Briefing {
    /// `slot` is the step's, and `first_row` is where the chunk begins among the labels.
    pub fn read(unit: &Unit, steps: &Step, slot: usize, target: &Target, first_row: usize) -> Briefing {
        let mut wanted = Sequence::new();
        #[unroll]
        for i in 0..2usize {
            wanted.push(target.wanted_at(first_row + 2 * unit.lane + i, 0.0f32));
        }
        Briefing { rates: steps.rates(slot), regularisation: steps.regularisation_words(slot), wanted }
    }

    pub fn write(&self, memory: &Memory, unit: &Unit, turn: usize) {
        let address = memory.briefing(turn);
        let (factors, scale) = Factors::of(&self.rates, comptime![memory.shape.rule]);
        let mut samples = Quad::<u32>::empty();
        #[unroll]
        for i in 0..2usize {
            let wanted = self.wanted.index(i);
            let weight = select(wanted.label == NO_LABEL, 0.0f32, wanted.weight * scale);
            samples.insert(comptime![2 * i], wanted.label);
            samples.insert(comptime![2 * i + 1], u32::reinterpret(weight));
        }
        ptx::store_shared::<Quad<u32>>(address + 16 * unit.lane as u32, SAMPLES, samples);
        if unit.lane == 0 {
            ptx::store_shared::<Quad<u32>>(address, REGULARISATION, self.regularisation);
            factors.write(address);
        }
    }
}

/// The sample that a lane works on.
#[derive(CubeType)]
pub(super) struct Sample {
    /// Its row of the batch.
    pub row: usize,
    pub label: u32,
    pub weight: f32,
    pub regularisation: Regularisation,
}

#[cube]
impl Sample {
    /// The sample in a `row` of one plane's blocks.
    pub fn read(memory: &Memory, turn: usize, plane: usize, row: usize) -> Sample {
        let (address, own) = (memory.briefing(turn), plane * BLOCK + row);
        let words = ptx::load_shared::<Pair<u32>>(address + 8 * own as u32, SAMPLES);
        Sample {
            row: turn % comptime![memory.shape.chunks] * CHUNK + own,
            label: words.extract(0usize),
            weight: f32::reinterpret(words.extract(1usize)),
            regularisation: Regularisation::of(ptx::load_shared::<Quad<u32>>(address, REGULARISATION)),
        }
    }
}
