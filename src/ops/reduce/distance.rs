//! Directions of vectors, and distances between them.

use crate::Tensor;
use crate::ir::Kind;
use crate::ops::operand::broadcast;
use crate::ops::{Axes, Integer};
use crate::tensor::Site;

impl Tensor {
    /// These values over their `p`-norm along `axes`, or over `eps` where that is greater. PyTorch's
    /// default is 1e-12.
    #[track_caller]
    pub fn normalize(&self, p: f64, axes: impl Axes, eps: f64) -> Self {
        const OP: &str = "normalize";
        self.expect_float_or_complex(OP);
        check_value!(eps >= 0.0, "{OP}: eps must not be negative, but is {eps}");
        let x = self.widened();
        let length = x.length(OP, p, &self.axes(OP, axes));
        (x / length.clamp_min(eps)).to_dtype(self.dtype())
    }

    /// The cosine of the angle between these vectors along `axis` and those of `other`, which broadcast. Each length
    /// counts as at least `eps`, for which PyTorch's default is 1e-8.
    #[track_caller]
    pub fn cosine_similarity(&self, other: &Self, axis: impl Integer, eps: f64) -> Self {
        const OP: &str = "cosine_similarity";
        let _site = Site::of(OP).enter();
        let [a, b] = self.paired(OP, other, Kind::Bool);
        a.expect_float(OP);
        check_value!(eps >= 0.0, "{OP}: eps must not be negative, but is {eps}");
        let shape = broadcast(OP, a.shape(), b.shape());
        let axes = a.expanded(&shape).axes(OP, [axis]);
        // Only `axis` is expanded first, so that each length is found once.
        let direction = |x: &Self| {
            let mut own = [&vec![1; shape.len() - x.ndim()], x.shape()].concat();
            axes.iter().for_each(|&axis| own[axis] = shape[axis]);
            x.widened().expanded(&own)
        };
        let [u, v] = [direction(&a), direction(&b)];
        (u.normalize(2.0, &axes[..], eps) * v.normalize(2.0, &axes[..], eps))
            .sum(&axes[..])
            .to_dtype(a.dtype())
    }

    /// The `p`-norm of the difference between each of these rows `[.., m, size]` and each of the rows
    /// `[.., n, size]` of `other`: `[.., m, n]`.
    ///
    /// It subtracts each pair, so small distances are accurate. A backward pass stores those
    /// `m · n · size` differences.
    #[track_caller]
    pub fn cdist(&self, other: &Self, p: f64) -> Self {
        const OP: &str = "cdist";
        self.expect_matching_floats(OP, other);
        check_value!(p >= 0.0, "{OP}: p must not be negative, but is {p}");
        let (a, b) = (self.shape(), other.shape());
        let ([batch_a @ .., _, size_a], [batch_b @ .., _, size_b]) = (a, b) else {
            mistake!(Shape, "{OP}: needs 2 or more axes, but the shapes are {a:?} and {b:?}");
        };
        check_shape!(size_a == size_b, "{OP}: the rows of shapes {a:?} and {b:?} differ in size");
        broadcast(OP, batch_a, batch_b);
        let differences = self.widened().unsqueeze(-2) - other.widened().unsqueeze(-3);
        differences.norm(p, -1).to_dtype(self.dtype())
    }
}
