//! Writing over part of an array. If nothing else holds the old one, the planner does so in place.

use smallvec::smallvec;

use super::kernels::all;
use super::pending::record;
use super::{Array, DeferredChecks};
use crate::ir::{DType, Destination, Func, Kernel, Layout, Output, Scalar};

impl Array {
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
        let mut lines = Layout { shape: values.layout.shape.clone(), ..whole.clone() };
        lines.strides[axis] = 0;
        let starts = starts.view(lines);
        let stride = Scalar::Int(whole.strides[axis] as i64);
        let stride = Self::constant(stride, DType::I32, &[], self.device());
        let [addresses] = Self::map([&starts, positions, &stride], |[start, at, stride]| {
            [at.is(Func::Lt, 0).select(at, start + at * stride)]
        });
        self.updated(Destination::Addresses, values, addresses)
    }

    fn updated(&self, destination: Destination, values: &Self, place: Self) -> Self {
        if values.count() == 0 {
            let checks = DeferredChecks::merge([&self.checks, &values.checks, &place.checks]);
            return self.clone().with_checks(checks);
        }
        // A kernel cannot read the buffer that it writes.
        let values = if values.shares_storage_with(self) { values.copy() } else { values.stored() };
        let (inputs, output) =
            (smallvec![self.stored(), values, place], Output::new(self.dtype(), self.shape()));
        let [updated] =
            all(record(self.device(), Kernel::Update(destination), inputs, [output].into()));
        updated
    }
}
