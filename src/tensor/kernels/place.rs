//! Joining arrays, and writing over part of one. If nothing else holds that one, the planner does so in place.

use smallvec::smallvec;

use super::launch::record_one;
use crate::ir::{DType, Destination, Func, Kernel, Layout, Output, Scalar};
use crate::tensor::{Array, DeferredChecks, channels_last};

impl Array {
    /// An array of `shape`, with each part in its window, and zeros elsewhere. The windows must not overlap.
    pub fn place<'a>(shape: &[usize], parts: impl IntoIterator<Item = (&'a Self, Layout)>) -> Self {
        let (arrays, mut windows): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let blank = Self::filled(Scalar::Int(0), shape, &arrays);
        if blank.count() == 0 {
            return blank;
        }
        let has_gaps = windows.iter().map(Layout::count).sum::<usize>() < blank.count();
        if has_gaps {
            windows.insert(0, Layout::dense(shape));
        }
        let arrays = has_gaps.then_some(&blank).into_iter().chain(arrays.iter().copied());
        windows.retain(|window| window.count() > 0);
        let inputs = arrays.filter(|array| array.count() > 0).map(Self::stored);
        let (kernel, output) = (Kernel::Place { windows }, Output::new(blank.dtype(), shape));
        record_one(blank.device(), kernel, inputs.collect(), output).with_checks(blank.checks)
    }

    /// The parts side by side along `axis`.
    pub fn concatenate(parts: &[&Self], axis: usize) -> Self {
        if parts.iter().any(|part| part.layout.is_channels_last()) {
            let order = channels_last(parts[0].shape().len());
            let axis = order.iter().position(|&own| own == axis).expect("it has every axis");
            let parts = Vec::from_iter(parts.iter().map(|part| part.permute(&order)));
            return Self::concatenate_row_major(&Vec::from_iter(&parts), axis).unpermute(&order);
        }
        Self::concatenate_row_major(parts, axis)
    }

    pub fn concatenate_row_major(parts: &[&Self], axis: usize) -> Self {
        let mut shape = parts[0].layout.shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        let (whole, mut end) = (Layout::dense(&shape), 0);
        let windows = parts.iter().map(|&part| {
            let len = part.shape()[axis];
            end += len;
            (part, whole.slice(axis, end - len, len, 1))
        });
        Self::place(&shape, windows)
    }

    /// This array, with `values` at the positions that `window` picks from a layout of its shape.
    pub fn overwritten(&self, window: impl FnOnce(&Layout) -> Layout, values: &Self) -> Self {
        let whole = Layout::dense(self.shape());
        let window = window(&whole);
        if window == whole {
            return values.clone();
        }
        let offset =
            Self::constant(Scalar::Int(window.offset as i64), DType::I64, &[], self.device());
        self.updated(Destination::Window(Layout { offset: 0, ..window }.into()), values, offset)
    }

    /// This array, with `values` at i32 `positions` along `axis`. Those broadcast along the other axes,
    /// and are distinct along this one, but for negative ones, whose values are dropped.
    pub fn put(&self, axis: usize, positions: &Self, values: &Self) -> Self {
        let whole = Layout::dense(self.shape());
        let starts = Self::positions(self.count() as i32, self.device());
        let mut firsts = Layout { shape: values.layout.shape.clone(), ..whole.clone() };
        firsts.strides[axis] = 0;
        let starts = starts.view(firsts);
        let stride = Scalar::Int(whole.strides[axis] as i64);
        let stride = Self::constant(stride, DType::I32, &[], self.device());
        let [addresses] = Self::map([&starts, positions, &stride], |[start, at, stride]| {
            [at.is(Func::Lt, 0).select(at, start + at * stride)]
        });
        self.updated(Destination::Addresses, values, addresses.contiguous())
    }

    fn updated(&self, destination: Destination, values: &Self, place: Self) -> Self {
        if values.count() == 0 {
            let checks = DeferredChecks::merge([&self.checks, &values.checks, &place.checks]);
            return self.clone().with_checks(checks);
        }
        // A kernel cannot read the buffer that it writes.
        let values = if values.shares_storage_with(self) { values.copy() } else { values.stored() };
        let inputs = smallvec![self.stored(), values, place];
        let output = Output::new(self.dtype(), self.shape());
        record_one(self.device(), Kernel::Update(destination), inputs, output)
    }
}
