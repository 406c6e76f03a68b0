//! What a decoder's attention knows of earlier tokens.

use crate::nn::KvCache;
use crate::{AttentionOptions, Tensor};

/// The positions before those of a forward pass.
pub(super) struct Past<'a> {
    pub len: usize,
    pub cache: Option<&'a mut KvCache>,
}

impl Past<'_> {
    pub fn causal(&self) -> AttentionOptions {
        AttentionOptions::new().causal(true).first_query(self.len)
    }

    /// A layer's earlier keys and values, followed by these.
    #[track_caller]
    pub fn with(&mut self, layer: usize, keys: Tensor, values: Tensor) -> (Tensor, Tensor) {
        match &mut self.cache {
            Some(cache) => cache.append(layer, &keys, &values),
            None => (keys, values),
        }
    }
}
