//! The transformer of Vaswani and others: its layers, and stacks of them.

mod layers;
mod stacks;

pub use layers::{TransformerDecoderLayer, TransformerEncoderLayer};
pub use stacks::{Transformer, TransformerDecoder, TransformerEncoder};
