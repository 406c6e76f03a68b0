//! Distributions: their formulas against PyTorch's, their samplers against `rand_distr`'s, and their edges.

mod edges;
mod families;
mod formulas;
mod samplers;
