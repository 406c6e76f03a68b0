//! The derivatives of the commonest activations, each as one op of a gradient and the activation's output.
//! The planner would fuse their several plain ops, but a loop over time is bound by recording those.

use super::primitive::{A, B, FLAT, Formula, Partial, formula};
use crate::Tensor;

#[track_caller]
pub(super) fn relu_backward(grad: &Tensor, output: &Tensor) -> Tensor {
    let body: Formula<2> = |[grad, y]| grad.through_relu(y);
    let by_grad = Partial(B, |g, v| relu_backward(g, v.input(1)));
    // Detached, or a second backward pass would send zeros through all that came before.
    formula("relu", [grad, &output.detach()], body, [by_grad, FLAT])
}

#[track_caller]
pub(super) fn sigmoid_backward(grad: &Tensor, output: &Tensor) -> Tensor {
    if grad.dtype().is_complex() {
        return grad * output * (1 - output);
    }
    let body: Formula<2> = |[grad, y]| grad.through_sigmoid(y);
    let by_grad = Partial(B, |g, v| sigmoid_backward(g, v.input(1)));
    let by_output = Partial(A.and(B), |g, v| g * v.input(0) * (1.0 - 2.0 * v.input(1)));
    formula("sigmoid", [grad, output], body, [by_grad, by_output])
}

#[track_caller]
pub(super) fn tanh_backward(grad: &Tensor, output: &Tensor) -> Tensor {
    if grad.dtype().is_complex() {
        return grad * (1 - output.square());
    }
    let body: Formula<2> = |[grad, y]| grad.through_tanh(y);
    let by_grad = Partial(B, |g, v| tanh_backward(g, v.input(1)));
    let by_output = Partial(A.and(B), |g, v| g * v.input(0) * (-2.0 * v.input(1)));
    formula("tanh", [grad, output], body, [by_grad, by_output])
}
