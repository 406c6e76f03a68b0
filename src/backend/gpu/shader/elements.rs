//! The WGSL that stores and converts each dtype, by the functions of `scalar/dtypes.wgsl`.

use crate::ir::{DType, Scalar};

/// What an array of elements is an array of. Narrow ones share words.
pub fn stored_type(dtype: DType) -> String {
    if dtype.size() < 4 { "u32".into() } else { format!("register_{dtype}") }
}

/// Four elements, as an array that [`read`] and [`write`] take.
pub fn vec4_type(dtype: DType) -> String {
    match dtype.size() {
        1 => "array<u32, 1>".into(),
        2 => "vec2u".into(),
        4 => format!("vec4<{dtype}>"),
        _ => "array<Long, 4>".into(),
    }
}

/// The element at `at` of `array`, in its register type.
pub fn read(dtype: DType, array: &str, at: &str) -> String {
    match word_and_shift(dtype, at) {
        Some((word, shift)) => format!("unpack_{dtype}({array}[{word}] >> {shift})"),
        None => format!("{array}[{at}]"),
    }
}

/// A statement that stores `value` in an array that started as zeros, and is the thread's own.
pub fn write(dtype: DType, array: &str, at: &str, value: &str) -> String {
    match word_and_shift(dtype, at) {
        Some((word, shift)) => format!("{array}[{word}] |= pack_{dtype}({value}) << {shift};"),
        None => format!("{array}[{at}] = {value};"),
    }
}

fn word_and_shift(dtype: DType, at: &str) -> Option<(String, String)> {
    let (per_word, bits) = (4 / dtype.size(), 8 * dtype.size());
    (per_word > 1)
        .then(|| (format!("({at}) / {per_word}u"), format!("(({at}) % {per_word}u * {bits}u)")))
}

pub fn cast(from: DType, to: DType, value: String) -> String {
    let (source, target) = (from.register(), to.register());
    match to {
        DType::Bool => format!("ne_{source}({value}, register_{source}())"),
        _ if source == target => narrowed(to, value),
        _ => narrowed(to, format!("{target}_from_{source}({value})")),
    }
}

/// A register's value as `dtype` would hold it.
pub fn narrowed(dtype: DType, value: String) -> String {
    if dtype == dtype.register() { value } else { format!("narrow_{dtype}({value})") }
}

/// The bits of `value` in the register type of `dtype`.
pub fn words(value: Scalar, dtype: DType) -> [u32; 2] {
    if dtype.is_float() { [value.to_f32().to_bits(), 0] } else { bytemuck::cast(value.to_i64()) }
}

pub fn from_words(dtype: DType, words: &str) -> String {
    format!("{}_from_words({words})", dtype.register())
}

pub fn literal(value: Scalar, dtype: DType) -> String {
    let [low, high] = words(value, dtype);
    // Fast math takes the largest finite values for infinities too.
    let is_foldable = !dtype.is_float() || value.to_f32().abs() < f32::MAX;
    let low = if is_foldable { format!("{low:#x}u") } else { format!("opaque_bits({low:#x}u)") };
    from_words(dtype, &format!("vec2u({low}, {high:#x}u)"))
}

/// Whether steps of these `strides` from `offset` stay on boundaries of four elements.
pub fn vec4_aligned<'a>(offset: usize, strides: impl IntoIterator<Item = &'a isize>) -> bool {
    offset.is_multiple_of(4) && strides.into_iter().all(|stride| stride % 4 == 0)
}
