//! What a decoder's attention knows of earlier tokens.

use crate::nn::KvCache;
use crate::{AttentionOptions, Tensor};

/// With a cache, the device starts on this many layers while the host records the next.
const LAYERS_A_FLUSH: usize = 3;

/// The positions before those of a forward pass.
pub(super) struct Past<'a> {
    len: usize,
    cache: Option<&'a mut KvCache>,
}

impl<'a> Past<'a> {
    pub fn none() -> Self {
        Self { len: 0, cache: None }
    }

    pub fn of(cache: &'a mut KvCache) -> Self {
        Self { len: cache.len(), cache: Some(cache) }
    }

    /// The first of the new positions, unless the texts' paddings differ.
    pub fn shared_start(&self) -> Option<usize> {
        self.padding().is_none().then_some(self.len)
    }

    /// Of the longest text, once `count` tokens have been added.
    pub fn len_after(&self, count: usize) -> usize {
        let least = self.padding().and_then(|all| all.iter().min());
        (self.len + count).saturating_sub(least.map_or(0, |&least| least as usize))
    }

    pub fn padding(&self) -> Option<&[i32]> {
        self.cache.as_ref()?.padding()
    }

    /// Those of `tokens`, as [`KvCache::positions`] gives them.
    #[track_caller]
    pub fn positions(&self, tokens: &Tensor) -> Tensor {
        self.cache
            .as_deref()
            .unwrap_or(&KvCache::new())
            .positions(tokens.shape()[1], tokens.device())
    }

    /// Causal attention, to a layer's earlier keys and values and to these.
    #[track_caller]
    pub fn attend(
        &mut self,
        layer: usize,
        [q, k, v]: [Tensor; 3],
        options: AttentionOptions,
    ) -> Tensor {
        match &mut self.cache {
            Some(cache) => cache.attend(layer, &q, &k, &v, &options),
            None => q.scaled_dot_product_attention(&k, &v, &options.causal(true)),
        }
    }

    /// Called between layers, where `x` is all that is live. Their groups also share one plan.
    pub fn before_layer(&self, layer: usize, x: &Tensor) {
        if self.cache.is_some() && layer % LAYERS_A_FLUSH == 1 && !x.is_traced() {
            x.device().flush();
        }
    }
}
