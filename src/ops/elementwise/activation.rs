//! Activations, alone and gated.

use std::f64::consts::TAU;

use super::backward::{relu_backward, sigmoid_backward};
use super::primitive::{A, B, FLAT, Formula, OUTPUT, Partial, elementwise, formula};
use crate::Tensor;
use crate::autograd::{Fused, Residuals, Saves, apply_fused};
use crate::ir::{Expr, Func, Kind};
use crate::ops::{Integer, Operand};
use crate::tensor::Array;

/// An activation that a matmul can apply as it stores its result.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// [`Tensor::relu`]
    Relu,
    /// [`Tensor::gelu`]
    Gelu,
    /// [`Tensor::silu`]
    Silu,
    /// [`Tensor::tanh`]
    Tanh,
    /// [`Tensor::sigmoid`]
    Sigmoid,
}

impl Activation {
    /// Applies the activation to each element.
    #[track_caller]
    pub fn forward(self, x: &Tensor) -> Tensor {
        match self {
            Self::Relu => x.relu(),
            Self::Gelu => x.gelu(),
            Self::Silu => x.silu(),
            Self::Tanh => x.tanh(),
            Self::Sigmoid => x.sigmoid(),
        }
    }
}

impl crate::Module for Activation {
    fn visit(&self, _: &mut crate::Visitor) {}
}

impl Tensor {
    /// `max(x, 0)`. Its gradient at 0 is 0.
    #[track_caller]
    pub fn relu(&self) -> Self {
        self.expect_numbers("relu");
        elementwise(Func::Relu, [self], [Partial(OUTPUT, |g, v| relu_backward(g, v.output()))])
    }

    /// `1 / (1 + exp(-x))`.
    #[track_caller]
    pub fn sigmoid(&self) -> Self {
        self.inexact_function(
            Func::Sigmoid,
            Partial(OUTPUT, |g, v| sigmoid_backward(g, v.output())),
        )
    }

    /// `x · sigmoid(x)`.
    #[track_caller]
    pub fn silu(&self) -> Self {
        const CURVATURE: Partial = Partial(A, |g, v| {
            let (x, gate) = (v.input(0), v.input(0).sigmoid());
            g * &gate * (1.0 - &gate) * (2.0 + x * (1.0 - 2.0 * gate))
        });
        let derivative =
            Partial(A, |g, v| g * v.input(0).inexact_function(Func::SiluDerivative, CURVATURE));
        self.inexact_function(Func::Silu, derivative)
    }

    /// `x · Φ(x)`, with Φ the normal distribution function itself, not its tanh approximation.
    #[track_caller]
    pub fn gelu(&self) -> Self {
        const CURVATURE: Partial = Partial(A, |g, v| {
            let square = v.input(0).square();
            g * (-0.5 * &square).exp() * (2.0 - square) / TAU.sqrt()
        });
        let derivative =
            Partial(A, |g, v| g * v.input(0).inexact_function(Func::GeluDerivative, CURVATURE));
        self.inexact_function(Func::Gelu, derivative)
    }

    /// `x` where it is positive, else `negative_slope · x`. With a tensor of slopes it is PReLU.
    #[track_caller]
    pub fn leaky_relu(&self, negative_slope: impl Operand) -> Self {
        let ([x, negative_slope], dtype) =
            self.paired_unrounded("leaky_relu", negative_slope, Kind::Float);
        x.gt(0).where_(&x, x.clamp_max(0) * negative_slope).to_dtype(dtype)
    }

