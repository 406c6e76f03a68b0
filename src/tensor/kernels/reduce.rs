//! Reductions and scans.

use smallvec::smallvec;

use super::launch::{launch, record_one};
use crate::ir::{
    DType, Dims, Func, Kernel, Moment, Output, Program, Reducer, Reduction, Scalar, copied,
};
use crate::tensor::{Array, Device};

impl Array {
    /// Reduces `axes`, which are sorted, and keeps them with size one.
    pub fn reduce(&self, reducer: Reducer, axes: &[usize]) -> Self {
        let (shape, dtype) = (self.shape_without(axes), reducer.result(self.dtype()));
        if shape == self.layout.shape {
            return self.cast(dtype);
        }
        if self.count() == 0 {
            return Self::filled(reducer.identity(dtype), &shape, &[&self.cast(dtype)]);
        }
        self.reduce_runs(reducer, None, axes, &shape)
    }

    /// A moment of f32 or f64 values over `axes`, as for [`Self::reduce`].
    pub fn moment(&self, moment: Moment, axes: &[usize]) -> Self {
        let (shape, divisor) = (self.shape_without(axes), moment.divisor as f64);
        if self.count() == 0 {
            return Self::filled(Scalar::Float(0.0 / divisor), &shape, &[self]);
        }
        if shape != self.layout.shape {
            return self.reduce_runs(Reducer::Sum, Some(moment), axes, &shape);
        }
        let [alone] = Self::map([self, &self.scalar_like(divisor)], |[x, divisor]| {
            [match (moment.squares, moment.takes_root) {
                (false, _) => x / divisor,
                (true, false) => x * x / divisor,
                (true, true) => x.apply(Func::Abs) / divisor.apply(Func::Sqrt),
            }]
        });
        alone
    }

    pub(super) fn shape_without(&self, axes: &[usize]) -> Dims {
        let mut shape = copied(self.shape());
        axes.iter().for_each(|&axis| shape[axis] = 1);
        shape
    }

    fn reduce_runs(
        &self,
        reducer: Reducer,
        moment: Option<Moment>,
        axes: &[usize],
        shape: &[usize],
    ) -> Self {
        let dtype = reducer.result(self.dtype());
        // Terms are visited in the order of memory, whatever the order of the axes.
        let mut reduced = Dims::from_slice(axes);
        reduced.sort_by_key(|&axis| std::cmp::Reverse(self.layout.strides[axis].abs()));
        let order: Dims =
            (0..shape.len()).filter(|axis| !axes.contains(axis)).chain(reduced).collect();
        let (terms, total) = (self.permute(&order), Output::new(dtype.register(), shape));
        let len = self.count() / total.count();
        let kernel = Kernel::Reduce {
            reduction: Reduction { moment, ..Reduction::new(reducer, &terms.layout, len) },
            terms: Program::input(self.dtype()),
            epilogue: Program::result(total.dtype),
        };
        record_one(self.device(), kernel, smallvec![terms], total).cast(dtype)
    }

    /// The greatest magnitude in all of `arrays` as a rank-0 f32, or NaN if they hold one. It takes a few
    /// dispatches, however many they are.
    pub fn amax<'a>(arrays: impl IntoIterator<Item = &'a Self>, device: &Device) -> Self {
        let vector = |array: &Self| {
            if array.dtype() == DType::F32 && array.layout.is_contiguous() {
                return array.reshape(&[array.count()]);
            }
            let distinct = array.view(array.layout.compact());
            let order = distinct.layout.memory_order();
            distinct.permute(&order).cast(DType::F32).reshape(&[distinct.count()])
        };
        let vectors: Vec<_> = arrays
            .into_iter()
            .filter(|array| array.count() > 0)
            .flat_map(Self::each_part)
            .map(|part| vector(&part))
            .collect();
        if vectors.is_empty() {
            return Self::constant(Scalar::Int(0), DType::F32, &[], device);
        }
        let spans = vectors.iter().map(|vector: &Self| vector.count().div_ceil(Kernel::AMAX_SPAN));
        let output = Output::new(DType::F32, &[spans.sum()]);
        let by_span = launch(Kernel::Amax, &Vec::from_iter(&vectors), output);
        by_span.reduce(Reducer::Max, &[0]).reshape(&[])
    }

    /// The running total along `axis`.
    pub fn scan(&self, reducer: Reducer, axis: usize) -> Self {
        let terms = self.cast(reducer.accumulator(self.dtype()));
        let output = Output::new(reducer.result(self.dtype()), self.shape());
        launch(Kernel::Scan { reducer, axis }, &[&terms], output)
    }
}
