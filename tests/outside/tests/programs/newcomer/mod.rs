//! Small research programs, as a user would write them from the manual.

mod ctc;
mod diffusion;
mod flow;
mod graph;
mod spatial_transformer;
mod state_space;
mod vae;
