//! Recording kernels on arrays. Empty cases end here, so that no back end sees one.
//!
//! The kernels that every back end has get a method each. An op asks for any other with `try_launch`.

mod contraction;
mod elementwise;
mod index;
mod launch;
mod matmul;
mod place;
mod reduce;
mod statistics;

pub(crate) use contraction::Labels;
