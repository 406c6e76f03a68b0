//! The values at given ranks: medians and quantiles.

use crate::ir::{Kind, Reducer};
use crate::ops::operand::Value;
use crate::ops::{Axes, Integer, Operand};
use crate::tensor::Site;
use crate::{DType, Tensor};

impl Tensor {
    /// The middle value over `axes`, and the lower of two. It is NaN if there is one. Of equal values, one has the
    /// whole gradient.
    #[track_caller]
    pub fn median(&self, axes: impl Axes) -> Self {
        let axes = self.axes("median", axes);
        self.middle("median", &axes, false).without_axes(&axes)
    }

    /// [`Tensor::median`], with `axes` kept at size one.
    #[track_caller]
    pub fn median_keepdim(&self, axes: impl Axes) -> Self {
        self.middle("median", &self.axes("median", axes), false)
    }

    /// [`Tensor::median`] of the values that are not NaN.
    #[track_caller]
    pub fn nanmedian(&self, axes: impl Axes) -> Self {
        let axes = self.axes("nanmedian", axes);
        self.middle("nanmedian", &axes, true).without_axes(&axes)
    }

    /// The `k`th smallest value along `axis`, counting from 1, and its i64 position, as in a stable sort.
    #[track_caller]
    pub fn kthvalue(&self, k: usize, axis: impl Integer) -> (Self, Self) {
        const OP: &str = "kthvalue";
        self.expect_real(OP);
        let (axis, shape) = (self.axis(OP, axis), self.shape());
        let rows = self.at_least_1d().movedim(axis, -1);
        let (last, fits) = (rows.ndim() - 1, (1..=rows.size(-1)).contains(&k));
        check_value!(
            fits,
            "{OP}: k is {k}, but must be from 1 to the size of axis {axis} of shape {shape:?}"
        );
        let rank = Self::constant(
            (k as i64 - 1).into(),
            DType::I32,
            &rows.shape_with(last, 1),
            self.device(),
        );
        let position = rows.order_at(OP, &rank);
        (rows.gathered(last, &position).squeeze(last), position.long().squeeze(last))
    }

    /// The value over `axes` that the share `q` of the others lie below, by linear interpolation between the two
    /// nearest. It is NaN if there is one.
    ///
    /// `q` is a number, or a tensor whose shape goes before the result's. One outside [0, 1] in a tensor is a fault.
    #[track_caller]
    pub fn quantile(&self, q: impl Operand, axes: impl Axes) -> Self {
        self.interpolated("quantile", q.value(), &self.axes("quantile", axes), [false, false])
    }

    /// [`Tensor::quantile`], with `axes` kept at size one.
    #[track_caller]
    pub fn quantile_keepdim(&self, q: impl Operand, axes: impl Axes) -> Self {
        self.interpolated("quantile", q.value(), &self.axes("quantile", axes), [false, true])
    }

    /// [`Tensor::quantile`] of the values that are not NaN.
    #[track_caller]
    pub fn nanquantile(&self, q: impl Operand, axes: impl Axes) -> Self {
        self.interpolated("nanquantile", q.value(), &self.axes("nanquantile", axes), [true, false])
    }

    #[track_caller]
    fn middle(&self, op: &'static str, axes: &[usize], skips_nan: bool) -> Self {
        let _site = Site::of(op).enter();
        let ranked = Ranked::new(op, self, axes, skips_nan);
        ranked.at(&(&ranked.last >> 1)).with_shape(&self.reduced_shape(axes))
    }

    #[track_caller]
    fn interpolated(
        &self,
        op: &'static str,
        q: Value,
        axes: &[usize],
        [skips_nan, keeps_axes]: [bool; 2],
    ) -> Self {
        let _site = Site::of(op).enter();
        self.expect_float(op);
        let wide = self.dtype().register();
        let number = if let Value::Number(q, _) = &q { Some(q.to_f64()) } else { None };
        let q = match q {
            Value::Number(q, _) => {
                check_value!(
                    (0.0..=1.0).contains(&q.to_f64()),
                    "{op}: q must be from 0 to 1, but is {q}"
                );
                Self::constant(q, wide, &[], self.device())
            }
            Value::Tensor(q) => {
                self.expect_same_device(op, &q);
                q.expect_real(op);
                (q.ge(0) & q.le(1))
                    .verified(op, "a q is not between 0 and 1")
                    .where_(q.to_dtype(wide), 0)
            }
            Value::Complex(_) => mistake!(DType, "{op}: q cannot be complex"),
        };
        let (ranked, shares) = (Ranked::new(op, self, axes, skips_nan), q.reshape([q.numel()]));
        let terms = self.terms(axes);
        let (below, weight) = if let Some(q) = number.filter(|_| !skips_nan) {
            let place = q * (terms - 1) as f64;
            (ranked.last.full_like(place as i64), shares.full_like(place.fract()))
        } else {
            check_shape!(
                terms <= 1 << f32::MANTISSA_DIGITS || wide == DType::F64,
                "{op}: f32 cannot rank {terms} values; use f64, or quantile with q as a number"
            );
            let place = &shares * &ranked.last;
            (place.to_dtype(DType::I32), &place - place.detach().floor())
        };
        let above = (&below + weight.gt(0)).minimum(&ranked.last);
        let [low, high] = ranked.at(&Self::cat(&[below, above], -1)).widened().chunk_exact(-1);
        // From the nearer end, so that both are met exactly. An infinity is its own neighbour.
        let gap = (low.eq(&high) & low.isinf()).where_(0, &high - &low);
        let between = weight.lt(0.5).where_(&low + &weight * &gap, &high - (1 - &weight) * &gap);
        let values =
            gap.isinf().where_(&low * (1 - &weight) + &high * &weight, between).movedim(-1, 0);
        let rest = if keeps_axes { &self.reduced_shape(axes) } else { &values.shape()[1..] };
        values.with_shape(&[q.shape(), rest].concat()).to_dtype(self.dtype())
    }
}

/// Rows whose values can be had by their ranks.
struct Ranked {
    op: &'static str,
    rows: Tensor,
    /// The i32 rank of the greatest value that counts, in a last axis of size one.
    last: Tensor,
    /// Which rows give NaN at every rank.
    is_spoiled: Option<Tensor>,
}

impl Ranked {
    #[track_caller]
    fn new(op: &'static str, x: &Tensor, axes: &[usize], skips_nan: bool) -> Self {
        x.expect_real(op);
        let (terms, shape) = (x.terms(axes), x.shape());
        check_shape!(terms > 0, "{op}: axes {axes:?} of shape {shape:?} hold no values");
        let rows = x.merged_last(axes);
        let axis = rows.ndim() - 1;
        let mut last = Tensor::constant(
            (terms as i64 - 1).into(),
            DType::I32,
            &rows.shape_with(axis, 1),
            x.device(),
        );
        let has_floats = x.dtype().kind() == Kind::Float;
        if has_floats && skips_nan {
            last = (last - rows.isnan().sum_keepdim(axis).to_dtype(DType::I32)).clamp_min(0);
        }
        let is_spoiled =
            (has_floats && !skips_nan).then(|| rows.isnan().extreme(&[axis], Reducer::Max));
        Self { op, rows, last, is_spoiled }
    }

    #[track_caller]
    fn at(&self, ranks: &Tensor) -> Tensor {
        // NaN is the greatest.
        let ranks = self
            .is_spoiled
            .as_ref()
            .map_or(ranks.clone(), |is_spoiled| is_spoiled.where_(&self.last, ranks));
        self.rows.gathered(self.rows.ndim() - 1, &self.rows.order_at(self.op, &ranks))
    }
}
