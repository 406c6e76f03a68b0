//! Small research programs, as a user would write them from the manual.

mod diffusion;
mod graph;
mod vae;
