//! The tests of the public API, in one binary so that it links once.

mod api;
#[cfg(feature = "wgpu-31")]
mod application;
mod attention;
mod autograd;
mod backward;
mod batches;
mod checkpoint;
mod custom_ops;
mod debugging;
mod devices;
mod dtypes;
mod execution;
mod faults;
mod files;
mod fusion;
mod gradcheck;
#[path = "../../examples/cnn/idx.rs"]
mod idx;
mod language_models;
mod layers;
mod lbfgs;
mod linear_cross_entropy;
mod lora;
mod matmul;
mod mistakes;
mod mixed;
mod modules;
mod npy;
mod numerics;
mod parsers;
mod programs;
mod published;
mod random;
mod released;
mod resuming;
mod saving;
mod sizes;
mod support;
mod table;
mod tensors;
mod training;
mod transforms;
mod weights;
mod wgsl;
