//! The mistakes that the simulator can name.

use std::fmt;

/// Who made an access, and when.
#[derive(Clone, Copy, Debug)]
pub struct Agent {
    pub cube: u32,
    pub unit: u32,
    /// The number of units along x, if the cube has more than one row of them.
    pub row_length: Option<u32>,
    /// The number of barriers that its cube had passed.
    pub phase: u32,
}

impl Agent {
    /// Whether a GPU could run the two accesses in either order.
    pub(super) fn races_with(self, other: Self) -> bool {
        self.cube != other.cube || self.phase == other.phase && self.unit != other.unit
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row_length {
            Some(length) => write!(f, "unit (x = {}, y = {})", self.unit % length, self.unit / length)?,
            None => write!(f, "unit {}", self.unit)?,
        }
        write!(f, " of cube {}", self.cube)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Space {
    /// The kernel's buffer with this number.
    Global(usize),
    Shared,
    /// A unit's own variables and arrays.
    Local,
}

/// An element in memory.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub space: Space,
    pub index: u32,
}

#[derive(Clone, Debug)]
pub enum Fault {
    OutOfBounds {
        agent: Agent,
        place: Place,
        len: u32,
    },
    /// Shared memory is read before anything was written there.
    Uninitialised {
        agent: Agent,
        place: Place,
    },
    /// One unit reads what another writes.
    Race {
        reader: Agent,
        writer: Agent,
        place: Place,
    },
    /// One unit overwrites what another unit of its cube may still be reading.
    EarlyOverwrite {
        reader: Agent,
        writer: Agent,
        place: Place,
    },
    /// Two units each read an element and write it back.
    LostUpdate {
        agents: [Agent; 2],
        place: Place,
    },
    TwoWriters {
        agents: [Agent; 2],
        place: Place,
    },
    DivergentBarrier {
        absent: Agent,
    },
    DivergentShuffle {
        absent: Agent,
    },
    DivisionByZero {
        agent: Agent,
    },
    EndlessLoop,
    /// CubeCL's optimiser may drop the step of such a loop, and the kernel then fails to compile.
    VariableStep,
    Unsupported(String),
    /// CubeCL panicked while it turned the function into instructions.
    Rejected,
}

impl Fault {
    /// `buffers` are the names of the kernel's buffers.
    pub fn describe(&self, buffers: &[&str]) -> String {
        let name = |Place { space, index }: Place| match space {
            Space::Global(buffer) => format!("{}[{index}]", buffers.get(buffer).unwrap_or(&"buffer")),
            Space::Shared => format!("element {index} of shared memory"),
            Space::Local => format!("element {index} of an array"),
        };
        match *self {
            Self::OutOfBounds { agent, place, len } => format!(
                "Out of bounds: {agent} reads or writes {}, and there are only {len} elements. Check the index, or {}.",
                name(place),
                if place.space == Space::Shared { "give `new_slice` a larger size" } else { "guard it with an `if`" }
            ),
            Self::Uninitialised { agent, place } => format!(
                "Uninitialised memory: {agent} reads {}, which nothing has written. Shared memory starts with garbage.",
                name(place)
            ),
            Self::Race { reader, writer, place } if reader.cube == writer.cube => format!(
                "Missing barrier: {writer} writes {}, and {reader} reads it, with no `sync_cube()` between them. Either may come first.",
                name(place)
            ),
            Self::Race { reader, writer, place } => format!(
                "Race between cubes: {writer} writes {}, and {reader} reads it. Cubes run in any order, and cannot wait for each other.",
                name(place)
            ),
            Self::EarlyOverwrite { reader, writer, place } => format!(
                "Missing barrier: {writer} overwrites {}, which {reader} may still be reading. The reads need a `sync_cube()` after them too.",
                name(place)
            ),
            Self::LostUpdate { agents: [a, b], place } => format!(
                "Lost update: {a} and {b} both read {} and write it back, so one overwrites the other's change. Give each unit its own element, or use `fetch_add`.",
                name(place)
            ),
            Self::TwoWriters { agents: [a, b], place } => {
                format!(
                    "Two writers: {a} and {b} both write {}, and either may come last. Each element needs one owner.",
                    name(place)
                )
            }
            Self::DivergentBarrier { absent } => format!(
                "Divergent barrier: {absent} does not reach a `sync_cube()` that other units wait at. No unit may skip it, whether by an `if`, a shorter loop or `terminate!()`."
            ),
            Self::DivergentShuffle { absent } => format!(
                "Divergent shuffle: {absent} does not take part in a shuffle that asks for its value. Move the shuffle out of the `if`."
            ),
            Self::DivisionByZero { agent } => format!("Division by zero: {agent} divides an integer by 0."),
            Self::EndlessLoop => "Endless loop: a loop has run 100,000 times, and has not ended.".into(),
            Self::VariableStep => "Variable step: this version of CubeCL miscompiles a `range_stepped` whose step is not a constant. Use a `while` loop.".into(),
            Self::Rejected => "Rejected by CubeCL: its message is above. If that speaks of a const variable, start your `let mut` from a literal or from `CUBE_DIM_X`, and not from a `const`.".into(),
            Self::Unsupported(ref what) => {
                format!("The simulator does not know `{what}`. No exercise needs it.")
            }
        }
    }
}
