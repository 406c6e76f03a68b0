//! What the kernels of a sort share: the keys that they read, and their passes over them.

use crate::Result;
use crate::backend::gpu::kernels::common::{AxisRows, View};
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Axes, Source, params};
use crate::ir::{DType, Layout};

params! {
    pub struct Params {
        size: usize,
        /// The length of the runs that a merge leaves sorted, the lowest bit of a digit, or how many to find in a row.
        stage: usize,
        /// All ones to invert the keys, which puts the greatest first.
        inversion: u32,
        rows: AxisRows,
        axes: Axes,
    }
}

/// What a dispatch makes its keys of.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub view: View<'a>,
    pub dtype: DType,
    pub inverts: bool,
}

impl<'a> Keys<'a> {
    pub fn size(self) -> usize {
        self.view.1.inner_size()
    }

    pub fn rows(self) -> usize {
        self.view.1.count() / self.size()
    }

    pub fn params(self, stage: usize) -> Params {
        let (rows, axes) = AxisRows::new(self.view.1.shape.len() - 1, &[self.view.1]);
        Params {
            size: self.size(),
            stage,
            inversion: if self.inverts { !0 } else { 0 },
            rows,
            axes,
        }
    }

    /// These keys, once a dispatch has written them to `view`.
    pub fn stored(self, view: View<'a>) -> Self {
        Self { view, dtype: key_dtype(self.dtype), inverts: false }
    }
}

pub fn key_dtype(dtype: DType) -> DType {
    if dtype.is_float() { DType::I32 } else { dtype }
}

/// Includes `keys.wgsl`, for an input of `dtype`, and `kernel`.
pub fn source(dtype: DType, kernel: &str) -> Source {
    let key_of = if dtype.is_float() { "sort_key_f32" } else { "" };
    Source::new()
        .combine(key_dtype(dtype))
        .include(&format!("alias Stored = register_{dtype};"))
        .include(&format!("fn key_of(x: Stored) -> Value {{ return {key_of}(x); }}"))
        .include(include_str!("keys.wgsl"))
        .with_axis_rows(kernel)
}

/// Runs `passes`, each of which reads the keys and the order that the last one wrote.
pub fn in_passes(
    encoder: &mut Encoder,
    keys: Keys,
    passes: usize,
    outputs: &[&GpuBuffer],
    mut pass: impl FnMut(&mut Encoder, usize, Keys, Option<&GpuBuffer>, [&GpuBuffer; 2]) -> Result<()>,
) -> Result<()> {
    let (dense, count) = (Layout::dense(&keys.view.1.shape), keys.view.1.count());
    let mut so_far = None::<[GpuBuffer; 2]>;
    for index in 0..passes {
        let written = [encoder.allocate(4 * count)?, encoder.allocate(keys.dtype.size() * count)?];
        let last = |which: usize| outputs.get(which).copied().filter(|_| index + 1 == passes);
        let [order, sorted] = [0, 1].map(|which| last(which).unwrap_or(&written[which]));
        match &so_far {
            Some([earlier, stored]) => {
                pass(encoder, index, keys.stored((stored, &dense)), Some(earlier), [sorted, order])?
            }
            None => pass(encoder, index, keys, None, [sorted, order])?,
        }
        so_far = Some(written);
    }
    Ok(())
}
