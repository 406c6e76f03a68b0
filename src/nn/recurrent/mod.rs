//! Recurrent layers, their single steps, and batches of sequences.

mod cells;
mod layers;
mod padding;

pub use cells::{GruCell, LstmCell, RnnCell};
pub use layers::{Gru, Lstm, RnnOptions};
pub use padding::pad_sequence;
