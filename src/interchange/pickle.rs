//! Reads the shape of a pickle without running it. A call is only noted, with its arguments.

use std::collections::HashMap;

/// Far more than a checkpoint's dict has.
const MOST_NODES: usize = 2_000_000;

/// A node's place in [`Pickle::nodes`]. Objects may be shared, and may hold themselves.
pub type Id = usize;

#[derive(Debug, PartialEq)]
pub enum Kind {
    Int(i64),
    Text(String),
    /// The dotted name of a class or a function.
    Global(String),
    /// A tuple, a list or a set.
    Sequence,
    /// Its children are keys and values by turns.
    Dict,
    /// Its children are what is called, and the tuple of arguments.
    Call,
    /// Its child stands for something outside the pickle.
    Persistent,
    Other,
}

pub struct Node {
    pub kind: Kind,
    pub children: Vec<Id>,
}

#[derive(Default)]
pub struct Pickle {
    pub nodes: Vec<Node>,
    pub root: Id,
}

impl Pickle {
    /// Reads one pickle of protocol 2 or later off the front of `bytes`. `None` if it is damaged.
    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut machine = Machine::default();
        while machine.pickle.nodes.len().max(machine.stack.len()) < MOST_NODES {
            match *bytes.split_off_first()? {
                b'.' => return Some(Self { root: machine.stack.pop()?, ..machine.pickle }),
                opcode => machine.step(opcode, bytes)?,
            }
        }
        None
    }

    pub fn children(&self, id: Id) -> &[Id] {
        &self.nodes[id].children
    }

    /// The text of a string, or the name of a global.
    pub fn text(&self, id: Id) -> Option<&str> {
        if let Kind::Text(text) | Kind::Global(text) = &self.nodes[id].kind { Some(text) } else { None }
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        if let Kind::Int(number) = self.nodes[id].kind { number.try_into().ok() } else { None }
    }

    /// The name of what is called, and its arguments.
    pub fn call(&self, id: Id) -> Option<(&str, &[Id])> {
        let Node { kind: Kind::Call, children } = &self.nodes[id] else { return None };
        Some((self.text(*children.first()?)?, self.children(*children.get(1)?)))
    }

    /// A dict's entries whose keys are text.
    pub fn entries(&self, id: Id) -> impl Iterator<Item = (&str, Id)> {
        let pairs = if self.nodes[id].kind == Kind::Dict { self.children(id).as_chunks().0 } else { &[] };
        pairs.iter().filter_map(|&[key, value]| Some((self.text(key)?, value)))
    }
}

#[derive(Default)]
struct Machine {
    pickle: Pickle,
    stack: Vec<Id>,
    /// Heights of the stack.
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

/// Unsigned and little-endian.
fn number(bytes: &mut &[u8], length: usize) -> Option<usize> {
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// Bytes that follow their count.
fn counted<'a>(bytes: &mut &'a [u8], count_length: usize) -> Option<&'a [u8]> {
    let count = number(bytes, count_length)?;
    bytes.split_off(..count)
}

fn line(bytes: &mut &[u8]) -> Option<String> {
    let line = bytes.split_off(..=bytes.iter().position(|&byte| byte == b'\n')?)?;
    Some(String::from_utf8_lossy(line).trim_end().into())
}

