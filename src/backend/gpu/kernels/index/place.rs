//! Copies views into windows of one output, as many in a dispatch as can be bound.

use crate::backend::gpu::kernels::common::Call;
use crate::backend::gpu::kernels::elementwise;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Array, Axes, MAX_AXES, Shader, Source, THREADS, params};
use crate::backend::{self, Input};
use crate::ir::{Destination, Layout, Walk};

const WIDEST_UNIT: usize = 16;
const MAX_PARTS: usize = 16;

params! {
    struct Part {
        first_workgroup: usize,
        count: usize,
        first_axis: usize,
        rank: usize,
        /// Of the input, and of the window.
        offsets: [usize; 2],
    }

    struct Params {
        parts: Array<Part> [PARTS],
        axes: Axes,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Place {
    parts: usize,
    unit_bytes: usize,
    is_indexed: bool,
}

impl Shader for Place {
    const NAME: &str = "place";
    type Params = Params;

    fn source(&self) -> Source {
        let unit =
            if self.unit_bytes > 4 { format!("vec{}u", self.unit_bytes / 4) } else { "u32".into() };
        let binding = |part| {
            format!(
                "@group(0) @binding({}) var<storage, read> input{part}: array<Unit>;\n",
                part + 1
            )
        };
        let case = |part| format!("case {part}u {{ return input{part}[at]; }}\n");
        let code = include_str!("place.wgsl")
            .replace("INPUTS", &String::from_iter((0..self.parts).map(binding)))
            .replace("LATER_CASES", &String::from_iter((1..self.parts).map(case)));
        Source::new()
            .include(&format!("alias Unit = {unit};"))
            .constant("PARTS", self.parts)
            .flag("SHARES_WORDS", self.unit_bytes < 4)
            .flag("INDEXED", self.is_indexed)
            .constant("BITS", 8 * self.unit_bytes)
            .axes()
            .include(&code)
    }
}

/// One view and its window, counted in units of some bytes.
struct Transfer<'a> {
    buffer: &'a GpuBuffer,
    walk: Walk,
    offsets: [usize; 2],
    unit_bytes: usize,
}

impl<'a> Transfer<'a> {
    /// In the widest units that it allows, up to `widest`.
    fn new(input: &'a Input, window: &Layout, widest: usize) -> Self {
        let mut walk = Walk::new(&window.shape, [&input.layout.strides[..], &window.strides[..]]);
        let (mut offsets, mut unit_bytes) =
            ([input.layout.offset, window.offset], input.dtype.size());
        while unit_bytes < widest && pair_up(&mut walk, &mut offsets) {
            unit_bytes *= 2;
        }
        Self { buffer: input.gpu_buffer(), walk, offsets, unit_bytes }
    }
}

pub fn place(
    encoder: &mut Encoder,
    windows: &[Layout],
    inputs: &[Input],
    output: &GpuBuffer,
    count: usize,
) {
    // A background is written first, by itself.
    let backgrounds = usize::from(windows.len() > 1 && windows[0].count() == count);
    if backgrounds > 0 {
        elementwise::copy(encoder, &inputs[0], inputs[0].layout, inputs[0].dtype, output);
    }
    let parts = |widest| {
        inputs
            .iter()
            .zip(windows)
            .skip(backgrounds)
            .map(move |(input, window)| Transfer::new(input, window, widest))
    };
    let unit_bytes = parts(WIDEST_UNIT).map(|copy| copy.unit_bytes).min().expect("it has parts");
    let copies = Vec::from_iter(parts(unit_bytes));
    let rank = copies.iter().map(|copy| copy.walk.rank()).max().expect("it has parts");
    let most = MAX_PARTS.min(encoder.capabilities().bindings - 1).min(MAX_AXES / rank);
    for copies in copies.chunks(most) {
        let units: usize = copies.iter().map(|copy| copy.walk.count()).sum();
        // Each number of parts is a pipeline, so spare ones round it up.
        let parts = copies.len().next_power_of_two().min(most);
        encoder.with_work_of(units * unit_bytes.div_ceil(4), |encoder| {
            dispatch(encoder, copies, parts, None, output)
        });
    }
}

pub fn update(encoder: &mut Encoder, destination: &Destination, call: Call) {
    let [base, values, place] = call.inputs else { unreachable!("an update has three inputs") };
    let output = call.outputs[0];
    if !matches!(base.source, backend::Source::Overwritten(_)) {
        // A map fills four elements a thread, even from one value, as for padding.
        elementwise::copy(encoder, base, base.layout, base.dtype, output);
    }
    match destination {
        Destination::Window(window) => {
            let window =
                Layout { offset: place.constant().to_i64() as usize, ..Layout::clone(window) };
            dispatch(encoder, &[Transfer::new(values, &window, WIDEST_UNIT)], 1, None, output);
        }
        Destination::Addresses => dispatch(
            encoder,
            &[Transfer::new(values, place.layout, 1)],
            1,
            Some(place.gpu_buffer()),
            output,
        ),
    }
}

fn dispatch(
    encoder: &mut Encoder,
    copies: &[Transfer],
    parts: usize,
    addresses: Option<&GpuBuffer>,
    output: &GpuBuffer,
) {
    let mut params =
        Params { parts: Array::new(), axes: copies.iter().map(|copy| &copy.walk).collect() };
    let (mut inputs, mut first_workgroup, mut first_axis) = (Vec::new(), 0, 0);
    for Transfer { buffer, walk, offsets, .. } in copies {
        let (count, rank) = (walk.count(), walk.rank());
        params.parts.push(Part { first_workgroup, count, first_axis, rank, offsets: *offsets });
        (first_workgroup, first_axis) =
            (first_workgroup + count.div_ceil(THREADS), first_axis + rank);
        inputs.push(*buffer);
    }
    params.parts.resize_with(parts, || Part {
        first_workgroup,
        count: 0,
        first_axis: 0,
        rank: 1,
        offsets: [0; 2],
    });
    inputs.resize(parts, inputs[0]);
    inputs.extend(addresses);
    let shader = Place { parts, unit_bytes: copies[0].unit_bytes, is_indexed: addresses.is_some() };
    encoder.dispatch(shader, &inputs, &[output], &params, first_workgroup);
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
