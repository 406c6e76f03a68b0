//! Factorisations and triangular solves of small matrices and of narrow panels. A workgroup takes a matrix, or
//! some of its rows or right-hand sides.

mod common;
mod jacobi;
mod panel;
mod triangular;

use self::common::{MAX_WIDTH, matrix_shape};
use super::common::Call;
use crate::backend::gpu::runtime::{Capabilities, Encoder};
use crate::backend::{Operand, Support};
use crate::ir::Linalg;

pub fn support(kernel: Linalg, inputs: &[Operand], capabilities: &Capabilities) -> Option<Support> {
    let shape = matrix_shape(inputs[0].layout);
    let fits = match kernel {
        Linalg::Cholesky => shape[1] <= MAX_WIDTH,
        Linalg::TriangularSolve(_) => triangular::route(inputs[1].layout).is_some(),
        Linalg::Lu | Linalg::Householder => panel::fits(shape),
        Linalg::Eigh { .. } | Linalg::Svd { .. } => jacobi::fits(kernel, shape[0], capabilities),
    };
    fits.then_some(Support::PLAIN)
}

pub fn encode(encoder: &mut Encoder, kernel: Linalg, call: Call) {
    match kernel {
        Linalg::Cholesky => panel::cholesky(encoder, call),
        Linalg::TriangularSolve(triangle) => triangular::encode(encoder, triangle, call),
        Linalg::Lu => panel::lu(encoder, call),
        Linalg::Householder => panel::householder(encoder, call),
        Linalg::Eigh { .. } | Linalg::Svd { .. } => jacobi::encode(encoder, kernel, call),
    }
}
