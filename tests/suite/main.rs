//! The tests of the public API, in one binary so that it links once.

mod autograd;
mod devices;
mod execution;
mod faults;
mod files;
mod gradcheck;
mod matmul;
mod mistakes;
mod modules;
mod support;
mod table;
mod tensors;
mod training;
