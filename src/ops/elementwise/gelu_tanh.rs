//! GELU by its tanh approximation. It is `x · sigmoid(u)` for a cubic `u`, a form that does not cancel
//! for negative `x`.

use super::primitive::{A, B, Partial, formula};
use crate::Tensor;
use crate::ir::{Expr, Func};

/// The coefficients of `u`.
const LINEAR: f64 = 1.595_769_121_605_730_8;
const CUBIC: f64 = 0.044_715 * LINEAR;
/// Beyond this the derivative is 0 or 1, even in f64, and its formula could overflow.
const FLAT_BEYOND: f64 = 100.0;

impl Tensor {
    /// GELU by its tanh approximation, as in GPT-2.
    #[track_caller]
    pub fn gelu_tanh(&self) -> Self {
        fn body([x]: [Expr; 1]) -> Expr {
            x * (x * (x.literal(LINEAR) + x.literal(CUBIC) * x * x)).apply(Func::Sigmoid)
        }
        let derivative = Partial(A, |g, v| times_derivative(v.input(0), g));
        formula("gelu_tanh", [&self.to_dtype(self.inexact_dtype())], body, [derivative])
    }
}

/// As one op, which is quick to record and rounds once.
fn times_derivative(x: &Tensor, factor: &Tensor) -> Tensor {
    fn body([x, factor]: [Expr; 2]) -> Expr {
        let [low, high] = [-FLAT_BEYOND, FLAT_BEYOND].map(|bound| x.literal(bound));
        let x = x.with(Func::Maximum, low).with(Func::Minimum, high);
        let [one, three, linear] = [1.0, 3.0, LINEAR].map(|number| x.literal(number));
        let cubic = x.literal(CUBIC) * x * x;
        let gate = (x * (linear + cubic)).apply(Func::Sigmoid);
        factor * (gate * (one + x * (one - gate) * (linear + three * cubic)))
    }
    let by_x =
        Partial(A.and(B), |g, v| (curvature(v.input(0)) * v.input(1) * g).to_dtype(g.dtype()));
    let by_factor = Partial(A, |g, v| times_derivative(v.input(0), g));
    formula("gelu_tanh", [x, factor], body, [by_x, by_factor])
}

/// The second derivative, widened.
fn curvature(x: &Tensor) -> Tensor {
    let x = x.widened().clamp(-FLAT_BEYOND, FLAT_BEYOND);
    let cubic = CUBIC * x.square();
    let (gate, rise) = ((&x * (LINEAR + &cubic)).sigmoid(), LINEAR + 3 * &cubic);
    &gate * (1 - &gate) * (2 * &rise + 6 * cubic + x * (1 - 2 * &gate) * rise.square())
}
