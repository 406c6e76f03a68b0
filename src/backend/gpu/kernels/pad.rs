//! Surrounding a view with zeros.

use super::{GpuPass, Memory, Params, THREADS};
use crate::backend::Input;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{Layout, Walk};

#[derive(PartialEq, Eq, Hash)]
struct Pad {
    clears: bool,
}

impl Shader for Pad {
    const NAME: &str = "pad";

    fn source(&self) -> Source {
        Source::new().flag("CLEARS", self.clears).include(wgsl!("axes")).include(wgsl!("pad"))
    }
}

pub(super) fn encode(
    pass: &mut GpuPass,
    window: &Layout,
    input: &Input,
    padded_count: usize,
    output: &Memory,
) {
    let walk = Walk::new(&window.shape, [&input.layout.strides[..], &window.strides[..]]);
    for (clears, count) in [(true, padded_count), (false, walk.count())] {
        let params = Params::default()
            .sizes([count, walk.rank(), input.layout.offset, window.offset])
            .axes(&walk);
        pass.dispatch(
            Pad { clears },
            &[input.memory()],
            &[output],
            &params,
            count.div_ceil(THREADS),
        );
    }
}
