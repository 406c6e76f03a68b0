//! Copies views into windows of one output. Each has its own dispatch, so bindings never run out.

use smallvec::SmallVec;

use crate::backend::gpu::kernels::common::Call;
use crate::backend::gpu::kernels::elementwise;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Axes, Shader, Source, THREADS, params};
use crate::backend::{self, Input};
use crate::ir::{Destination, Layout, Walk};

const WIDEST_UNIT: usize = 16;

params! {
    struct Params {
        count: usize,
        rank: usize,
        /// Of the input, and of the window.
        offsets: [usize; 2],
        axes: Axes,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Place {
    unit_bytes: usize,
    is_indexed: bool,
}

impl Shader for Place {
    const NAME: &str = "place";
    type Params = Params;

    fn source(&self) -> Source {
        let unit =
            if self.unit_bytes > 4 { format!("vec{}u", self.unit_bytes / 4) } else { "u32".into() };
        Source::new()
            .include(&format!("alias Unit = {unit};"))
            .flag("PARTS", self.unit_bytes < 4)
            .flag("INDEXED", self.is_indexed)
            .constant("BITS", 8 * self.unit_bytes)
            .axes()
            .include(include_str!("place.wgsl"))
    }
}

pub fn place(encoder: &mut Encoder, windows: &[Layout], inputs: &[Input], output: &GpuBuffer) {
    for (window, input) in windows.iter().zip(inputs) {
        copy(encoder, input, window, None, output);
    }
}

pub fn update(encoder: &mut Encoder, destination: &Destination, call: Call) {
    let [base, values, place] = call.inputs else { unreachable!("an update has three inputs") };
    if !matches!(base.source, backend::Source::Overwritten(_)) {
        // A map fills four elements a thread, even from one value, as for padding.
        elementwise::copy(encoder, base, base.layout, base.dtype, call.outputs[0]);
    }
    let output = call.outputs[0];
    match destination {
        Destination::Window(window) => {
            let offset = place.constant().to_i64() as usize;
            copy(encoder, values, &Layout { offset, ..Layout::clone(window) }, None, output);
        }
        Destination::Addresses => {
            copy(encoder, values, place.layout, Some(place.gpu_buffer()), output)
        }
    }
}

fn copy(
    encoder: &mut Encoder,
    input: &Input,
    window: &Layout,
    addresses: Option<&GpuBuffer>,
    output: &GpuBuffer,
) {
    let mut walk = Walk::new(&window.shape, [&input.layout.strides[..], &window.strides[..]]);
    let (mut offsets, mut unit_bytes) = ([input.layout.offset, window.offset], input.dtype.size());
    while addresses.is_none() && unit_bytes < WIDEST_UNIT && pair_up(&mut walk, &mut offsets) {
        unit_bytes *= 2;
    }
    let params = Params { count: walk.count(), rank: walk.rank(), offsets, axes: (&walk).into() };
    let inputs: SmallVec<[_; 2]> = [input.gpu_buffer()].into_iter().chain(addresses).collect();
    let shader = Place { unit_bytes, is_indexed: addresses.is_some() };
    encoder.dispatch(shader, &inputs, &[output], &params, walk.count().div_ceil(THREADS));
}

/// Counts in pairs of units instead, if both views are made of aligned pairs.
fn pair_up(walk: &mut Walk, offsets: &mut [usize; 2]) -> bool {
    let inner = walk.rank() - 1;
    let is_even = |strides: &[isize]| strides.iter().all(|stride| stride % 2 == 0);
    let in_pairs = walk.sizes[inner].is_multiple_of(2)
        && offsets.iter().all(|offset| offset.is_multiple_of(2))
        && walk.strides.iter().all(|view| view[inner] == 1 && is_even(&view[..inner]));
    if in_pairs {
        walk.sizes[inner] /= 2;
        *offsets = offsets.map(|offset| offset / 2);
        walk.strides.iter_mut().flat_map(|view| &mut view[..inner]).for_each(|stride| *stride /= 2);
    }
    in_pairs
}
