//! The instructions that declare, index, read and write memory.

use cubecl::ir::{AddressSpace, AtomicOp, Type, Value, ValueKind};

use super::{Cube, Register, Step, unsupported};
use crate::simulator::Measure;
use crate::simulator::arithmetic::Number;
use crate::simulator::fault::{Fault, Place, Space};
use crate::simulator::memory::{Access, Memory};

impl Cube<'_> {
    /// A variable that is declared in a loop keeps its memory from one iteration to the next.
    pub(super) fn declare(&mut self, out: Value, ty: Type, space: AddressSpace) -> Register {
        let len = ty.array_size() * ty.vector_size();
        let (space, stride, total) = if space == AddressSpace::Shared {
            (Space::Shared, 0, len)
        } else {
            (Space::Local, len, len * self.units())
        };
        let earlier = if let ValueKind::Value { id } = out.kind { self.registers.get(&id) } else { None };
        let memory = earlier.map_or(self.memories.len(), |pointer| pointer.memory);
        if memory == self.memories.len() {
            self.memories.push(Memory::of_garbage(space, total));
        }
        Register { memory, ..self.each(1, |unit, _| (unit * stride) as u32) }
    }

    /// The number of elements in what a pointer points to.
    pub(super) fn len(&self, list: Value) -> u32 {
        let memory = &self.memories[self.get(list).memory];
        let owners = if memory.space == Space::Local { self.units() } else { 1 };
        (memory.words.len() / owners / list.ty.vector_size()) as u32
    }

    pub(super) fn index(&self, list: Value, index: Value, active: &[usize]) -> Step<Register> {
        let (base, index, len, width) =
            (self.get(list), self.get(index), self.len(list), list.ty.vector_size() as u32);
        if let Some(&unit) = active.iter().find(|&&unit| index.word(unit, 0) >= len) {
            let place = Place { space: self.memories[base.memory].space, index: index.word(unit, 0) };
            return Err(Fault::OutOfBounds { agent: self.agent(unit), place, len });
        }
        let offsets =
            self.each(1, |unit, _| base.word(unit, 0).wrapping_add(index.word(unit, 0).wrapping_mul(width)));
        Ok(Register { memory: base.memory, ..offsets })
    }

    /// Counts an access by the active units, and looks for a mistake in it.
    fn watch(&mut self, pointer: &Register, width: usize, access: Access, active: &[usize]) {
        let space = self.memories[pointer.memory].space;
        if space == Space::Local {
            return;
        }
        let accesses: Vec<(usize, u32)> = active.iter().map(|&unit| (unit, pointer.word(unit, 0))).collect();
        if space == Space::Shared {
            self.trace.counts.record_shared(&accesses, width);
        } else {
            self.trace.counts.record_global(&accesses);
            self.trace
                .counts
                .record(Measure::GlobalLoads, if access == Access::Read { active.len() } else { 0 });
        }
        if access == Access::Write && self.trace.fault.is_none() {
            self.trace.fault = self.memories[pointer.memory]
                .collision(accesses.iter().map(|&(unit, word)| (self.agent(unit), word)));
        }
        for (unit, first) in accesses {
            self.accesses_by_unit[unit] += 1;
            let agent = self.agent(unit);
            for word in first..first + width as u32 {
                if let Some(fault) = self.memories[pointer.memory].watch(agent, access, word) {
                    self.trace.fault.get_or_insert(fault);
                }
            }
        }
    }

    pub(super) fn load(&mut self, pointer: Value, active: &[usize]) -> Register {
        let (width, pointer) = (pointer.ty.vector_size(), self.get(pointer));
        self.watch(&pointer, width, Access::Read, active);
        // An inactive unit's pointer may point anywhere.
        let words = &self.memories[pointer.memory].words;
        self.each(width, |unit, element| {
            words.get(pointer.word(unit, 0) as usize + element).copied().unwrap_or(0)
        })
    }

    pub(super) fn store(&mut self, pointer: Value, values: &Register, active: &[usize]) {
        let (width, pointer) = (pointer.ty.vector_size(), self.get(pointer));
        self.watch(&pointer, width, Access::Write, active);
        for &unit in active {
            let words = &mut self.memories[pointer.memory].words[pointer.word(unit, 0) as usize..][..width];
            words.iter_mut().enumerate().for_each(|(element, word)| *word = values.word(unit, element));
        }
    }

    /// Returns what each unit found there.
    pub(super) fn atomic(&mut self, atomic: &AtomicOp, kind: Number, active: &[usize]) -> Step<Register> {
        let (operands, combine): (_, fn(f64, f64) -> f64) = match atomic {
            AtomicOp::Add(operands) => (operands, |old, new| old + new),
            AtomicOp::Sub(operands) => (operands, |old, new| old - new),
            AtomicOp::Max(operands) => (operands, f64::max),
            AtomicOp::Min(operands) => (operands, f64::min),
            AtomicOp::Swap(operands) => (operands, |_, new| new),
            _ => return Err(unsupported(atomic)),
        };
        let (pointer, values, mut found) =
            (self.get(operands.ptr), self.get(operands.value), self.each(1, |_, _| 0));
        self.watch(&pointer, 1, Access::Atomic, active);
        for &unit in active {
            let word = &mut self.memories[pointer.memory].words[pointer.word(unit, 0) as usize];
            found.words[unit] = *word;
            *word = kind.encode(combine(kind.decode(*word), kind.decode(values.word(unit, 0))));
        }
        Ok(found)
    }
}
