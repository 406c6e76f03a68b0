//! Python's pickles, of protocols 2 to 5, as inert data. A call is recorded, never made, and a name that
//! `torch.save` does not write for tensors and plain containers is refused.
//!
//! Objects refer to each other by their places in one list, so that a cycle leaks nothing, and no depth of
//! nesting can overflow the stack.

use std::collections::HashMap;
use std::io::{BufRead, Read, Take};

use super::names::Name;

/// A state dict takes about 100 bytes and 40 items for each tensor.
const MAX_BYTES: u64 = 64 << 20;
const MAX_ITEMS: usize = 1 << 22;

pub(super) type Id = usize;
type Checked<T> = Result<T, String>;

pub(super) enum Object {
    /// A value that no tensor depends on, such as a float.
    Other,
    Integer(i64),
    Text(String),
    /// A tuple, a list or a set.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Global(Name),
    /// With its tuple of arguments.
    Call(Name, Id),
    /// A reference to data outside the pickle.
    Persistent(Id),
}

pub(super) struct Pickle {
    pub objects: Vec<Object>,
    pub root: Id,
}

impl Pickle {
    /// Reads one pickle, and nothing after it.
    pub fn read(source: impl BufRead) -> Checked<Self> {
        let (objects, stack, marks, memo) = Default::default();
        let source = source.take(MAX_BYTES);
        let mut machine = Machine { source, objects, stack, marks, memo, items: 0 };
        loop {
            match machine.array()? {
                [b'.'] => return Ok(Self { root: machine.pop()?, objects: machine.objects }),
                [opcode] => machine.step(opcode)?,
            }
        }
    }

    pub fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self.objects[id] { Some(items) } else { None }
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = &self.objects[id] { Some(text) } else { None }
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        if let Object::Integer(value) = self.objects[id] { value.try_into().ok() } else { None }
    }
}

struct Machine<R> {
    source: Take<R>,
    objects: Vec<Object>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
    /// The steps taken and the references copied, which bound both time and memory.
    items: usize,
}

fn damaged() -> String {
    "its pickle is damaged".into()
}

