//! The normal distribution of vectors.

use std::f64::consts::TAU;

use super::arguments::{Domain, blank, parameters, value_beside};
use super::{Distribution, KlDivergence, expect_same_events};
use crate::ir::Dims;
use crate::ops::autocast::without_rounding;
use crate::ops::{Value, broadcast};
use crate::tensor::Site;
use crate::{Generator, Operand, Tensor, linalg};

const FAMILY: &str = "MultivariateNormal";

/// The normal distribution over the last axis. A matrix that is not symmetric and positive definite is a fault.
#[derive(Clone, Debug)]
pub struct MultivariateNormal {
    loc: Tensor,
    /// With zeros above its diagonal.
    scale_tril: Tensor,
    batch: Dims,
}

impl MultivariateNormal {
    /// With the mean `loc [.., size]` and this `covariance [.., size, size]`.
    #[track_caller]
    pub fn new(loc: impl Operand, covariance: impl Operand) -> Self {
        let _site = Site::of(FAMILY).enter();
        let given = Self::of(loc.value(), covariance.value());
        Self { scale_tril: linalg::cholesky(&symmetric(&given.scale_tril)), ..given }
    }

    /// With the inverse of `precision` as the covariance.
    #[track_caller]
    pub fn from_precision(loc: impl Operand, precision: impl Operand) -> Self {
        let _site = Site::of(FAMILY).enter();
        let given = Self::of(loc.value(), precision.value());
        // Factored from its other corner, it is the transposed inverse of the scale times the inverse.
        let inverse = linalg::cholesky(&symmetric(&given.scale_tril).flip([-2, -1]))
            .flip([-2, -1])
            .transpose(-2, -1);
        let identity = Tensor::eye_as(inverse.size(-1), inverse.dtype(), inverse.device());
        Self { scale_tril: linalg::solve_triangular(&inverse, &identity, false), ..given }
    }

    /// With the covariance's Cholesky factor: lower triangular, with a positive diagonal.
    #[track_caller]
    pub fn from_scale_tril(loc: impl Operand, scale_tril: impl Operand) -> Self {
        let given = Self::of(loc.value(), scale_tril.value());
        let factor = given.scale_tril.detach();
        let is_valid = (factor.triu(1).eq(0).all(-1) & factor.diagonal(0, -2, -1).gt(0))
            .verified(FAMILY, "scale_tril must be lower triangular, with a positive diagonal");
        Self {
            loc: given.loc.subject_to(&is_valid),
            scale_tril: given.scale_tril.tril(0).subject_to(&is_valid),
            ..given
        }
    }

    /// With `matrix` in the place of the scale, whatever it is.
    #[track_caller]
    fn of(loc: Value, matrix: Value) -> Self {
        let (Value::Tensor(loc), Value::Tensor(matrix)) = (loc, matrix) else {
            mistake!(Value, "{FAMILY}: needs two tensors")
        };
        let (means, sizes) = (loc.shape(), matrix.shape());
        let fits = means.last().is_some_and(|&size| sizes.ends_with(&[size, size]));
        check_shape!(
            fits,
            "{FAMILY}: a matrix of shape {sizes:?} does not fit a mean of shape {means:?}"
        );
        let given = [
            (Value::Tensor(loc.unsqueeze(-1)), Domain::Finite),
            (Value::Tensor(matrix), Domain::Finite),
        ];
        let ([loc, scale_tril], shape) =
            parameters(FAMILY, given, "the mean and the matrix must be finite");
        Self { loc: loc.squeeze(-1), scale_tril, batch: shape[..shape.len() - 2].into() }
    }

    /// The covariance's Cholesky factor, `[..batch, size, size]`.
    #[track_caller]
    pub fn scale_tril(&self) -> Tensor {
        self.scale_tril.expanded(&[&self.batch, self.event_shape(), self.event_shape()].concat())
    }

