//! The keys and values of earlier positions.

use crate::Tensor;

/// What each layer of a decoder has seen, so that generating a token need not compute it again.
///
/// Read [`len`](Self::len) before a pass, and give it to [`Rope::forward`](super::Rope::forward) and
/// [`AttentionOptions::first_query`](crate::AttentionOptions::first_query). A clone is cheap, and goes
/// its own way. It keeps its tensors' history, so generate inside [`no_grad`](crate::no_grad).
#[derive(Clone, Debug, Default)]
pub struct KvCache {
    layers: Vec<[Tensor; 2]>,
}

impl KvCache {
    /// A cache that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The positions that the first layer has seen.
    pub fn len(&self) -> usize {
        self.layers.first().map_or(0, |[keys, _]| positions(keys))
    }

    /// Whether it has seen nothing.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds keys and values `[.., positions, size]` to those of `layer`, and returns them all. Layers
    /// count from 0, in the order in which they are first used.
    #[track_caller]
    pub fn append(&mut self, layer: usize, keys: &Tensor, values: &Tensor) -> (Tensor, Tensor) {
        check_shape!(
            keys.ndim().min(values.ndim()) >= 2 && positions(keys) == positions(values),
            "KvCache: keys {:?} and values {:?} are not both [.., positions, size]",
            keys.shape(),
            values.shape()
        );
        let known = self.layers.len();
        check_usage!(layer <= known, "KvCache: layer {layer} comes before layer {known}");
        match self.layers.get_mut(layer) {
            Some([k, v]) => (*k, *v) = (Tensor::cat(&[k, keys], -2), Tensor::cat(&[v, values], -2)),
            None => self.layers.push([keys.clone(), values.clone()]),
        }
        self.layers[layer].clone().into()
    }

    /// Forgets all but the first `len` positions.
    pub fn truncate(&mut self, len: usize) {
        if len == 0 {
            self.layers.clear();
        }
        for seen in self.layers.as_flattened_mut() {
            *seen = seen.narrow(-2, 0, len.min(positions(seen)));
        }
    }
}

fn positions(x: &Tensor) -> usize {
    x.shape()[x.ndim() - 2]
}
