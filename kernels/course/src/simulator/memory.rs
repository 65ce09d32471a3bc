//! Memory that remembers who last touched each word, and so finds races.

use super::fault::{Agent, Fault, Place, Space};

/// As a float, this is a NaN.
const GARBAGE: u32 = 0x7fba_d000;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// A read and a write that nothing can come between.
    Atomic,
}

/// The latest access of one kind, and an earlier one that raced with it. Those two are enough to find a race with
/// any further access.
#[derive(Clone, Copy, Default)]
struct Recent([Option<Agent>; 2]);

impl Recent {
    fn racing(self, agent: Agent) -> Option<Agent> {
        self.0.into_iter().flatten().find(|earlier| earlier.races_with(agent))
    }

    fn add(&mut self, agent: Agent) {
        self.0 = [Some(agent), self.racing(agent)];
    }
}

#[derive(Clone, Copy, Default)]
struct History {
    reads: Recent,
    writes: Recent,
    atomics: Recent,
    atomic_count: usize,
    /// Whether the word had been read when it was last written.
    was_updated: bool,
}

pub struct Memory {
    pub space: Space,
    pub words: Vec<u32>,
    /// One for each word, unless the memory is local.
    histories: Vec<History>,
}

impl Memory {
    pub fn new(space: Space, words: Vec<u32>) -> Self {
        let histories = vec![History::default(); if space == Space::Local { 0 } else { words.len() }];
        Self { space, words, histories }
    }

    pub fn of_garbage(space: Space, len: usize) -> Self {
        Self::new(space, vec![GARBAGE; len])
    }

    pub fn most_atomics(&self) -> usize {
        self.histories.iter().map(|history| history.atomic_count).max().unwrap_or(0)
    }

    /// If several units write one word in the same instruction, it names that mistake. Otherwise a lost update
    /// would be reported as a race between the first of them and the others' reads.
    pub fn collision(&self, writers: impl Iterator<Item = (Agent, u32)>) -> Option<Fault> {
        let mut writers: Vec<(Agent, u32)> = writers.collect();
        writers.sort_by_key(|writer| writer.1);
        let pair = writers.windows(2).find(|pair| pair[0].1 == pair[1].1)?;
        let (agents, place) = ([pair[0].0, pair[1].0], Place { space: self.space, index: pair[0].1 });
        let was_read = self.histories[place.index as usize].reads.0[0]
            .is_some_and(|reader| reader.cube == agents[0].cube);
        Some(if was_read { Fault::LostUpdate { agents, place } } else { Fault::TwoWriters { agents, place } })
    }

    /// Records an access to a word, and returns the mistake that it reveals.
    pub fn watch(&mut self, agent: Agent, access: Access, index: u32) -> Option<Fault> {
        let (place, history) = (Place { space: self.space, index }, &mut self.histories[index as usize]);
        let before = *history;
        match access {
            Access::Read => history.reads.add(agent),
            Access::Write => {
                history.writes.add(agent);
                history.was_updated = before.reads.0[0].is_some();
            }
            Access::Atomic => {
                history.atomics.add(agent);
                history.atomic_count += 1;
            }
        }
        let (reader, writer, updater) =
            (before.reads.racing(agent), before.writes.racing(agent), before.atomics.racing(agent));
        let is_blank = self.space == Space::Shared && before.writes.0[0].is_none();
        match (access, writer) {
            (Access::Read | Access::Atomic, _) if is_blank => Some(Fault::Uninitialised { agent, place }),
            (Access::Read, Some(other)) if before.was_updated && other.cube != agent.cube => {
                Some(Fault::LostUpdate { agents: [other, agent], place })
            }
            (Access::Read | Access::Atomic, Some(writer)) => {
                Some(Fault::Race { reader: agent, writer, place })
            }
            (Access::Read, None) => updater.map(|writer| Fault::Race { reader: agent, writer, place }),
            (Access::Write, Some(other)) => Some(Fault::TwoWriters { agents: [other, agent], place }),
            (Access::Write, None) => reader.or(updater).map(|reader| match before.writes.0[0] {
                Some(_) if reader.cube == agent.cube => {
                    Fault::EarlyOverwrite { reader, writer: agent, place }
                }
                _ => Fault::Race { reader, writer: agent, place },
            }),
            (Access::Atomic, None) => reader.map(|reader| Fault::Race { reader, writer: agent, place }),
        }
    }
}
