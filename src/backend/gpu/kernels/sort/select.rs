//! The first few of each row, without sorting the rest. Each tile gives its own first few, and those are a shorter
//! row for the next dispatch.

use super::keys::{Keys, Params, source};
use crate::Result;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Shader, Source, THREADS};
use crate::ir::{DType, Layout};

/// The keys that a thread holds.
const ITEMS: usize = 16;
const TILE: usize = ITEMS * THREADS;
/// Those that are selected are sorted by comparing all pairs.
const MAX_WANTED: usize = 512;
/// A shorter row would leave most of its workgroup idle.
const MIN_SIZE: usize = 128;

pub(super) fn suits(keys: Keys, wanted: usize) -> bool {
    keys.dtype != DType::I64 && wanted <= MAX_WANTED && keys.size() > MIN_SIZE
}

#[derive(PartialEq, Eq, Hash)]
struct Select {
    dtype: DType,
    has_order: bool,
}

impl Shader for Select {
    const NAME: &str = "sort_select";
    type Params = Params;

    fn source(&self) -> Source {
        source(self.dtype, include_str!("select.wgsl"))
            .constant("ITEMS", ITEMS)
            .constant("MAX_WANTED", MAX_WANTED)
            .flag("HAS_ORDER", self.has_order)
    }
}

pub(super) fn encode(
    encoder: &mut Encoder,
    keys: Keys,
    wanted: usize,
    output: &GpuBuffer,
) -> Result<()> {
    narrow(encoder, keys, None, wanted, output)
}

fn narrow(
    encoder: &mut Encoder,
    keys: Keys,
    order: Option<&GpuBuffer>,
    wanted: usize,
    output: &GpuBuffer,
) -> Result<()> {
    let (size, rows) = (keys.size(), keys.rows());
    let left = Layout::dense(&[rows, size / TILE * wanted + wanted.min(size % TILE)]);
    let sorted = encoder.allocate(4 * left.count())?;
    let unfinished = (size > TILE).then(|| encoder.allocate(4 * left.count())).transpose()?;
    let inputs = Vec::from_iter([keys.view.0].into_iter().chain(order));
    let (shader, outputs) = (
        Select { dtype: keys.dtype, has_order: order.is_some() },
        [&sorted, unfinished.as_ref().unwrap_or(output)],
    );
    encoder.with_work_of(2 * rows * size, |encoder| {
        encoder.dispatch(
            shader,
            &inputs,
            &outputs,
            &keys.params(wanted),
            rows * size.div_ceil(TILE),
        );
    });
    match &unfinished {
        Some(order) => narrow(encoder, keys.stored((&sorted, &left)), Some(order), wanted, output),
        None => Ok(()),
    }
}
