//! The tests of the public API, in one binary so that it links once.

mod autograd;
mod devices;
mod dtypes;
mod execution;
mod faults;
mod files;
mod fusion;
mod gradcheck;
mod matmul;
mod mistakes;
mod modules;
mod numerics;
mod programs;
mod random;
mod sizes;
mod support;
mod table;
mod tensors;
mod training;
