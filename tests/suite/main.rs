//! The tests of the public API, in one binary so that it links once. The folders mirror those of `src`.

mod api;
mod architecture;
mod autograd;
mod backend;
mod data;
mod decoding;
mod devices;
mod distributions;
mod friction;
#[path = "../../examples/cnn/idx.rs"]
mod idx;
mod io;
mod mistakes;
mod models;
mod module;
mod nn;
mod ops;
mod optim;
mod parsers;
mod released;
mod solvers;
mod support;
mod symlink;
mod tensor;
mod transforms;
mod warnings;
mod wgsl;
