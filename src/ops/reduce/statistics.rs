//! Variances, norms and `logsumexp`.

use crate::Tensor;
use crate::ir::{Moment, Reducer};
use crate::ops::Axes;

impl Tensor {
    /// The variance over `axes`: the sum of squared deviations over their count less `correction`.
    /// That is 1 for a sample, as PyTorch has it by default, and 0 for a population.
    #[track_caller]
    pub fn var(&self, axes: impl Axes, correction: usize) -> Self {
        let axes = self.axes("var", axes);
        self.spread("var", &axes, Moment::mean_square, correction).without_axes(&axes)
    }

    /// [`Tensor::var`], with `axes` kept at size one.
    #[track_caller]
    pub fn var_keepdim(&self, axes: impl Axes, correction: usize) -> Self {
        self.spread("var", &self.axes("var", axes), Moment::mean_square, correction)
    }

    /// The square root of [`Tensor::var`]. Its gradient is 0 where the values are all equal.
    #[track_caller]
    pub fn std(&self, axes: impl Axes, correction: usize) -> Self {
        let axes = self.axes("std", axes);
        self.spread("std", &axes, Moment::root_mean_square, correction).without_axes(&axes)
    }

    /// [`Tensor::std`], with `axes` kept at size one.
    #[track_caller]
    pub fn std_keepdim(&self, axes: impl Axes, correction: usize) -> Self {
        self.spread("std", &self.axes("std", axes), Moment::root_mean_square, correction)
    }

    /// The `p`-norm over `axes`, taken as one vector. `p` may be infinite, and 0 counts the values
    /// other than zero. The gradient at a value of zero is 0.
    #[track_caller]
    pub fn norm(&self, p: f64, axes: impl Axes) -> Self {
        let axes = self.axes("norm", axes);
        self.length("norm", p, &axes).to_dtype(self.dtype().to_real()).without_axes(&axes)
    }

    /// [`Tensor::norm`], with `axes` kept at size one.
    #[track_caller]
    pub fn norm_keepdim(&self, p: f64, axes: impl Axes) -> Self {
        self.length("norm", p, &self.axes("norm", axes)).to_dtype(self.dtype().to_real())
    }

    /// `log(sum(exp(x)))` over `axes`, without overflow.
    #[track_caller]
    pub fn logsumexp(&self, axes: impl Axes) -> Self {
        let axes = self.axes("logsumexp", axes);
        self.log_total(&axes).to_dtype(self.inexact_dtype()).without_axes(&axes)
    }

    /// [`Tensor::logsumexp`], with `axes` kept at size one.
    #[track_caller]
    pub fn logsumexp_keepdim(&self, axes: impl Axes) -> Self {
        self.log_total(&self.axes("logsumexp", axes)).to_dtype(self.inexact_dtype())
    }

    /// [`Self::logsumexp`], whose derivatives are 0 where all its terms are −∞.
    #[track_caller]
    pub(crate) fn log_total_of_chances(&self, axis: isize) -> Self {
        let is_empty = self.detach().max_keepdim(axis).eq(f64::NEG_INFINITY);
        is_empty
            .where_(f64::NEG_INFINITY, is_empty.where_(0, self).logsumexp_keepdim(axis))
            .squeeze(axis)
    }

    /// The deviations from the mean. A large mean is rounded, so a second pass corrects it.
    #[track_caller]
    pub(in crate::ops) fn centred(&self, axes: &[usize]) -> Self {
        let rough = self - self.detach().average(axes);
        &rough - rough.average(axes)
    }

    #[track_caller]
    fn spread(
        &self,
        op: &str,
        axes: &[usize],
        moment: fn(usize) -> Moment,
        correction: usize,
    ) -> Self {
        self.expect_float_or_complex(op);
        let moment = moment(self.terms(axes).saturating_sub(correction));
        match self.dtype().is_complex() {
            true => self.centred(axes).squared_moment(moment, axes),
            false => self.about_mean(moment, axes),
        }
    }

    /// A moment of the squared magnitudes of real or complex values. Unlike one of `abs`, it is smooth at zeros.
    #[track_caller]
    fn squared_moment(&self, moment: Moment, axes: &[usize]) -> Self {
        if !self.dtype().is_complex() {
            return self.moment(moment, axes);
        }
        self.view_as_real().moment(moment, &[axes, &[self.ndim()]].concat()).squeeze(-1)
    }

    #[track_caller]
    pub(in crate::ops) fn length(&self, op: &'static str, p: f64, axes: &[usize]) -> Self {
        self.expect_float_or_complex(op);
        check_value!(!p.is_nan(), "{op}: p is NaN");
        let x = self.widened();
        match p {
            f64::INFINITY => x.abs().attained(op, axes, Reducer::Max),
            f64::NEG_INFINITY => x.abs().attained(op, axes, Reducer::Min),
            2.0 => x.squared_moment(Moment::root_mean_square(1), axes),
            1.0 => x.abs().total(axes),
            0.0 => x.ne(0).total(axes),
            ..0.0 => {
                let vanishes = x.eq(0);
                let (sizes, unit) = vanishes.where_(1, x.abs()).in_units_of(Reducer::Min, axes);
                let of_others = sizes.pow(p).total(axes).pow(p.recip()) * unit;
                (vanishes.extreme(axes, Reducer::Max) & !of_others.isnan()).where_(0, of_others)
            }
            _ => {
                let (sizes, unit) = x.abs().in_units_of(Reducer::Max, axes);
                sizes.root(p.recip()).total(axes).root(p) * unit
            }
        }
    }

    /// These magnitudes divided by their extreme, so that their powers stay in range, and that extreme.
    /// It changes neither a norm nor its derivatives, so it counts as a constant.
    #[track_caller]
    fn in_units_of(&self, reducer: Reducer, axes: &[usize]) -> (Self, Self) {
        let unit = self.detach().extreme(axes, reducer).as_unit();
        (self / &unit, unit)
    }

    /// The root of a positive `degree`, with a gradient of 0 at zero, where it may be infinite.
    #[track_caller]
    fn root(&self, degree: f64) -> Self {
        let vanishes = self.eq(0);
        let safe = vanishes.where_(1, self);
        vanishes.where_(0, if degree == 2.0 { safe.sqrt() } else { safe.pow(degree.recip()) })
    }

    #[track_caller]
    fn log_total(&self, axes: &[usize]) -> Self {
        let x = self.widened();
        // The shift changes neither the result nor its derivatives, so it counts as a constant.
        let max = x.detach().real().extreme(axes, Reducer::Max);
        let shift = max.isinf().where_(0, max);
        (x - &shift).exp().total(axes).log() + shift
    }
}
