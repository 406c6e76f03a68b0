//! Ops that combine or order the values along axes.

mod discrete;
mod distance;
mod extremes;
mod moment;
pub(super) mod scan;
mod sort;
mod statistics;
mod sum;
mod variance;
