//! The public ops, one family a file. An op's checks, its definition and its rules stand together.

mod activation;
mod arguments;
mod arithmetic;
mod convert;
mod create;
mod cross_entropy;
mod elementwise;
mod linear;
mod logic;
mod math;
mod matmul;
mod norm;
mod operand;
mod random;
mod read;
mod reduce;
mod shape;
mod slice;
mod softmax;

pub use activation::Activation;
pub use arguments::{Axes, Integer, NewShape};
pub use operand::{Number, Operand};
pub use random::Generator;
pub use slice::Slice;
