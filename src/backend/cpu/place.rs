//! Copying views into windows of one output.

use bytemuck::{Pod, cast_slice_mut};

use super::{elements, zip_strided};
use crate::backend::Input;
use crate::ir::{Layout, Walk};

pub(super) fn run(windows: &[Layout], inputs: &[Input], output: &mut [u8]) {
    for (window, input) in windows.iter().zip(inputs) {
        match input.dtype.size() {
            1 => copy::<u8>(window, input, output),
            2 => copy::<u16>(window, input, cast_slice_mut(output)),
            4 => copy::<u32>(window, input, cast_slice_mut(output)),
            _ => copy::<u64>(window, input, cast_slice_mut(output)),
        }
    }
}

fn copy<T: Pod>(window: &Layout, input: &Input, output: &mut [T]) {
    let data = elements::<T>(input.buffer());
    let walk = Walk::new(&window.shape, [&input.layout.strides[..], &window.strides[..]]);
    let (all, from_stride, to_stride) =
        (0..walk.count(), walk.inner_stride(0), walk.inner_stride(1));
    for ((from, run), (to, _)) in walk.runs(0, all.clone()).zip(walk.runs(1, all)) {
        let from = input.layout.offset.wrapping_add_signed(from);
        let to = window.offset.wrapping_add_signed(to);
        if to_stride == 1 {
            zip_strided(&mut output[to..][..run.len()], data, from, from_stride, |slot, x| {
                *slot = x
            });
            continue;
        }
        for i in 0..run.len() as isize {
            output[to.wrapping_add_signed(i * to_stride)] =
                data[from.wrapping_add_signed(i * from_stride)];
        }
    }
}
