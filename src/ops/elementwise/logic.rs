//! Comparisons and logic, and choosing by them.

use super::primitive::{A, FLAT, Partial, elementwise};
use crate::ir::{Func, Kind};
use crate::ops::Operand;
use crate::ops::operand::{Value, broadcast, promote};
use crate::{DType, Tensor};

impl Tensor {
    /// `self == other` for each pair, as bools.
    #[track_caller]
    pub fn eq(&self, other: impl Operand) -> Self {
        let [a, b] = promote("eq", [Value::Tensor(self.clone()), other.value()], Kind::Bool, self);
        if a.dtype().is_complex() {
            return a.real().eq(b.real()) & a.imag().eq(b.imag());
        }
        elementwise(Func::Eq, [&a, &b], [FLAT; 2])
    }

    /// `self != other` for each pair, as bools.
    #[track_caller]
    pub fn ne(&self, other: impl Operand) -> Self {
        let [a, b] = promote("ne", [Value::Tensor(self.clone()), other.value()], Kind::Bool, self);
        if a.dtype().is_complex() {
            return !a.eq(b);
        }
        elementwise(Func::Ne, [&a, &b], [FLAT; 2])
    }

    /// `self < other` for each pair, as bools.
    #[track_caller]
    pub fn lt(&self, other: impl Operand) -> Self {
        let [a, b] = self.paired("lt", other, Kind::Bool);
        elementwise(Func::Lt, [&a, &b], [FLAT; 2])
    }

    /// `self <= other` for each pair, as bools.
    #[track_caller]
    pub fn le(&self, other: impl Operand) -> Self {
        let [a, b] = self.paired("le", other, Kind::Bool);
        elementwise(Func::Le, [&a, &b], [FLAT; 2])
    }

    /// `self > other` for each pair, as bools.
    #[track_caller]
    pub fn gt(&self, other: impl Operand) -> Self {
        let [a, b] = self.paired("gt", other, Kind::Bool);
        elementwise(Func::Lt, [&b, &a], [FLAT; 2])
    }

    /// `self >= other` for each pair, as bools.
    #[track_caller]
    pub fn ge(&self, other: impl Operand) -> Self {
        let [a, b] = self.paired("ge", other, Kind::Bool);
        elementwise(Func::Le, [&b, &a], [FLAT; 2])
    }

    /// Whether each pair is equal, or finite and within `atol + rtol · |other|`. PyTorch's defaults are 1e-5 and 1e-8.
    #[track_caller]
    pub fn isclose(&self, other: impl Operand, rtol: f64, atol: f64) -> Self {
        self.within_tolerance("isclose", other.value(), rtol, atol)
    }

    #[track_caller]
    pub(in crate::ops) fn within_tolerance(
        &self,
        op: &str,
        other: Value,
        rtol: f64,
        atol: f64,
    ) -> Self {
        let are_valid = rtol >= 0.0 && atol >= 0.0;
        check_value!(
            are_valid,
            "{op}: rtol and atol must not be negative, but are {rtol} and {atol}"
        );
        let [a, b] = promote(op, [Value::Tensor(self.clone()), other], Kind::Bool, self);
        let [a, b] = [a.detach(), b.detach()];
        // Large integers that differ may be one float.
        let exact_gap = match a.dtype().kind() {
            Kind::Int => a.maximum(&b).long() - a.minimum(&b).long(),
            _ => a.widened() - b.widened(),
        };
        let mut gap = exact_gap.widened().abs();
        if a.dtype() == crate::DType::I64 {
            // A gap that wraps around is too large for rounding to matter.
            gap = exact_gap.lt(0).where_((a.widened() - b.widened()).abs(), gap);
        }
        a.eq(&b) | gap.isfinite() & gap.le(b.widened().abs() * rtol + atol)
    }

    /// Whether each value is below zero, or is −0.
    #[track_caller]
    pub fn signbit(&self) -> Self {
        self.expect_real("signbit");
        let x = self.detach().widened();
        x.eq(0).where_(x.reciprocal(), &x).lt(0)
    }

    /// Whether each value is NaN.
    #[track_caller]
    pub fn isnan(&self) -> Self {
        self.ne(self)
    }

    /// Whether each value is ∞ or -∞.
    #[track_caller]
    pub fn isinf(&self) -> Self {
        match self.dtype().kind() {
            Kind::Complex => self.real().isinf() | self.imag().isinf(),
            Kind::Float => self.detach().abs().eq(f64::INFINITY),
            Kind::Bool | Kind::Int => self.isnan(),
        }
    }

    /// Whether each value is neither NaN nor infinite.
    #[track_caller]
    pub fn isfinite(&self) -> Self {
        match self.dtype().kind() {
            Kind::Complex => self.real().isfinite() & self.imag().isfinite(),
            Kind::Float => self.detach().abs().lt(f64::INFINITY),
            Kind::Bool | Kind::Int => self.eq(self),
        }
    }

    /// Whether both of each pair are other than zero. For bools, `&` does the same.
    #[track_caller]
    pub fn logical_and(&self, other: &Self) -> Self {
        self.logical("logical_and", Func::And, other)
    }

    /// Whether either of each pair is other than zero. For bools, `|` does the same.
    #[track_caller]
    pub fn logical_or(&self, other: &Self) -> Self {
        self.logical("logical_or", Func::Or, other)
    }

    /// Whether just one of each pair is other than zero. For bools, `^` does the same.
    #[track_caller]
    pub fn logical_xor(&self, other: &Self) -> Self {
        self.logical("logical_xor", Func::Xor, other)
    }

    /// Whether each value is zero. For bools, `!` does the same.
    #[track_caller]
    pub fn logical_not(&self) -> Self {
        self.eq(false)
    }

    #[track_caller]
    fn logical(&self, op: &str, func: Func, other: &Self) -> Self {
        let [a, b] = self.to_dtype(DType::Bool).paired(op, other.to_dtype(DType::Bool), Kind::Bool);
        elementwise(func, [&a, &b], [FLAT; 2])
    }

    /// `value` where the bool `mask` holds. The mask and this tensor broadcast.
    #[track_caller]
    pub fn masked_fill(&self, mask: &Self, value: impl Operand) -> Self {
        const OP: &str = "masked_fill";
        self.expect_mask(OP, mask);
        let shape = broadcast(OP, self.shape(), mask.shape());
        mask.where_(self.filling(OP, value).spread_over(OP, &shape), self)
    }

    #[track_caller]
    pub(in crate::ops) fn expect_mask(&self, op: &str, mask: &Self) {
        self.expect_same_device(op, mask);
        let dtype = mask.dtype();
        check_dtype!(dtype == DType::Bool, "{op}: the mask must be bool, not {dtype}");
    }

    /// `then` where this bool tensor holds, else `otherwise`: `torch.where(self, then, otherwise)`.
    #[track_caller]
    pub fn where_(&self, then: impl Operand, otherwise: impl Operand) -> Self {
        check_dtype!(
            self.dtype() == DType::Bool,
            "where_: the condition comes first and must be bool, but is {self:?}"
        );
        let [then, otherwise] =
            promote("where_", [then.value(), otherwise.value()], Kind::Bool, self);
        broadcast("where_", self.shape(), &broadcast("where_", then.shape(), otherwise.shape()));
        let by_then = Partial(A, |g, v| v.input(0).where_(g, 0));
        let by_otherwise = Partial(A, |g, v| v.input(0).where_(0, g));
        elementwise(Func::Where, [self, &then, &otherwise], [FLAT, by_then, by_otherwise])
    }
}