    /// `x` where it is positive, else `alpha · (exp(x) - 1)`.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Self {
        self.expect_real("elu");
        let x = self.widened();
        x.gt(0).where_(&x, x.clamp_max(0).expm1() * alpha).to_dtype(self.inexact_dtype())
    }

    /// The scaled [`Tensor::elu`] of self-normalising networks.
    #[track_caller]
    pub fn selu(&self) -> Self {
        self.expect_real("selu");
        const ALPHA: f64 = 1.673_263_242_354_377_2;
        const SCALE: f64 = 1.050_700_987_355_480_5;
        (self.widened().elu(ALPHA) * SCALE).to_dtype(self.inexact_dtype())
    }

    /// `log(1 + exp(x))`, without overflow.
    #[track_caller]
    pub fn softplus(&self) -> Self {
        self.expect_real("softplus");
        self.logaddexp(self.zeros_like())
    }

    /// `log(sigmoid(x))`, without underflow.
    #[track_caller]
    pub fn log_sigmoid(&self) -> Self {
        self.expect_real("log_sigmoid");
        -(-self.to_dtype(self.inexact_dtype())).softplus()
    }

    /// `x · tanh(softplus(x))`.
    #[track_caller]
    pub fn mish(&self) -> Self {
        self.expect_real("mish");
        let x = self.widened();
        (x.softplus().tanh() * x).to_dtype(self.inexact_dtype())
    }

    /// `x / (1 + |x|)`.
    #[track_caller]
    pub fn softsign(&self) -> Self {
        let x = self.widened();
        (&x / (x.abs() + 1)).to_dtype(self.inexact_dtype())
    }

    /// [`Tensor::clamp`], but with no gradient on the bounds.
    #[track_caller]
    pub fn hardtanh(&self, min: f64, max: f64) -> Self {
        const OP: &str = "hardtanh";
        check_value!(min <= max, "{OP}: min {min} is not at most max {max}");
        let (min, max) = (self.filling(OP, min), self.filling(OP, max));
        let clamp: Formula<3> = |[x, min, max]| x.with(Func::Maximum, min).with(Func::Minimum, max);
        // The output says as much as the input, and the next layer saves it anyway.
        let inside = Partial(OUTPUT.and(B).and(Saves::input(2)), |g, v| {
            (v.output().le(v.input(1)) | v.output().ge(v.input(2))).where_(0, g)
        });
        formula(OP, [self, &min, &max], clamp, [inside, FLAT, FLAT])
    }

    /// [`Tensor::hardtanh`] from 0 to 6.
    #[track_caller]
    pub fn relu6(&self) -> Self {
        self.expect_real("relu6");
        self.hardtanh(0.0, 6.0)
    }

    /// `relu6(x + 3) / 6`.
    #[track_caller]
    pub fn hardsigmoid(&self) -> Self {
        self.expect_real("hardsigmoid");
        ((self.widened() + 3).relu6() / 6).to_dtype(self.inexact_dtype())
    }

    /// `x · hardsigmoid(x)`.
    #[track_caller]
    pub fn hardswish(&self) -> Self {
        self.expect_real("hardswish");
        let x = self.widened();
        (x.hardsigmoid() * x).to_dtype(self.inexact_dtype())
    }

    /// The first half of `axis`, times the sigmoid of the second half.
    #[track_caller]
    pub fn glu(&self, axis: impl Integer) -> Self {
        self.expect_real("glu");
        let (axis, x) = (self.existing_axis("glu", axis), self.widened());
        let (shape, half) = (self.shape(), self.shape()[axis] / 2);
        check_shape!(
            2 * half == shape[axis],
            "glu: axis {axis} of shape {shape:?} has an odd size"
        );
        (x.narrow(axis, 0, half) * x.narrow(axis, half, half).sigmoid())
            .to_dtype(self.inexact_dtype())
    }

    /// `silu(self) · up`, as one kernel in each direction.
    #[track_caller]
    pub fn swiglu(&self, up: &Self) -> Self {
        let [gate, up] = self.paired("swiglu", up, Kind::Float);
        apply_fused(SwiGlu, &[&gate, &up])
    }
}

struct SwiGlu;

impl Fused for SwiGlu {
    fn name(&self) -> &'static str {
        "swiglu"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        (inputs[0].widened().silu() * inputs[1].widened()).to_dtype(inputs[0].dtype())
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let [output] = Array::map([inputs[0], inputs[1]], |[gate, up]| {
            [(gate.widened().apply(Func::Silu) * up.widened()).cast_like(gate)]
        });
        Some((output, Residuals::new()))
    }

    fn backward(&self, inputs: &[&Array], _: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let gradients = Array::map([inputs[0], inputs[1], grad], |arguments| {
            let [gate, up, grad] = arguments.map(Expr::widened);
            [grad * up * gate.apply(Func::SiluDerivative), grad * gate.apply(Func::Silu)]
                .map(|gradient| gradient.cast_like(arguments[0]))
        });
        Some(gradients.into())
    }
}
