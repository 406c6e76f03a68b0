//! Layers.

pub mod layers;
mod lora;
