//! Modules and their weights.

mod derive;
mod threads;
mod weights;