impl<R: BufRead> Machine<R> {
    fn step(&mut self, opcode: u8) -> Checked<()> {
        self.spend(1)?;
        let object = match opcode {
            // PROTO, FRAME and MARK
            0x80 => return self.array::<1>().map(drop),
            0x95 => return self.array::<8>().map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            // BINPUT, LONG_BINPUT and MEMOIZE; BINGET and LONG_BINGET
            b'q' => return self.length::<1>().and_then(|key| self.remember(key)),
            b'r' => return self.length::<4>().and_then(|key| self.remember(key)),
            0x94 => return self.remember(self.memo.len()),
            b'h' => return self.length::<1>().and_then(|key| self.recall(key)),
            b'j' => return self.length::<4>().and_then(|key| self.recall(key)),
            // APPEND, SETITEM, APPENDS, ADDITEMS and SETITEMS
            b'a' => return self.last(1).and_then(|items| self.extend(items)),
            b's' => return self.last(2).and_then(|items| self.extend(items)),
            b'e' | 0x90 | b'u' => return self.since_mark().and_then(|items| self.extend(items)),
            // BUILD sets attributes, such as a state dict's `_metadata`.
            b'b' => return self.pop().map(drop),

            // NONE, NEWTRUE, NEWFALSE and BINFLOAT
            b'N' => Object::Other,
            0x88 | 0x89 => Object::Integer((opcode == 0x88).into()),
            b'G' => self.array::<8>().map(|_| Object::Other)?,
            // BININT1, BININT2, BININT and LONG1
            b'K' => Object::Integer(self.length::<1>()? as i64),
            b'M' => Object::Integer(self.length::<2>()? as i64),
            b'J' => Object::Integer(i32::from_le_bytes(self.array()?).into()),
            0x8a => integer(&self.bytes::<1>()?),
            // Unicode, Python 2's strings and bytes, each short and long
            0x8c | b'U' => Object::Text(String::from_utf8_lossy(&self.bytes::<1>()?).into()),
            b'X' | b'T' => Object::Text(String::from_utf8_lossy(&self.bytes::<4>()?).into()),
            b'C' => self.bytes::<1>().map(|_| Object::Other)?,
            b'B' => self.bytes::<4>().map(|_| Object::Other)?,
            // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET, EMPTY_DICT, TUPLE1 to TUPLE3, TUPLE and FROZENSET
            b')' | b']' | 0x8f => Object::Sequence(Vec::new()),
            b'}' => Object::Dict(Vec::new()),
            0x85..=0x87 => Object::Sequence(self.last(usize::from(opcode - 0x84))?),
            b't' | 0x91 => Object::Sequence(self.since_mark()?),
            // GLOBAL, STACK_GLOBAL, REDUCE and BINPERSID
            b'c' => Object::Global(Name::of(&self.line()?, &self.line()?)?),
            0x93 => match self.last(2)?.iter().map(|&id| &self.objects[id]).collect::<Vec<_>>()[..]
            {
                [Object::Text(module), Object::Text(name)] => {
                    Object::Global(Name::of(module, name)?)
                }
                _ => return Err(damaged()),
            },
            b'R' => self.call()?,
            b'Q' => Object::Persistent(self.pop()?),
            _ => {
                return Err(format!(
                    "its pickle has the opcode {opcode:#04x}, which no state dict needs"
                ));
            }
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Ok(())
    }

    fn call(&mut self) -> Checked<Object> {
        let (arguments, function) = (self.pop()?, self.pop()?);
        let Object::Global(name) = self.objects[function] else { return Err(damaged()) };
        if name != Name::OrderedDict {
            return Ok(Object::Call(name, arguments));
        }
        let items = |id: Id| match &self.objects[id] {
            Object::Sequence(items) => Ok(&items[..]),
            _ => Err(damaged()),
        };
        // Python 2 passed the entries as a list of pairs. Python 3 sets them afterwards.
        let pairs = items(arguments)?.first().map_or(Ok(&[][..]), |&list| items(list))?;
        let pair = |&id: &Id| <[Id; 2]>::try_from(items(id)?).map_err(|_| damaged());
        let entries = pairs.iter().map(pair).collect::<Checked<Vec<_>>>()?.concat();
        self.spend(entries.len()).map(|()| Object::Dict(entries))
    }

    fn spend(&mut self, items: usize) -> Checked<()> {
        self.items += items;
        match self.items {
            ..=MAX_ITEMS => Ok(()),
            _ => Err(format!("its pickle is over the limit of {MAX_ITEMS} items")),
        }
    }

    fn extend(&mut self, more: Vec<Id>) -> Checked<()> {
        match self.stack.last().map(|&id| &mut self.objects[id]) {
            Some(Object::Sequence(items)) => items.extend(more),
            Some(Object::Dict(items)) if more.len().is_multiple_of(2) => items.extend(more),
            _ => return Err(damaged()),
        }
        Ok(())
    }

    fn remember(&mut self, key: usize) -> Checked<()> {
        self.memo.insert(key, *self.stack.last().ok_or_else(damaged)?);
        Ok(())
    }

    fn recall(&mut self, key: usize) -> Checked<()> {
        self.stack.push(*self.memo.get(&key).ok_or_else(damaged)?);
        Ok(())
    }

    fn pop(&mut self) -> Checked<Id> {
        self.stack.pop().ok_or_else(damaged)
    }

    fn last(&mut self, count: usize) -> Checked<Vec<Id>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or_else(damaged)?))
    }

    fn since_mark(&mut self) -> Checked<Vec<Id>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.last(count.ok_or_else(damaged)?)
    }

    fn array<const N: usize>(&mut self) -> Checked<[u8; N]> {
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes).map(|()| bytes).map_err(|_| self.ended())
    }

    fn length<const N: usize>(&mut self) -> Checked<usize> {
        Ok(self.array::<N>()?.iter().rfold(0, |high, &low| high << 8 | usize::from(low)))
    }

    /// Those that follow a length of `N` bytes. They take memory only as they arrive.
    fn bytes<const N: usize>(&mut self) -> Checked<Vec<u8>> {
        let (len, mut bytes) = (self.length::<N>()?, Vec::new());
        let read = self.source.by_ref().take(len as u64).read_to_end(&mut bytes);
        if read.is_ok_and(|read| read == len) { Ok(bytes) } else { Err(self.ended()) }
    }

    fn line(&mut self) -> Checked<String> {
        let mut line = Vec::new();
        match (self.source.read_until(b'\n', &mut line), line.pop()) {
            (Ok(_), Some(b'\n')) => Ok(String::from_utf8_lossy(&line).into()),
            _ => Err(self.ended()),
        }
    }

    fn ended(&self) -> String {
        match self.source.limit() {
            0 => format!("its pickle is over the limit of {MAX_BYTES} bytes"),
            _ => "its pickle is truncated".into(),
        }
    }
}

/// From little-endian two's complement.
fn integer(bytes: &[u8]) -> Object {
    let sign = bytes.last().map_or(0, |top| i64::from(top.cast_signed() >> 7));
    match bytes.len() {
        ..=8 => Object::Integer(bytes.iter().rfold(sign, |high, &low| high << 8 | i64::from(low))),
        _ => Object::Other,
    }
}
