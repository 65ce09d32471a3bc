//! Runs CubeCL's instructions for all units of a cube at once. A branch narrows the list of active units.

mod accesses;

use std::collections::HashMap;
use std::rc::Rc;

use cubecl::ir::{
    Arithmetic, AtomicOp, Branch, Builtin, Id, Instruction, Memory as MemoryOp, Metadata, Operation,
    OperationReflect, Operator, Plane, RangeLoop, Scope, Synchronization, Value, ValueKind,
};
use cubecl::prelude::KernelDefinition;

use super::arithmetic::{self, Number};
use super::fault::{Agent, Fault, Space};
use super::memory::Memory;
use super::{Measure, PLANE, Trace};

const MOST_ITERATIONS: usize = 100_000;

/// One value of the kernel, for every unit of the cube.
#[derive(Default)]
struct Register {
    /// Each unit has `width` words. Those of a pointer are offsets into its memory.
    words: Vec<u32>,
    width: usize,
    /// The memory that a pointer points into.
    memory: usize,
    /// The parts of a slice: its pointer, its offset and its length.
    fields: Vec<Rc<Register>>,
}

impl Register {
    /// A single number counts for every element of a vector.
    fn word(&self, unit: usize, element: usize) -> u32 {
        self.words[unit * self.width + element % self.width]
    }
}

/// The units that run an instruction, in ascending order.
type Active = Vec<usize>;
/// An error ends the launch, which cannot go on sensibly.
type Step<T = ()> = Result<T, Fault>;

struct Cube<'a> {
    kernel: &'a KernelDefinition,
    grid: [u32; 3],
    scalars: &'a [u32],
    /// The kernel's buffers come first.
    memories: Vec<Memory>,
    trace: Trace,
    number: u32,
    phase: u32,
    registers: HashMap<Id, Rc<Register>>,
    has_returned: Vec<bool>,
    accesses_by_unit: Vec<usize>,
}

/// Runs a launch, and returns its buffers afterwards.
pub fn run(
    kernel: &KernelDefinition,
    grid: [u32; 3],
    scalars: &[u32],
    buffers: Vec<Vec<u32>>,
) -> (Vec<Vec<u32>>, Trace) {
    let memories =
        buffers.into_iter().enumerate().map(|(number, words)| Memory::new(Space::Global(number), words));
    let mut cube = Cube {
        kernel,
        grid,
        scalars,
        memories: memories.collect(),
        trace: Trace::default(),
        number: 0,
        phase: 0,
        registers: HashMap::new(),
        has_returned: Vec::new(),
        accesses_by_unit: Vec::new(),
    };
    let ending = (0..grid.iter().product()).try_for_each(|number| cube.run(number));
    let Cube { mut memories, mut trace, .. } = cube;
    memories.truncate(kernel.buffers.len());
    trace.fault = trace.fault.or(ending.err());
    memories
        .iter()
        .for_each(|memory| trace.counts.record(Measure::AtomicsOnOneAddress, memory.most_atomics()));
    (memories.into_iter().map(|memory| memory.words).collect(), trace)
}

fn unsupported(what: impl ToString) -> Fault {
    Fault::Unsupported(what.to_string())
}

fn number(value: Value) -> Step<Number> {
    Number::of(value).ok_or_else(|| unsupported(value.ty))
}

