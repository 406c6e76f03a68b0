//! Elementwise programs as WGSL, for the kernels that run them: maps, reductions and matmuls.

mod arguments;
mod code;
mod text;

pub use self::arguments::ProgramArgs;
pub use self::code::{Code, Width};
