//! Copying views into windows of one output: a dispatch for each, so no number of them is too many.

use super::{GpuPass, Memory, Params, THREADS};
use crate::backend::Input;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{Layout, Walk};

const WIDEST_UNIT: usize = 16;

#[derive(PartialEq, Eq, Hash)]
struct Place {
    unit_bytes: usize,
}

impl Shader for Place {
    const NAME: &str = "place";

    fn source(&self) -> Source {
        let unit =
            if self.unit_bytes > 4 { format!("vec{}u", self.unit_bytes / 4) } else { "u32".into() };
        Source::new()
            .include(&format!("alias Unit = {unit};"))
            .flag("PARTS", self.unit_bytes < 4)
            .constant("BITS", 8 * self.unit_bytes)
            .include(wgsl!("axes"))
            .include(wgsl!("place"))
    }
}

pub(super) fn encode(pass: &mut GpuPass, windows: &[Layout], inputs: &[Input], output: &Memory) {
    for (window, input) in windows.iter().zip(inputs) {
        let mut walk = Walk::new(&window.shape, [&input.layout.strides[..], &window.strides[..]]);
        let (mut offsets, mut unit_bytes) =
            ([input.layout.offset, window.offset], input.dtype.size());
        while unit_bytes < WIDEST_UNIT && pair_up(&mut walk, &mut offsets) {
            unit_bytes *= 2;
        }
        let params =
            Params::default().sizes([walk.count(), walk.rank()]).sizes(offsets).axes(&walk);
        let groups = walk.count().div_ceil(THREADS);
        pass.dispatch(Place { unit_bytes }, &[input.memory()], &[output], &params, groups);
    }
}

/// Counts in pairs of units instead, if both views are made of aligned pairs.
fn pair_up(walk: &mut Walk, offsets: &mut [usize; 2]) -> bool {
    let inner = walk.rank() - 1;
    let in_pairs = walk.sizes[inner].is_multiple_of(2)
        && offsets.iter().all(|offset| offset.is_multiple_of(2))
        && walk
            .strides
            .iter()
            .all(|view| view[inner] == 1 && view[..inner].iter().all(|stride| stride % 2 == 0));
    if in_pairs {
        walk.sizes[inner] /= 2;
        *offsets = offsets.map(|offset| offset / 2);
        walk.strides.iter_mut().flat_map(|view| &mut view[..inner]).for_each(|stride| *stride /= 2);
    }
    in_pairs
}
