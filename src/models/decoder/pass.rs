//! What the layers of one forward pass through a decoder share: positions, masks and the cache.

use crate::models::TokenBatch;
use crate::models::pretrained::checkpoint_if;
use crate::nn::KvCache;
use crate::{AttentionOptions, Tensor};

/// With a cache, the device starts on this many layers while the host records the next.
const LAYERS_A_FLUSH: usize = 3;

#[derive(Default)]
pub(super) struct Pass<'a> {
    /// The positions that the cache had seen before.
    past: usize,
    cache: Option<&'a mut KvCache>,
    /// Those that a batch gave.
    positions: Option<Tensor>,
    options: AttentionOptions,
    pub is_checkpointed: bool,
}

impl<'a> Pass<'a> {
    pub fn cached(cache: &'a mut KvCache) -> Self {
        Self { past: cache.len(), cache: Some(cache), ..Self::default() }
    }

    #[track_caller]
    pub fn over(batch: &TokenBatch) -> Self {
        batch.checked_shape("CausalLm");
        let options = match &batch.position_ids {
            // Within one text, each position is as far from its place in the row.
            Some(positions) if batch.attention_mask.is_none() => {
                let places =
                    Tensor::positions("CausalLm", positions.shape()[1], positions.device());
                AttentionOptions::new().documents(&(positions - places))
            }
            _ => batch.attention_options(),
        };
        Self { positions: batch.position_ids.clone(), options, ..Self::default() }
    }

    /// The first of the new positions, if they count on from it in every text.
    pub fn shared_start(&self) -> Option<usize> {
        (self.padding().is_none() && self.positions.is_none()).then_some(self.past)
    }

    /// Of the longest text, once `count` tokens have been added. Unknown if the positions were given.
    pub fn len_after(&self, count: usize) -> Option<usize> {
        let least =
            self.padding().and_then(|all| all.iter().min()).map_or(0, |&least| least as usize);
        self.positions.is_none().then(|| (self.past + count).saturating_sub(least))
    }

    pub fn padding(&self) -> Option<&[i32]> {
        self.cache.as_ref()?.padding()
    }

    /// Those of `tokens`, as `[batch or 1, positions]`.
    #[track_caller]
    pub fn positions(&self, tokens: &Tensor) -> Tensor {
        match &self.positions {
            Some(given) => given.clone(),
            None => self
                .cache
                .as_deref()
                .unwrap_or(&KvCache::new())
                .positions(tokens.shape()[1], tokens.device()),
        }
    }

    /// What a layer adds its own options to.
    pub fn options(&self) -> AttentionOptions {
        self.options.clone()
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

    /// Runs a layer. Before it `x` is all that is live, so a flush there lets groups of layers share one plan.
    pub fn layer(
        &mut self,
        layer: usize,
        x: &Tensor,
        block: impl FnOnce(&mut Self) -> Tensor,
    ) -> Tensor {
        if self.cache.is_some() && layer % LAYERS_A_FLUSH == 1 && !x.is_traced() {
            x.device().flush();
        }
        checkpoint_if(self.is_checkpointed && self.cache.is_none(), || block(self))
    }
}
