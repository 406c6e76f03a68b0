//! The special functions that libm lacks, in f64.

pub(super) mod bessel;
pub(super) mod error_function;
pub(super) mod gamma;