impl Cube<'_> {
    fn run(&mut self, number: u32) -> Step {
        let (kernel, units) = (self.kernel, self.units());
        (self.number, self.phase) = (number, 0);
        self.has_returned = vec![false; units];
        self.accesses_by_unit = vec![0; units];
        self.registers.clear();
        self.memories.truncate(kernel.buffers.len());
        for (memory, buffer) in kernel.buffers.iter().enumerate() {
            self.set(buffer.value, Register { memory, ..self.each(1, |_, _| 0) });
        }
        self.block(&kernel.body, (0..units).collect())?;
        self.trace
            .counts
            .record(Measure::BusiestUnit, self.accesses_by_unit.iter().copied().max().unwrap_or(0));
        Ok(())
    }

    fn units(&self) -> usize {
        self.kernel.cube_dim.num_elems() as usize
    }

    fn agent(&self, unit: usize) -> Agent {
        let row_length = (self.kernel.cube_dim.y > 1).then_some(self.kernel.cube_dim.x);
        Agent { cube: self.number, unit: unit as u32, row_length, phase: self.phase }
    }

    /// A register with the word for each unit and each element of its vector.
    fn each(&self, width: usize, word: impl Fn(usize, usize) -> u32) -> Register {
        let mut words = Vec::with_capacity(self.units() * width);
        (0..self.units()).for_each(|unit| words.extend((0..width).map(|element| word(unit, element))));
        Register { words, width, ..Register::default() }
    }

    fn get(&self, value: Value) -> Rc<Register> {
        match value.kind {
            ValueKind::Value { id } => self.registers[&id].clone(),
            ValueKind::Constant(constant) => Rc::new(self.each(1, |_, _| arithmetic::constant(constant))),
        }
    }

    fn set(&mut self, value: Value, register: impl Into<Rc<Register>>) {
        if let ValueKind::Value { id } = value.kind {
            self.registers.insert(id, register.into());
        }
    }

    /// Returns the units that reach the end of the block.
    fn block(&mut self, scope: &Scope, mut active: Active) -> Step<Active> {
        for instruction in scope.instructions.borrow().iter() {
            match &instruction.operation {
                _ if active.is_empty() => break,
                Operation::Branch(branch) => active = self.branch(branch, active)?,
                _ => self.execute(instruction, &active)?,
            }
        }
        Ok(active)
    }

    fn branch(&mut self, branch: &Branch, active: Active) -> Step<Active> {
        let split = |condition: Rc<Register>| -> (Active, Active) {
            active.iter().partition(|&&unit| condition.word(unit, 0) != 0)
        };
        let mut after = match branch {
            Branch::If(branch) => {
                let (taken, others) = split(self.get(branch.cond));
                [self.block(&branch.scope, taken)?, others].concat()
            }
            Branch::IfElse(branch) => {
                let (taken, others) = split(self.get(branch.cond));
                [self.block(&branch.scope_if, taken)?, self.block(&branch.scope_else, others)?].concat()
            }
            Branch::Loop(body) => self.repeat(active, |cube, active| cube.block(&body.scope, active))?,
            Branch::RangeLoop(range)
                if range.step.is_some_and(|step| matches!(step.kind, ValueKind::Value { .. })) =>
            {
                return Err(Fault::VariableStep);
            }
            Branch::RangeLoop(range) => {
                self.store(range.i, &self.get(range.start), &active);
                self.repeat(active, |cube, active| cube.iteration(range, active))?
            }
            Branch::Return | Branch::Unreachable => {
                active.into_iter().for_each(|unit| self.has_returned[unit] = true);
                Vec::new()
            }
            Branch::Break => Vec::new(),
            Branch::Switch(_) => return Err(unsupported("match")),
        };
        after.sort_unstable();
        Ok(after)
    }

    /// Repeats `body` until every unit has left the loop, and returns those that go on after it.
    fn repeat(&mut self, entering: Active, body: impl Fn(&mut Self, Active) -> Step<Active>) -> Step<Active> {
        let mut active = entering.clone();
        for _ in 0..MOST_ITERATIONS {
            active = body(self, active)?;
            if active.is_empty() {
                return Ok(entering.into_iter().filter(|&unit| !self.has_returned[unit]).collect());
            }
        }
        Err(Fault::EndlessLoop)
    }

    fn iteration(&mut self, range: &RangeLoop, mut active: Active) -> Step<Active> {
        let (kind, counter, end) = (number(range.end)?, self.load(range.i, &active), self.get(range.end));
        let beyond = f64::from(range.inclusive);
        active.retain(|&unit| kind.decode(counter.word(unit, 0)) < kind.decode(end.word(unit, 0)) + beyond);
        let (active, step) = (self.block(&range.scope, active)?, self.get(range.step.unwrap_or(1u32.into())));
        let next = self.each(1, |unit, _| counter.word(unit, 0).wrapping_add(step.word(unit, 0)));
        self.store(range.i, &next, &active);
        Ok(active)
    }

    fn execute(&mut self, instruction: &Instruction, active: &[usize]) -> Step {
        match (&instruction.operation, instruction.out) {
            (
                Operation::NonSemantic(_)
                | Operation::Marker(_)
                | Operation::Synchronization(Synchronization::SyncPlane),
                _,
            ) => {}
            (Operation::Synchronization(_), _) => {
                if let Some(absent) = (0..self.units()).find(|unit| active.binary_search(unit).is_err()) {
                    return Err(Fault::DivergentBarrier { absent: self.agent(absent) });
                }
                self.phase += 1;
            }
            (Operation::Memory(MemoryOp::Store(store)) | Operation::Atomic(AtomicOp::Store(store)), _) => {
                self.store(store.ptr, &self.get(store.value), active);
            }
            (Operation::Copy(value), Some(out)) => self.set(out, self.get(*value)),
            (Operation::ExtractAggregateField(operands), Some(out)) => {
                self.set(out, self.get(operands.aggregate).fields[operands.field].clone());
            }
            (operation, Some(out)) => {
                let register = self.evaluate(operation, out, active)?;
                self.set(out, register);
            }
            (operation, None) => return Err(unsupported(operation)),
        }
        Ok(())
    }

    fn evaluate(&mut self, operation: &Operation, out: Value, active: &[usize]) -> Step<Register> {
        let width = out.ty.vector_size();
        Ok(match operation {
            Operation::ConstructAggregate(fields) => Register {
                fields: fields.iter().map(|&field| self.get(field)).collect(),
                ..Register::default()
            },
            Operation::DeclareVariable { value_ty, addr_space, .. } => {
                self.declare(out, *value_ty, *addr_space)
            }
            Operation::Memory(MemoryOp::Index(operands)) => {
                self.index(operands.list, operands.index, active)?
            }
            Operation::Memory(MemoryOp::Load(pointer)) | Operation::Atomic(AtomicOp::Load(pointer)) => {
                self.load(*pointer, active)
            }
            Operation::Atomic(atomic) => self.atomic(atomic, number(out)?, active)?,
            Operation::Plane(plane) => self.across_plane(plane, out, active)?,
            Operation::Metadata(Metadata::BufferLength { list }) => self.each(1, |_, _| self.len(*list)),
            Operation::Operator(Operator::ReadBuiltin(builtin)) => {
                self.each(1, |unit, _| self.builtin(*builtin, unit as u32))
            }
            Operation::Operator(Operator::ReadScalar(id)) => {
                // Scalars are grouped by type, and each group is padded to eight bytes.
                let earlier = self.kernel.scalars.iter().take_while(|group| group.ty != out.storage_type());
                let first: usize =
                    earlier.map(|group| (group.count * group.ty.size()).next_multiple_of(8) / 4).sum();
                self.each(1, |_, _| self.scalars[first + *id as usize])
            }
            Operation::Operator(Operator::InitVector(operands)) => {
                let elements: Vec<_> = operands.inputs.iter().map(|&input| self.get(input)).collect();
                self.each(width, |unit, element| elements[element].word(unit, 0))
            }
            Operation::Operator(Operator::ExtractComponent(operands)) => {
                let (vector, index) = (self.get(operands.lhs), self.get(operands.rhs));
                self.each(1, |unit, _| vector.word(unit, index.word(unit, 0) as usize))
            }
            _ => self.elementwise(operation, out, active)?,
        })
    }

    fn elementwise(&self, operation: &Operation, out: Value, active: &[usize]) -> Step<Register> {
        let values = operation
            .args()
            .filter(|values| (1..=3).contains(&values.len()))
            .ok_or_else(|| unsupported(operation))?;
        let (input, output) = (number(values[0])?, number(out)?);
        let function =
            arithmetic::function(operation, input, output).ok_or_else(|| unsupported(operation))?;
        let operands = [0, 1, 2].map(|nth| self.get(values[nth.min(values.len() - 1)]));
        if let Operation::Arithmetic(Arithmetic::Div(_) | Arithmetic::Rem(_)) = operation
            && !matches!(input, Number::Float)
            && let Some(&unit) = active.iter().find(|&&unit| operands[1].word(unit, 0) == 0)
        {
            return Err(Fault::DivisionByZero { agent: self.agent(unit) });
        }
        Ok(self.each(out.ty.vector_size(), |unit, element| {
            function(operands.each_ref().map(|operand| operand.word(unit, element)))
        }))
    }

    fn builtin(&self, builtin: Builtin, unit: u32) -> u32 {
        let size = [self.kernel.cube_dim.x, self.kernel.cube_dim.y, self.kernel.cube_dim.z];
        let coordinates = |at: u32, [x, y, _]: [u32; 3]| [at % x, at / x % y, at / x / y];
        let (in_cube, in_grid) = (coordinates(unit, size), coordinates(self.number, self.grid));
        let absolute = [0, 1, 2].map(|axis| in_grid[axis] * size[axis] + in_cube[axis]);
        let axis = |first: Builtin| builtin as usize - first as usize;
        match builtin {
            Builtin::UnitPos => unit,
            Builtin::UnitPosX | Builtin::UnitPosY | Builtin::UnitPosZ => in_cube[axis(Builtin::UnitPosX)],
            Builtin::CubePos => self.number,
            Builtin::CubePosX | Builtin::CubePosY | Builtin::CubePosZ => in_grid[axis(Builtin::CubePosX)],
            Builtin::CubeDim => size.iter().product(),
            Builtin::CubeDimX | Builtin::CubeDimY | Builtin::CubeDimZ => size[axis(Builtin::CubeDimX)],
            Builtin::CubeCount => self.grid.iter().product(),
            Builtin::CubeCountX | Builtin::CubeCountY | Builtin::CubeCountZ => {
                self.grid[axis(Builtin::CubeCountX)]
            }
            Builtin::AbsolutePos => {
                (absolute[2] * size[1] * self.grid[1] + absolute[1]) * size[0] * self.grid[0] + absolute[0]
            }
            Builtin::AbsolutePosX | Builtin::AbsolutePosY | Builtin::AbsolutePosZ => {
                absolute[axis(Builtin::AbsolutePosX)]
            }
            Builtin::PlaneDim => PLANE as u32,
            Builtin::PlanePos => unit / PLANE as u32,
            Builtin::UnitPosPlane => unit % PLANE as u32,
            Builtin::CubePosCluster
            | Builtin::CubePosClusterX
            | Builtin::CubePosClusterY
            | Builtin::CubePosClusterZ => 0,
            Builtin::CubeClusterDim
            | Builtin::CubeClusterDimX
            | Builtin::CubeClusterDimY
            | Builtin::CubeClusterDimZ => 1,
        }
    }

    fn across_plane(&self, plane: &Plane, out: Value, active: &[usize]) -> Step<Register> {
        let values = plane.args().filter(|values| !values.is_empty()).ok_or_else(|| unsupported(plane))?;
        let (input, argument, kind) = (self.get(values[0]), self.get(values[values.len() - 1]), number(out)?);
        let source: fn(usize, usize) -> usize = match plane {
            Plane::Shuffle(_) | Plane::Broadcast(_) => |_, lane| lane,
            Plane::ShuffleXor(_) => |lane, mask| lane ^ mask,
            Plane::ShuffleDown(_) => |lane, distance| lane + distance,
            Plane::ShuffleUp(_) => |lane, distance| lane.wrapping_sub(distance),
            Plane::Sum(_) => {
                return Ok(self.each(input.width, |unit, element| {
                    let others = active.iter().filter(|&other| other / PLANE == unit / PLANE);
                    kind.encode(others.map(|&other| kind.decode(input.word(other, element))).sum())
                }));
            }
            _ => return Err(unsupported(plane)),
        };
        // A unit that asks for a lane beyond its plane gets its own value.
        let source = |unit: usize| match source(unit % PLANE, argument.word(unit, 0) as usize) {
            lane @ ..PLANE => (unit / PLANE * PLANE + lane).min(self.units() - 1),
            _ => unit,
        };
        match active.iter().map(|&unit| source(unit)).find(|source| active.binary_search(source).is_err()) {
            Some(absent) => Err(Fault::DivergentShuffle { absent: self.agent(absent) }),
            None => Ok(self.each(input.width, |unit, element| input.word(source(unit), element))),
        }
    }
}
