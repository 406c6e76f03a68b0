//! Copying views into windows of one output.

use bytemuck::{Pod, cast_slice_mut};

use super::{elements, zip_strided};
use crate::backend::{Input, Source};
use crate::ir::{Destination, Layout, Walk};

/// Calls a generic function with an integer type of this size.
macro_rules! by_size {
    ($size:expr, $function:ident($($argument:expr),*)) => {
        match $size {
            1 => $function::<u8>($($argument),*),
            2 => $function::<u16>($($argument),*),
            4 => $function::<u32>($($argument),*),
            _ => $function::<u64>($($argument),*),
        }
    };
}

pub(super) fn run(windows: &[Layout], inputs: &[Input], output: &mut [u8]) {
    for (window, input) in windows.iter().zip(inputs) {
        by_size!(input.dtype.size(), copy(window, input, output));
    }
}

pub(super) fn update(destination: &Destination, inputs: &[Input], output: &mut [u8]) {
    let [base, values, place] = inputs else { unreachable!("an update has three inputs") };
    let size = base.dtype.size();
    if !matches!(base.source, Source::Overwritten(_)) {
        by_size!(size, copy(&Layout::dense(&base.layout.shape), base, output));
    }
    match destination {
        Destination::Window(window) => {
            let window =
                Layout { offset: place.constant().to_i64() as usize, ..Layout::clone(window) };
            by_size!(size, copy(&window, values, output));
        }
        Destination::Addresses => by_size!(size, put(elements(place.buffer()), values, output)),
    }
}

fn put<T: Pod>(addresses: &[i32], values: &Input, output: &mut [u8]) {
    let (data, walk) = (elements::<T>(values.buffer()), Walk::of(values.layout));
    let output: &mut [T] = cast_slice_mut(output);
    for (from, run) in walk.runs(0, 0..walk.count()) {
        for (i, &address) in (0..).zip(&addresses[run]) {
            if let Ok(address) = usize::try_from(address) {
                let distance = from + i * walk.inner_stride(0);
                output[address] = data[values.layout.offset.wrapping_add_signed(distance)];
            }
        }
    }
}

fn copy<T: Pod>(window: &Layout, input: &Input, output: &mut [u8]) {
    copy_view::<T>(elements(input.buffer()), input.layout, cast_slice_mut(output), window);
}

/// Copies a `view` of `data` to a `window` of `output`, which has its shape.
pub(super) fn copy_view<T: Copy>(data: &[T], view: &Layout, output: &mut [T], window: &Layout) {
    let walk = Walk::new(&window.shape, [&view.strides[..], &window.strides[..]]);
    let (all, from_stride, to_stride) =
        (0..walk.count(), walk.inner_stride(0), walk.inner_stride(1));
    for ((from, run), (to, _)) in walk.runs(0, all.clone()).zip(walk.runs(1, all)) {
        let from = view.offset.wrapping_add_signed(from);
        let to = window.offset.wrapping_add_signed(to);
        if to_stride == 1 {
            let slots = &mut output[to..][..run.len()];
            zip_strided(slots, data, from, from_stride, |slot, x| *slot = x);
            continue;
        }
        for i in 0..run.len() as isize {
            output[to.wrapping_add_signed(i * to_stride)] =
                data[from.wrapping_add_signed(i * from_stride)];
        }
    }
}
