//! Factorisations, linear systems and functions of matrices, as in `torch.linalg`.
//!
//! A matrix is the last two axes, and the axes before them are a batch, which broadcasts. Every function has
//! derivatives of any order, and works under `jvp` and `vmap`. f16 and bf16 are computed in f32, and mixed
//! precision has no effect.
//!
//! A matrix that is singular or not positive definite is a fault. The call does not wait, and the next read
//! returns an error that names the line and the matrix. The functions whose names end in `_ex` return a flag instead.
//!
//! ```
//! use tapegrad::{linalg, prelude::*};
//!
//! let device = Device::auto()?;
//! let a = Tensor::from_slice(&[4.0f32, 2.0, 2.0, 5.0], [2, 2], &device);
//! assert_eq!(linalg::cholesky(&a).to_vec::<f32>()?, [2.0, 0.0, 1.0, 2.0]);
//! let fault = linalg::cholesky(&-a).to_vec::<f32>().unwrap_err();
//! assert!(fault.to_string().contains("not positive definite"));
//! # Ok::<(), tapegrad::Error>(())
//! ```

mod blocked;
mod conditioning;
mod contraction;
mod determinant;
mod einsum;
mod equation;
mod factorizations;
mod functions;
mod matmul;
mod matrices;
mod orthogonal;
mod products;
mod pseudoinverse;
mod rules;
mod solve;
mod spectral;
mod systems;

pub use determinant::{det, slogdet};
pub use factorizations::{cholesky, cholesky_ex, lu, qr};
pub use functions::{MatrixNorm, matrix_exp, matrix_norm, matrix_power};
pub use products::{cross, kron};
pub use pseudoinverse::{matrix_rank, matrix_rank_with, pinv, pinv_with};
pub use solve::{cholesky_solve, inv, inv_ex, lstsq, solve, solve_ex, solve_triangular};
pub use spectral::{eigh, eigvalsh, svd, svdvals};
