//! Files of tensors, weights and checkpoints.

mod bytes;
mod files;
mod npy;
mod published;
mod resuming;
mod saving;
mod settings;
