//! Zeroing a buffer.

use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Shader, Source, THREADS, params};

params! {
    struct Params {
        count: usize,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Clear;

impl Shader for Clear {
    const NAME: &str = "clear";
    type Params = Params;

    fn source(&self) -> Source {
        Source::new().include(include_str!("clear.wgsl"))
    }
}

/// Zeroes the first `count` words.
pub fn clear(encoder: &mut Encoder, buffer: &GpuBuffer, count: usize) {
    encoder.with_work_of(count, |encoder| {
        encoder.dispatch(Clear, &[], &[buffer], &Params { count }, count.div_ceil(THREADS));
    });
}
