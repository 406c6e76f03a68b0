//! Files of tensors, weights and checkpoints.

mod bytes;
mod files;
mod foreign;
mod npy;
mod published;
mod resuming;
mod saving;
mod settings;
mod tensorboard;
