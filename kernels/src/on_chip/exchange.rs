//! Planes with the same number work on the same samples, in all cubes of a cluster. They send each other words, straight
//! into their mailboxes, and each waits only for its own mail.
//!
//! A part of a mailbox is used again by the exchange after next. That is safe, because nobody can send that mail before
//! hearing from the receiver, who by then has read the earlier mail.

use cubecl::prelude::*;

use super::fragments::Unit;
use super::memory::Memory;
use super::shape::BLOCK_BYTES;
use crate::ptx;

/// In an exchange, every cube sends every cube a message of the same size.
#[derive(CubeType)]
pub(super) struct Exchange {
    /// The address at which cube 0's message arrives. The others follow it.
    pub messages: u32,
    /// The addresses, in any cube, of the lane's first word of this cube's message, and of the mbarrier.
    to: u32,
    mbarrier: u32,
    #[cube(comptime)]
    cubes: usize,
}

#[cube]
impl Exchange {
    /// Begins a chunk's `nth` exchange, with messages of so many `bytes`.
    pub fn new(memory: &Memory, unit: &Unit, #[comptime] nth: usize, #[comptime] bytes: usize) -> Exchange {
        let shape = comptime![memory.shape];
        let messages =
            memory.mailbox(unit.plane) + comptime![((nth + 1) % 2 * shape.mailbox_parts()[0]) as u32];
        let mbarrier = memory.mbarrier(unit.plane, nth);
        if unit.lane == 0 {
            ptx::mbarrier_expect(mbarrier, comptime![(bytes * shape.cubes) as u32]);
        }
        let to = unit.word_address(messages + (unit.cube * bytes) as u32);
        Exchange { messages, to, mbarrier, cubes: shape.cubes }
    }

    /// Sends the lane's word of a message's `nth` block.
    pub fn send(&self, receiver: usize, #[comptime] nth: usize, word: u32) {
        ptx::send(word, receiver as u32, self.to + comptime![(nth * BLOCK_BYTES) as u32], self.mbarrier);
    }

    pub fn send_to_all(&self, #[comptime] nth: usize, word: u32) {
        #[unroll]
        for receiver in 0..self.cubes {
            self.send(receiver.runtime(), nth, word);
        }
    }

    pub fn wait(&self, turn: usize) {
        ptx::mbarrier_wait(self.mbarrier, turn as u32);
    }
}
