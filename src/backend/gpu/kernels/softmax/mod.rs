//! Softmax and cross-entropy, forward and backward.

use super::rows::RowShader;

const STATS: &str = include_str!("stats.wgsl");

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Softmax;

impl RowShader for Softmax {
    const NAME: &str = "softmax";
    const INPUTS: &[&str] = &["x"];
    const READS_VECTORS: bool = false;
    const STORES_VECTORS: bool = false;
    const WGSL: &[&str] = &[STATS, include_str!("softmax.wgsl")];
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct SoftmaxBackward;

impl RowShader for SoftmaxBackward {
    const NAME: &str = "softmax_backward";
    const INPUTS: &[&str] = &["y", "grad"];
    const WGSL: &[&str] = &[include_str!("softmax_backward.wgsl")];
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct CrossEntropy;

impl RowShader for CrossEntropy {
    const NAME: &str = "cross_entropy";
    const INPUTS: &[&str] = &["x", "labels"];
    const STORES_VECTORS: bool = false;
    const WGSL: &[&str] = &[STATS, include_str!("cross_entropy.wgsl")];
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct CrossEntropyBackward;

impl RowShader for CrossEntropyBackward {
    const NAME: &str = "cross_entropy_backward";
    const INPUTS: &[&str] = &["x", "labels", "saved", "grad"];
    const BATCHES_LOADS: bool = false;
    const WGSL: &[&str] = &[STATS, include_str!("cross_entropy_backward.wgsl")];

    /// Its vectors run on from one row into the next.
    fn is_output_aligned(_width: usize) -> bool {
        true
    }
}
