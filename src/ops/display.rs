//! Printing a tensor's values.

use std::fmt::{self, Write};

use crate::ir::{Kind, Scalar};
use crate::tensor::Array;
use crate::{Device, Element, Result, Tensor};

/// A tensor with more values shows only the `EDGE` first and last along each axis.
const MOST_IN_FULL: usize = 1000;
const EDGE: usize = 3;
/// Of a tensor with so many axes that even its edges hold more, no value is shown.
const MOST_SHOWN: usize = 10_000;
const LINE_WIDTH: usize = 80;
const DEFAULT_DIGITS: usize = 4;

/// Shows the values as nested lists, and of over 1,000 only those at the edges. `{:.2}` sets the
/// digits, and `{:#}` adds the dtype, shape and device. It reads the values, so it waits for them;
/// a fault is shown in their place. Inside `vmap` it shows the whole batch.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.whole_batch();
        let is_cut = |&size: &usize| whole.count() > MOST_IN_FULL && size > 2 * EDGE;
        let cuts: Vec<_> = whole.shape().iter().map(is_cut).collect();
        let shown = |(&size, &cut)| if cut { 2 * EDGE } else { size };
        let shape: Vec<_> = whole.shape().iter().zip(&cuts).map(shown).collect();
        if shape.iter().product::<usize>() > MOST_SHOWN {
            return write!(f, "{self:?}");
        }
        if f.alternate() {
            writeln!(f, "{self:?}")?;
        }
        match texts(&whole.map_parts(|part| edges(part, &cuts)), f.precision()) {
            Ok(texts) if texts.is_empty() => f.write_str("[]")?,
            Ok(texts) => Lists { shape: &shape, cuts: &cuts }.write(f, 0, &of_one_width(&texts))?,
            Err(fault) => return write!(f, "<{fault}>"),
        }
        // Printing returns no error, so it leaves the report for a read that can.
        whole.checks().skipped_step().map_or(Ok(()), |skipped| write!(f, " <{skipped}>"))
    }
}

/// A view of what is shown, in which an axis that is cut becomes two: which end, and the position
/// within it.
fn edges(whole: &Array, cuts: &[bool]) -> Array {
    let mut layout = whole.layout().clone();
    for axis in (0..cuts.len()).rev().filter(|&axis| cuts[axis]) {
        let (gap, stride) = (layout.shape[axis] - EDGE, layout.strides[axis]);
        layout.shape[axis] = EDGE;
        layout.shape.insert(axis, 2);
        layout.strides.insert(axis, gap as isize * stride);
    }
    whole.view(layout)
}

fn read(array: &Array) -> Result<Vec<Scalar>> {
    fn as_scalars<T: Element + Into<Scalar>>(array: &Array) -> Result<Vec<Scalar>> {
        let wide = array.to_device(&Device::cpu()).cast(T::DTYPE);
        let values = wide.read_blocking::<T>("printing")?;
        Ok(values.into_iter().map(T::into).collect())
    }
    if array.dtype().is_float() { as_scalars::<f64>(array) } else { as_scalars::<i64>(array) }
}

fn texts(array: &Array, digits: Option<usize>) -> Result<Vec<String>> {
    if !array.is_complex() {
        return Ok(in_one_notation(&read(array)?, array.dtype().kind(), digits));
    }
    let parts = in_one_notation(&read(&array.interleaved())?, Kind::Float, digits);
    let join =
        |[re, im]: &[String; 2]| format!("{re}{}{im}i", if im.starts_with('-') { "" } else { "+" });
    Ok(parts.as_chunks().0.iter().map(join).collect())
}

fn in_one_notation(values: &[Scalar], kind: Kind, digits: Option<usize>) -> Vec<String> {
    let sizes = || values.iter().map(|x| x.to_f64().abs()).filter(|&x| x.is_finite() && x > 0.0);
    let (least, most) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    let are_whole = sizes().all(|x| x.fract() == 0.0);
    let is_scientific = most >= 1e8 || least < 1e-4;
    let digits = digits.unwrap_or(if are_whole && !is_scientific { 1 } else { DEFAULT_DIGITS });
    let text = |value: &Scalar| match *value {
        Scalar::Int(value) if kind == Kind::Bool => (value != 0).to_string(),
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) if is_scientific => format!("{value:.digits$e}"),
        Scalar::Float(value) => format!("{value:.digits$}"),
    };
    values.iter().map(text).collect()
}

fn of_one_width(texts: &[String]) -> Vec<String> {
    let width = texts.iter().map(String::len).max().unwrap_or(0);
    texts.iter().map(|text| format!("{text:>width$}")).collect()
}

struct Lists<'a> {
    shape: &'a [usize],
    /// For each axis, whether its middle has been left out.
    cuts: &'a [bool],
}

impl Lists<'_> {
    fn write(&self, f: &mut fmt::Formatter<'_>, axis: usize, cells: &[String]) -> fmt::Result {
        let Some(&size) = self.shape.get(axis) else { return f.write_str(&cells[0]) };
        let (indent, depth) = (axis + 1, self.shape.len() - axis - 1);
        let per_line = (LINE_WIDTH.saturating_sub(indent) / (cells[0].len() + 2)).max(2 * EDGE + 1);
        let mut items: Vec<_> = cells.chunks(cells.len() / size).map(Some).collect();
        if self.cuts[axis] {
            items.insert(EDGE, None);
        }
        f.write_char('[')?;
        for (index, item) in items.into_iter().enumerate() {
            match depth.max(usize::from(index % per_line == 0)).min(2) {
                _ if index == 0 => {}
                0 => f.write_str(", ")?,
                breaks => write!(f, ",{}{:indent$}", "\n".repeat(breaks), "")?,
            }
            match item {
                Some(cells) => self.write(f, axis + 1, cells)?,
                None => f.write_str("...")?,
            }
        }
        f.write_char(']')
    }
}
