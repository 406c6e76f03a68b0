//! Layers whose weights are zeros, which take no memory, until they are loaded or drawn.

use super::config::{self, Checked, Json};
use crate::nn::{Embedding, Linear};
use crate::{Device, Param, Tensor};

pub(super) fn zeros(shape: impl AsRef<[usize]>, device: &Device) -> Param {
    Param::new(Tensor::zeros(shape, device))
}

pub(super) fn linear(inputs: usize, outputs: usize, has_bias: bool, device: &Device) -> Linear {
    Linear::from_parts(zeros([outputs, inputs], device), has_bias.then(|| zeros([outputs], device)))
}

pub(super) fn embedding(shape: [usize; 2], padding: Option<usize>, device: &Device) -> Embedding {
    padding.into_iter().fold(Embedding::from_weight(zeros(shape, device)), Embedding::padding_idx)
}

/// The row of `pad_token_id` in a table of `entries`. PyTorch counts a negative one from the end.
pub(super) fn padding_row(config: &Json, entries: usize) -> Checked<Option<usize>> {
    let Some(id) = config::get(config, "pad_token_id") else { return Ok(None) };
    let row = id.as_i64().map(|id| if id < 0 { id + entries as i64 } else { id });
    let row = row.and_then(|row| usize::try_from(row).ok()).filter(|&row| row < entries);
    row.map(Some).ok_or_else(|| config::unsupported(config, "pad_token_id"))
}
