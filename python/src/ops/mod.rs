//! The ops, with PyTorch's names and arguments. One whose first parameter is `input` is also a method of `Tensor`.
//!
//! Where PyTorch gives one name several meanings, a table here has a primitive for each, and a function in
//! `tapegrad._ops` chooses among them.

/// A table of the functions of one tensor that have the names of Rust's methods.
macro_rules! unary {
    ($table:ident: $($name:ident $doc:literal)*) => {
        functions! { $table: $(#[doc = $doc] fn $name(input: Tensor) -> Tensor { input.$name() })* }
    };
}

pub mod creation;
pub mod elementwise;
pub mod fft;
pub mod index;
pub mod layers;
pub mod linalg;
pub mod losses;
pub mod reduce;
pub mod shape;
pub mod spatial;