    /// `[..batch, size, size]`
    #[track_caller]
    pub fn covariance_matrix(&self) -> Tensor {
        let _precision = without_rounding();
        self.scale_tril().matmul(&self.scale_tril.transpose(-2, -1))
    }

    #[track_caller]
    fn half_log_determinant(&self) -> Tensor {
        self.scale_tril.diagonal(0, -2, -1).log().sum(-1)
    }

    /// The squared length of each of `vectors` in the covariance's own units.
    #[track_caller]
    fn squared_distances(&self, vectors: &Tensor) -> Tensor {
        let (columns, shape) = self.as_columns(vectors);
        let solved =
            linalg::solve_triangular(&self.scale_tril.to_dtype(vectors.dtype()), &columns, false);
        solved.square().sum(-2).movedim(-1, 0).with_shape(&shape[..shape.len() - 1])
    }

    /// All the `vectors` that meet one matrix as its columns, so that it is not repeated for each; and the shape that they
    /// broadcast to with the matrices.
    #[track_caller]
    fn as_columns(&self, vectors: &Tensor) -> (Tensor, Dims) {
        let own = &self.scale_tril.shape()[..self.scale_tril.ndim() - 1];
        let shape = broadcast(FAMILY, vectors.shape(), own);
        let (shared, each) = shape.split_at(shape.len() - own.len());
        (
            vectors
                .expanded(&shape)
                .with_shape(&[&[shared.iter().product()], each].concat())
                .movedim(0, -1),
            shape,
        )
    }
}

/// The matrices, with a fault unless they are symmetric but for rounding.
#[track_caller]
fn symmetric(matrices: &Tensor) -> Tensor {
    const ALLOWED: f64 = 1e-2;
    let values = matrices.detach();
    let roots = values.diagonal(0, -2, -1).abs().sqrt();
    let is_near = (&values - values.transpose(-2, -1))
        .abs()
        .le(roots.unsqueeze(-1) * roots.unsqueeze(-2) * ALLOWED);
    matrices.subject_to(
        &is_near.verified(FAMILY, "the matrix is not symmetric; from_scale_tril takes a factor"),
    )
}

impl Distribution for MultivariateNormal {
    fn batch_shape(&self) -> &[usize] {
        &self.batch
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn event_shape(&self) -> &[usize] {
        &self.loc.shape()[self.loc.ndim() - 1..]
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let deviations =
            value_beside(value, &self.loc, &self.batch, self.event_shape()) - &self.loc;
        -0.5 * (self.squared_distances(&deviations) + self.loc.size(-1) as f64 * TAU.ln())
            - self.half_log_determinant()
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let _precision = without_rounding();
        let zeros = blank(
            &[&self.loc, &self.scale_tril],
            shape,
            &[&self.batch, self.event_shape()].concat(),
        );
        let (columns, shape) = self.as_columns(&zeros.normal("sample", rng));
        self.scale_tril.matmul(&columns).movedim(-1, 0).with_shape(&shape) + &self.loc
    }

    fn entropy(&self) -> Tensor {
        (self.half_log_determinant() + 0.5 * self.loc.size(-1) as f64 * (1.0 + TAU.ln()))
            .expanded(&self.batch)
    }

    fn mean(&self) -> Tensor {
        self.loc
            .subject_to(&self.scale_tril.isnan())
            .expanded(&[&self.batch, self.event_shape()].concat())
    }

    fn variance(&self) -> Tensor {
        self.scale_tril().square().sum(-1)
    }
}

impl KlDivergence for MultivariateNormal {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        expect_same_events(self, q);
        let dtype = self.loc.dtype().promote(q.loc.dtype());
        let relative = linalg::solve_triangular(
            &q.scale_tril.to_dtype(dtype),
            &self.scale_tril.to_dtype(dtype),
            false,
        );
        let squares = relative.square().sum([-2, -1])
            + q.squared_distances(&(self.loc.to_dtype(dtype) - &q.loc));
        0.5 * (squares - self.loc.size(-1))
            + (q.half_log_determinant() - self.half_log_determinant())
    }
}
