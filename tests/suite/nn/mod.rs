//! Layers.

pub mod layers;
mod lora;
mod sequences;
mod variants;
