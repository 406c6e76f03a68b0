//! The header of a `.npy` file: a Python dictionary with three keys.
//!
//! The `npyz` crate brings a whole parser of Python, which needs a C compiler to build and takes
//! exponential time over nested brackets. So the dictionary is respelled as JSON instead.

use safetensors::Dtype;
use serde_json::Value;

use crate::DType;
use crate::io::elements::ElementType;
use crate::io::file;
use crate::io::listing::Stored;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_TEXT_BYTES: usize = 10_000;
/// With the magic, the version and the length before it.
pub(super) const MAX_BYTES: usize = MAGIC.len() + 6 + MAX_TEXT_BYTES;
const ALIGNMENT: usize = 64;
/// NumPy's names, which follow a character for the byte order.
const ELEMENTS: [(&str, ElementType); 14] = [
    ("b1", ElementType::named(Dtype::BOOL)),
    ("u1", ElementType::named(Dtype::U8)),
    ("u2", ElementType::named(Dtype::U16)),
    ("u4", ElementType::named(Dtype::U32)),
    ("u8", ElementType::named(Dtype::U64)),
    ("i1", ElementType::named(Dtype::I8)),
    ("i2", ElementType::named(Dtype::I16)),
    ("i4", ElementType::named(Dtype::I32)),
    ("i8", ElementType::named(Dtype::I64)),
    ("f2", ElementType::named(Dtype::F16)),
    ("f4", ElementType::named(Dtype::F32)),
    ("f8", ElementType::named(Dtype::F64)),
    ("c8", ElementType::C64),
    ("c16", ElementType::C128),
];

pub(super) struct Header {
    /// Such as `<f4`.
    element: String,
    is_fortran: bool,
    shape: Vec<usize>,
}

impl Header {
    /// For any dtype but bf16.
    pub fn of(dtype: DType, shape: &[usize]) -> Self {
        let listed = ELEMENTS.iter().find(|(_, own)| *own == ElementType::of(dtype));
        let (name, _) = listed.expect("NumPy has the dtype");
        let element = format!("{}{name}", if dtype.size() == 1 { '|' } else { '<' });
        Self { element, is_fortran: false, shape: shape.into() }
    }

    /// The array, whose values begin at `start`.
    pub fn stored(self, start: usize) -> Result<Stored, String> {
        let name = self.element.strip_prefix(['<', '>', '|', '=']);
        let Some(&(_, element)) = ELEMENTS.iter().find(|(own, _)| Some(*own) == name) else {
            let name = String::from_iter(self.element.escape_debug().take(80));
            return Err(format!("a tensor cannot hold its elements, '{name}'"));
        };
        let strides = self
            .shape
            .iter()
            .scan(1usize, |next, &size| Some(std::mem::replace(next, next.saturating_mul(size))));
        let (strides, is_big_endian) = (strides.collect(), self.element.starts_with('>'));
        let stored =
            Stored { is_big_endian, ..Stored::row_major(element, self.shape, start as u64) };
        Ok(if self.is_fortran { stored.strided(strides) } else { stored })
    }

    /// The header at the start of a file, and where it ends.
    pub fn parse(start: &[u8]) -> Result<(Self, usize), String> {
        let truncated = || format!("the file is truncated: it has {} bytes", start.len());
        let (text_start, text_len) = match start.strip_prefix(MAGIC) {
            Some(&[1, _, a, b, ..]) => (10, usize::from(u16::from_le_bytes([a, b]))),
            Some(&[2 | 3, _, a, b, c, d, ..]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            Some(&[version @ (0 | 4..), ..]) => {
                return Err(format!("its format is version {version}; 1 to 3 are known"));
            }
            Some(_) => return Err(truncated()),
            None if start.is_empty() => return Err("the file is empty".into()),
            None => {
                let what = file::sniff_format(start).map(|what| format!(", but {what}"));
                return Err(format!("this is not a .npy file{}", what.unwrap_or_default()));
            }
        };
        check_length(text_len)?;
        let text = start[text_start..].get(..text_len).ok_or_else(truncated)?;
        Ok((Self::from_text(&String::from_utf8_lossy(text))?, text_start + text_len))
    }

    fn from_text(text: &str) -> Result<Self, String> {
        if text.matches(['(', '[', '{']).count() > 2 {
            return Err("a tensor cannot hold its elements, which are records".into());
        }
        let fields: Value = serde_json::from_str(&as_json(text))
            .map_err(|_| "the header is invalid: it is not a dictionary of plain values")?;
        let invalid = |key: &str| match fields.get(key) {
            Some(value) => format!("the header is invalid: its {key} is {}", file::shown(value)),
            None => format!("the header is invalid: it has no {key}"),
        };
        let size = |size: &Value| usize::try_from(size.as_u64()?).ok();
        let shape = fields["shape"].as_array().and_then(|sizes| sizes.iter().map(size).collect());
        let element = fields["descr"].as_str().ok_or_else(|| invalid("descr"))?.into();
        let is_fortran =
            fields["fortran_order"].as_bool().ok_or_else(|| invalid("fortran_order"))?;
        Ok(Self { element, is_fortran, shape: shape.ok_or_else(|| invalid("shape"))? })
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>, String> {
        let Self { element, is_fortran, shape } = self;
        let order = if *is_fortran { "True" } else { "False" };
        let sizes = Vec::from_iter(shape.iter().map(usize::to_string)).join(", ");
        let comma = if shape.len() == 1 { "," } else { "" };
        let text = format!(
            "{{'descr': '{element}', 'fortran_order': {order}, 'shape': ({sizes}{comma}), }}"
        );
        let before = MAGIC.len() + 4;
        let len = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
        check_length(len)?;
        let text = format!("{text:0$}\n", len - 1);
        Ok([MAGIC, &[1, 0], &(len as u16).to_le_bytes(), text.as_bytes()].concat())
    }
}

fn check_length(text_len: usize) -> Result<(), String> {
    match text_len {
        ..=MAX_TEXT_BYTES => Ok(()),
        _ => Err(format!("its header is over the limit of {MAX_TEXT_BYTES} bytes")),
    }
}

/// Strings are respelled too, but no key or element that a tensor can hold is changed by that.
fn as_json(python: &str) -> String {
    let mut json = String::new();
    for next in python.replace("True", "true").replace("False", "false").chars() {
        match next {
            '\'' => json.push('"'),
            '(' => json.push('['),
            ')' | '}' => {
                json.truncate(json.trim_end().strip_suffix(',').map_or(json.len(), str::len));
                json.push(if next == ')' { ']' } else { '}' });
            }
            // Python 2 marked long integers.
            'L' if json.ends_with(|last: char| last.is_ascii_digit()) => json.push(' '),
            other => json.push(other),
        }
    }
    json
}
