//! Running sums and products.
//!
//! A product's derivative by a factor is the product over that factor. Where the factor is zero it
//! is the product of the others instead, which is exact at any order, but can overflow on the way.

use crate::Tensor;
use crate::autograd::{Mapped, OnComplex, Primitive, Saved, Saves, apply};
use crate::ir::{Expr, Func, Reducer};
use crate::ops::elementwise::primitive::{A, B, Partial, formula};
use crate::ops::{Integer, Operand};
use crate::tensor::Array;

impl Tensor {
    /// The running sum along `axis`. f16 and bf16 are summed in f32; integers and bools give i64.
    #[track_caller]
    pub fn cumsum(&self, axis: impl Integer) -> Self {
        let axis = self.axis("cumsum", axis);
        apply(Cumsum(axis), &[&self.at_least_1d()]).with_shape(self.shape())
    }

    /// The running product along `axis`. Integers and bools give i64.
    #[track_caller]
    pub fn cumprod(&self, axis: impl Integer) -> Self {
        let axis = self.axis("cumprod", axis);
        if self.dtype().is_complex() {
            return self.at_least_1d().products_by_doubling(axis).with_shape(self.shape());
        }
        let dtype = Reducer::Product.result(self.dtype());
        let factors = self.to_dtype(dtype.register()).at_least_1d();
        apply(Cumprod(axis), &[&factors]).with_shape(self.shape()).to_dtype(dtype)
    }

    /// The product along the last axis, which keeps size one.
    #[track_caller]
    pub(super) fn row_products(&self) -> Self {
        if self.dtype().is_complex() {
            return self.products_by_halving();
        }
        let dtype = Reducer::Product.result(self.dtype());
        apply(RowProducts, &[&self.to_dtype(dtype.register())]).to_dtype(dtype)
    }

    /// [`Self::cumprod`] in plain ops, for complex values. Each round doubles how far back it reaches.
    #[track_caller]
    fn products_by_doubling(mut self, axis: usize) -> Self {
        let size = self.shape()[axis];
        for offset in powers_of_two_below(size) {
            let late =
                self.narrow(axis, offset, size - offset) * self.narrow(axis, 0, size - offset);
            self = Self::cat(&[self.narrow(axis, 0, offset), late], axis);
        }
        self
    }

    /// [`Self::row_products`] in plain ops, for complex values.
    #[track_caller]
    fn products_by_halving(&self) -> Self {
        let (last, size) = (self.ndim() - 1, self.shape()[self.ndim() - 1]);
        if size <= 1 {
            // One more than the sum of no values.
            return if size == 0 { self.sum_keepdim(last) + 1 } else { self.unchanged() };
        }
        let parts = self.split_with_sizes([size / 2, size / 2, size % 2], last);
        Self::cat(&[&(&parts[0] * &parts[1]), &parts[2]], last).products_by_halving()
    }

    /// Each value replaced by the one before it along `axis`, and the first by 1.
    fn delayed(&self, axis: usize) -> Self {
        let size = self.shape()[axis];
        let first = self.narrow(axis, 0, size.min(1)).ones_like();
        Self::cat(&[first, self.narrow(axis, 0, size.saturating_sub(1))], axis)
    }
}

/// `a · b`, but zero where one is zero and the other has overflowed.
fn times(a: &Tensor, b: &Tensor) -> Tensor {
    fn body([a, b]: [Expr; 2]) -> Expr {
        let [a_size, b_size] = [a, b].map(|x| x.apply(Func::Abs));
        let clash = a_size.with(Func::Minimum, b_size).is(Func::Eq, 0)
            * a_size.with(Func::Maximum, b_size).is(Func::Eq, f64::INFINITY);
        clash.select(a.literal(0), a * b)
    }
    let partials =
        [Partial(B, |g, v| times(g, v.input(1))), Partial(A, |g, v| times(g, v.input(0)))];
    formula("mul", [a, b], body, partials)
}

/// `dividend / x` where `x` is not zero, else `otherwise`.
fn over(dividend: &Tensor, x: &Tensor, otherwise: impl Operand) -> Tensor {
    let vanishes = x.eq(0);
    vanishes.where_(otherwise, dividend / vanishes.where_(1, x))
}

/// `h[i] = gains[i] · h[i − 1] + inflows[i]` along `axis`. Each round doubles how far back it reaches.
fn recurrence(mut gains: Tensor, inflows: Tensor, axis: usize) -> Tensor {
    let (size, mut h) = (inflows.shape()[axis], inflows);
    for offset in powers_of_two_below(size) {
        let late = |x: &Tensor| x.narrow(axis, offset, size - offset);
        let carried = |x: &Tensor| times(&late(&gains), &x.narrow(axis, 0, size - offset));
        h = Tensor::cat(&[h.narrow(axis, 0, offset), late(&h) + carried(&h)], axis);
        gains = Tensor::cat(&[gains.narrow(axis, 0, offset), carried(&gains)], axis);
    }
    h
}

/// 1, 2, 4, … below `end`.
pub(in crate::ops) fn powers_of_two_below(end: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..usize::BITS).map(|power| 1 << power).filter(move |&offset| offset < end)
}

struct Cumsum(usize);

impl Primitive for Cumsum {
    fn name(&self) -> &'static str {
        "cumsum"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].scan(Reducer::Sum, self.0)
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        grad.flip(self.0).cumsum(self.0).flip(self.0)
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        tangent.cumsum(self.0)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        inputs[0].value.cumsum(self.0 + 1)
    }
}

struct Cumprod(usize);

impl Primitive for Cumprod {
    fn name(&self) -> &'static str {
        "cumprod"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].scan(Reducer::Product, self.0)
    }

    fn saves(&self, _: usize) -> Saves {
        Saves::input(0).and(Saves::OUTPUT)
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let (axis, x, products) = (self.0, saved.input(0), saved.output());
        let from_later = recurrence(x.flip(axis).delayed(axis), grad.flip(axis), axis).flip(axis);
        let totals = (grad * products).flip(axis).cumsum(axis).flip(axis);
        over(&totals, x, times(&products.delayed(axis), &from_later))
    }

    fn jvp(&self, _: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        let (axis, x, products) = (self.0, saved.input(0), saved.output());
        let from_zeros = x.eq(0).where_(products.delayed(axis) * tangent, 0);
        products * over(tangent, x, 0).cumsum(axis) + recurrence(x.clone(), from_zeros, axis)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        inputs[0].value.cumprod(self.0 + 1)
    }
}

struct RowProducts;

impl RowProducts {
    /// For each factor, the product of all the others in its row.
    fn cofactors(saved: &Saved) -> Tensor {
        let (x, axis) = (saved.input(0), saved.output().ndim() - 1);
        let [before, after] = [x.clone(), x.flip(axis)].map(|x| x.delayed(axis).cumprod(axis));
        over(saved.output(), x, times(&before, &after.flip(axis)))
    }
}

impl Primitive for RowProducts {
    fn name(&self) -> &'static str {
        "prod"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].reduce(Reducer::Product, &[inputs[0].shape().len() - 1])
    }

    fn saves(&self, _: usize) -> Saves {
        Saves::input(0).and(Saves::OUTPUT)
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        grad * Self::cofactors(saved)
    }

    fn jvp(&self, _: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        (tangent * Self::cofactors(saved)).sum_keepdim(-1)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        inputs[0].value.row_products()
    }
}