impl Machine {
    /// The opcodes are named as in Python's `pickletools`.
    fn step(&mut self, opcode: u8, bytes: &mut &[u8]) -> Option<()> {
        let text = |bytes: &[u8]| Kind::Text(String::from_utf8_lossy(bytes).into());
        let (kind, children) = match opcode {
            // PROTO, FRAME, MARK, and BUILD, whose state no tensor needs.
            0x80 => return number(bytes, 1).map(drop),
            0x95 => return number(bytes, 8).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            b'b' => return self.stack.pop().map(drop),
            // BINPUT, LONG_BINPUT, MEMOIZE; BINGET, LONG_BINGET.
            b'q' | b'r' => return self.remember(number(bytes, if opcode == b'q' { 1 } else { 4 })?),
            0x94 => return self.remember(self.memo.len()),
            b'h' | b'j' => {
                self.stack.push(*self.memo.get(&number(bytes, if opcode == b'h' { 1 } else { 4 })?)?);
                return Some(());
            }
            // APPEND, SETITEM; APPENDS, SETITEMS, ADDITEMS.
            b'a' => return self.pop(1).and_then(|items| self.add(items)),
            b's' => return self.pop(2).and_then(|items| self.add(items)),
            b'e' | b'u' | 0x90 => return self.pop_to_mark().and_then(|items| self.add(items)),
            // NONE, NEWTRUE, NEWFALSE; BINFLOAT; SHORT_BINBYTES, BINBYTES.
            b'N' | 0x88 | 0x89 => (Kind::Other, Vec::new()),
            b'G' => number(bytes, 8).map(|_| (Kind::Other, Vec::new()))?,
            b'C' | b'B' => {
                counted(bytes, if opcode == b'C' { 1 } else { 4 }).map(|_| (Kind::Other, Vec::new()))?
            }
            // LONG1 is for numbers past any limit of ours. BININT1, BININT2, BININT.
            0x8a => counted(bytes, 1).map(|_| (Kind::Other, Vec::new()))?,
            b'K' => (Kind::Int(number(bytes, 1)? as i64), Vec::new()),
            b'M' => (Kind::Int(number(bytes, 2)? as i64), Vec::new()),
            b'J' => (Kind::Int((number(bytes, 4)? as i32).into()), Vec::new()),
            // SHORT_BINUNICODE, SHORT_BINSTRING; BINUNICODE, BINSTRING.
            0x8c | b'U' => (text(counted(bytes, 1)?), Vec::new()),
            b'X' | b'T' => (text(counted(bytes, 4)?), Vec::new()),
            // GLOBAL, STACK_GLOBAL.
            b'c' => (Kind::Global(format!("{}.{}", line(bytes)?, line(bytes)?)), Vec::new()),
            0x93 => {
                let parts = self.pop(2)?;
                let [module, name] =
                    [parts[0], parts[1]].map(|part| self.pickle.text(part).filter(|text| text.len() < 256));
                (Kind::Global(format!("{}.{}", module?, name?)), Vec::new())
            }
            // EMPTY_DICT; EMPTY_LIST, EMPTY_TUPLE, EMPTY_SET; TUPLE1 to TUPLE3; TUPLE, FROZENSET.
            b'}' => (Kind::Dict, Vec::new()),
            b']' | b')' | 0x8f => (Kind::Sequence, Vec::new()),
            0x85..=0x87 => (Kind::Sequence, self.pop(usize::from(opcode - 0x84))?),
            b't' | 0x91 => (Kind::Sequence, self.pop_to_mark()?),
            // BINPERSID; REDUCE, NEWOBJ.
            b'Q' => (Kind::Persistent, self.pop(1)?),
            b'R' | 0x81 => self.pop(2).map(|call| self.called(call))?,
            _ => return None,
        };
        self.stack.push(self.pickle.nodes.len());
        self.pickle.nodes.push(Node { kind, children });
        Some(())
    }

    fn called(&mut self, call: Vec<Id>) -> (Kind, Vec<Id>) {
        if self.pickle.text(call[0]) != Some("collections.OrderedDict") {
            return (Kind::Call, call);
        }
        // Python 2 hands it a list of pairs. Python 3 sets its items afterwards.
        let mut take = |id: Id| std::mem::take(&mut self.pickle.nodes[id].children);
        let pairs = take(call[1]).first().map(|&list| take(list)).unwrap_or_default();
        (Kind::Dict, pairs.into_iter().flat_map(take).collect())
    }

    fn remember(&mut self, key: usize) -> Option<()> {
        self.memo.insert(key, *self.stack.last()?);
        Some(())
    }

    fn add(&mut self, items: Vec<Id>) -> Option<()> {
        self.pickle.nodes[*self.stack.last()?].children.extend(items);
        Some(())
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Id>> {
        let count = self.stack.len().checked_sub(self.marks.pop()?)?;
        self.pop(count)
    }
}
