//! Gathers, scatters, sorts and sums of windows.

use smallvec::smallvec;

use super::launch::{launch, record_one};
use crate::ir::{
    DType, Dims, Func, Kernel, Order, Output, Program, Reducer, Scalar, Spacing, broadcast_shapes,
};
use crate::tensor::Array;

impl Array {
    /// The first `count` of the i32 positions that sort the last axis.
    pub fn sorting_order(&self, descending: bool, count: usize) -> Self {
        let (_, leading) = self.shape().split_last().expect("it has axes");
        let order = if descending { Order::Descending } else { Order::Ascending };
        launch(Kernel::Sort(order), &[self], Output::new(DType::I32, &[leading, &[count]].concat()))
    }

    /// For each of the i32 `ranks` along the last axis, the position that [`Self::sorting_order`] has there.
    pub fn order_at(&self, ranks: &Self) -> Self {
        let (last, output) = (self.shape().len() - 1, Output::new(DType::I32, ranks.shape()));
        let found = (ranks.count() > 0)
            .then(|| Self::try_launch(Kernel::KthValue, &[self, &ranks.copy()], [output]));
        match found.flatten() {
            Some([positions]) => positions,
            None => self.sorting_order(false, self.shape()[last]).gather(last, ranks),
        }
    }

    /// How many of the i32 along the last axis equal each position below `size`. Negative ones count nowhere.
    pub fn bincount(&self, size: usize) -> Self {
        let last = self.shape().len() - 1;
        let output = Output::new(DType::I32, &[&self.shape()[..last], &[size]].concat());
        let has_work = self.count() > 0 && size > 0;
        if let Some([counts]) = has_work
            .then(|| Self::try_launch(Kernel::Bincount, &[&self.contiguous()], [output]))
            .flatten()
        {
            return counts;
        }
        let [positions, counts] = Self::map([self], |[at]| {
            [at.with(Func::Maximum, at.literal(0)), at.literal(0).with(Func::Le, at).cast_like(at)]
        });
        counts.scatter(Reducer::Sum, last, &positions, size)
    }

    /// For a vector of bools, the i32 number that hold up to each, itself included.
    pub fn running_count(&self) -> Self {
        let kernel = Kernel::Scan { reducer: Reducer::Sum, axis: 0 };
        launch(kernel, &[self], Output::new(DType::I32, self.shape()))
    }

    /// The values at `positions` along `axis`. Those are i32, and broadcast along the other axes.
    pub fn gather(&self, axis: usize, positions: &Self) -> Self {
        let mut across = self.layout.shape.clone();
        across[axis] = 1;
        let shape =
            broadcast_shapes(&across, positions.shape()).expect("the op checked the shapes");
        if self.count() == 0 {
            return Self::filled(Scalar::Int(0), &shape, &[self, positions]);
        }
        let stored = self.stored();
        let table = stored.slice(axis, 0, 1, 1).expand(&shape);
        let stride = Scalar::Int(stored.layout.strides[axis] as i64);
        let stride = Self::constant(stride, DType::I64, &shape, self.device());
        let kernel = Kernel::Map(Program::gather(self.dtype()));
        let inputs = smallvec![positions.expand(&shape), stride, table];
        record_one(self.device(), kernel, inputs, Output::new(self.dtype(), &shape))
    }

    /// At each of `size` places along `axis`, the sum or the extreme of the values whose position it is.
    pub fn scatter(&self, reducer: Reducer, axis: usize, positions: &Self, size: usize) -> Self {
        let sources =
            broadcast_shapes(self.shape(), positions.shape()).expect("the op checked the shapes");
        let mut shape = sources.clone();
        shape[axis] = size;
        if sources[axis] == 0 {
            return Self::filled(reducer.identity(self.dtype()), &shape, &[self, positions]);
        }
        // Positions that repeat along another axis need sorting only once.
        let mut distinct = positions.layout.expand(&sources).compact();
        distinct.shape[axis] = sources[axis];
        let axis_last: Dims =
            (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect();
        let rows = positions.view(distinct).permute(&axis_last);
        let [order, destinations] = rows.sorted_once(size, || {
            let outputs = [(); 2].map(|()| Output::new(DType::I32, rows.shape()));
            Self::try_launch(Kernel::Sort(Order::Below(size)), &[&rows], outputs)
                .expect("it is a core kernel")
        });
        let [order, destinations] =
            [order, destinations].map(|own| own.unpermute(&axis_last).expand(&sources));
        let dtype = self.dtype().register();
        let (terms, epilogue) = (Program::input(dtype), Program::result(dtype));
        let inputs = smallvec![destinations, order, self.widened().expand(&sources)];
        let kernel = Kernel::Scatter { reducer, axis, terms, epilogue };
        record_one(self.device(), kernel, inputs, Output::new(dtype, &shape)).cast(self.dtype())
    }

    /// With its last position along `axis` repeated up to `size`, and its axes in memory as they were.
    /// As maps, this joins a rounding that follows in one kernel.
    pub fn edge_padded(&self, axis: usize, size: usize) -> Self {
        let (len, rank) = (self.shape()[axis], self.shape().len());
        if size == len {
            return self.clone();
        }
        let mut order: Dims = (0..rank).collect();
        if rank >= 2 && self.layout.strides[rank - 2].abs() < self.layout.strides[rank - 1].abs() {
            order.swap(rank - 2, rank - 1);
        }
        let along: Dims = order.iter().map(|&own| if own == axis { size } else { 1 }).collect();
        let last = Self::constant(Scalar::Int(len as i64 - 1), DType::I32, &[], self.device());
        let positions = Self::positions(size as i32, self.device()).reshape(&along);
        let [sources] = Self::map([&positions, &last], |[at, last]| [at.with(Func::Minimum, last)]);
        self.permute(&order).gather(order[axis], &sources).permute(&order)
    }

    /// With zeros after the last position of `axis`, up to `size`. It is a map, to fuse with the cast or the
    /// reordering that comes with it.
    pub fn zero_padded(&self, axis: usize, size: usize) -> Self {
        let len = self.shape()[axis];
        if size == len {
            return self.clone();
        }
        let mut along = Dims::from_elem(1, self.shape().len());
        along[axis] = size;
        let last = Self::constant(Scalar::Int(len as i64 - 1), DType::I32, &[], self.device());
        let positions = Self::positions(size as i32, self.device()).reshape(&along);
        let [sources] = Self::map([&positions, &last], |[at, last]| [at.with(Func::Minimum, last)]);
        let [padded] =
            Self::map([&self.gather(axis, &sources), &positions, &last], |[x, at, last]| {
                [at.with(Func::Le, last).select(x, x.literal(0))]
            });
        padded
    }

    /// Adds up windows along `axis`, whose taps are the last axis, into `size` positions.
    pub fn fold(&self, axis: usize, spacing: Spacing, size: usize) -> Self {
        let mut shape = Dims::from_slice(&self.shape()[..self.shape().len() - 1]);
        shape[axis] = size;
        if self.count() == 0 {
            return Self::filled(Scalar::Int(0), &shape, &[self]);
        }
        launch(Kernel::Fold { axis, spacing }, &[self], Output::new(self.dtype(), &shape))
    }
}
