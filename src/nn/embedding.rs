//! A table of vectors.

use crate::module::expose;
use crate::{DType, Generator, Module, Param, Tensor};

/// Looks up a vector for each integer.
#[derive(Clone, Debug, Module)]
pub struct Embedding {
    /// `[entries, width]`
    pub weight: Param,
    padding_idx: Option<usize>,
    is_random: bool,
}

impl Embedding {
    /// A table whose values start standard normal.
    #[track_caller]
    pub fn new(entries: usize, width: usize, rng: &Generator) -> Self {
        let weight = Param::new(Tensor::randn([entries, width], rng));
        Self { is_random: true, ..Self::from_weight(weight) }
    }

    /// A layer with this table.
    #[track_caller]
    pub fn from_weight(weight: Param) -> Self {
        check_shape!(weight.shape().len() == 2, "Embedding: {weight:?} is not [entries, width]");
        Self { weight, padding_idx: None, is_random: false }
    }

    /// Gives the vector of `index` no gradient from this layer. In a [`new`](Self::new) table it
    /// starts at zeros.
    #[must_use]
    #[track_caller]
    pub fn padding_idx(self, index: usize) -> Self {
        let entries = self.weight.shape()[0];
        let exists = index < entries;
        check_index!(exists, "Embedding: padding_idx {index} is not among {entries} entries");
        let layer = Self { padding_idx: Some(index), ..self };
        if layer.is_random {
            layer.zero_padding();
        }
        layer
    }

    #[track_caller]
    pub(crate) fn zero_padding(&self) {
        let Some(index) = self.padding_idx else { return };
        let table = Tensor::from(self.weight.array());
        let is_padding = Tensor::positions("Embedding", table.shape()[0], table.device()).eq(index);
        self.weight.set(table.masked_fill(&is_padding.unsqueeze(1), 0));
    }

    /// From integers `[..]` to `[.., width]`. One out of range makes reading the result an error.
    #[track_caller]
    pub fn forward(&self, indices: &Tensor) -> Tensor {
        let (table, listed) = (self.weight.value(), indices.reshape([indices.numel()]));
        let mut rows = table.rows_at("Embedding", &listed);
        if let Some(padding) = self.padding_idx {
            let is_padding = listed.to_dtype(DType::I64).eq(padding).unsqueeze(1);
            rows = is_padding.where_(rows.detach(), &rows);
        }
        expose(self, "output", rows.reshape([indices.shape(), &table.shape()[1..]].concat()))
    }
}
