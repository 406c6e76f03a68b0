//! Ops that combine or order the values along axes.

mod associative;
mod covariance;
mod discrete;
mod distance;
mod extremes;
mod histogram;
mod moment;
mod quantile;
mod running;
pub(super) mod scan;
mod sort;
mod statistics;
mod sum;
mod variance;

pub use associative::associative_scan;
