//! A table of vectors that are combined as they are looked up.

use super::Embedding;
use crate::ir::{Kind, Reducer};
use crate::module::expose;
use crate::tensor::Site;
use crate::{Generator, Module, Param, Tensor, Visitor};

const LAYER: &str = "EmbeddingBag";

/// How an [`EmbeddingBag`] combines the vectors of a bag. An empty bag gives zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BagMode {
    /// Their sum.
    Sum,
    /// Their mean.
    #[default]
    Mean,
    /// The greatest in each column.
    Max,
}

/// Looks up a vector for each integer, and combines those of each bag. A sum or a mean never stores the single vectors.
#[derive(Clone, Debug)]
pub struct EmbeddingBag {
    /// `[entries, width]`
    pub weight: Param,
    mode: BagMode,
    padding_idx: Option<usize>,
}

impl EmbeddingBag {
    /// A table whose values start standard normal.
    #[track_caller]
    pub fn new(entries: usize, width: usize, rng: &Generator) -> Self {
        Self::from_weight(Embedding::new(entries, width, rng).weight)
    }

    /// A layer with this table.
    #[track_caller]
    pub fn from_weight(weight: Param) -> Self {
        check_shape!(weight.shape().len() == 2, "{LAYER}: {weight:?} is not [entries, width]");
        Self { weight, mode: BagMode::Mean, padding_idx: None }
    }

    /// Sets how a bag is combined: by its mean by default.
    #[must_use]
    pub fn mode(self, mode: BagMode) -> Self {
        Self { mode, ..self }
    }

    /// Leaves `index` out of every bag.
    #[must_use]
    #[track_caller]
    pub fn padding_idx(self, index: usize) -> Self {
        let entries = self.weight.shape()[0];
        check_index!(
            index < entries,
            "{LAYER}: padding_idx {index} is not among {entries} entries"
        );
        Self { padding_idx: Some(index), ..self }
    }

    /// From integers `[bags, size]` to `[bags, width]`. One out of range is a fault.
    #[track_caller]
    pub fn forward(&self, indices: &Tensor) -> Tensor {
        self.forward_with(indices, None, None)
    }

    /// [`forward`](Self::forward), for bags of unequal size too: a vector of `indices`, and the integer `offsets` where
    /// each bag starts. Those must ascend from 0, or it is a fault.
    ///
    /// A sum may have `weights`, of the shape of `indices`.
    #[track_caller]
    pub fn forward_with(
        &self,
        indices: &Tensor,
        offsets: Option<&Tensor>,
        weights: Option<&Tensor>,
    ) -> Tensor {
        let _site = Site::of(LAYER).enter();
        let bags = Bags::new(indices, offsets);
        let (table, listed) = (self.weight.value(), indices.reshape([indices.numel()]));
        let mut rows = table.rows_at(LAYER, &listed).widened();
        if let Some(weights) = weights {
            check_value!(
                self.mode == BagMode::Sum,
                "{LAYER}: only a sum takes weights, not {:?}",
                self.mode
            );
            table.expect_mixable_floats(LAYER, weights);
            let (own, given) = (indices.shape(), weights.shape());
            check_shape!(own == given, "{LAYER}: weights {given:?} do not fit indices {own:?}");
            rows *= weights.widened().reshape([listed.numel(), 1]);
        }
        let counts =
            listed.long().ne(self.padding_idx.map_or(-1, |index| index as i64)).unsqueeze(1);
        if self.padding_idx.is_some() {
            rows = counts
                .where_(rows, if self.mode == BagMode::Max { f64::NEG_INFINITY } else { 0.0 });
        }
        let combined = match self.mode {
            BagMode::Sum => bags.sums(&rows),
            BagMode::Mean => bags.sums(&rows) / bags.sums(&counts.float()).clamp_min(1),
            BagMode::Max => bags.sums(&counts.float()).gt(0).where_(bags.maxima(&rows), 0),
        };
        expose(self, "output", combined.to_dtype(table.dtype()))
    }
}

impl Module for EmbeddingBag {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("weight", &self.weight);
        visitor.setting(Some(&self.weight), "mode", Some(format!("{:?}", self.mode)));
    }
}

enum Bags {
    Equal {
        shape: [usize; 2],
    },
    /// With the bag of each index.
    Listed {
        count: usize,
        owners: Tensor,
    },
}

impl Bags {
    #[track_caller]
    fn new(indices: &Tensor, offsets: Option<&Tensor>) -> Self {
        let (offsets, len) = match (indices.shape(), offsets) {
            (&[count, size], None) => return Self::Equal { shape: [count, size] },
            (&[len], Some(offsets)) if offsets.ndim() == 1 => (offsets, len),
            (shape, _) => mistake!(
                Shape,
                "{LAYER}: needs indices [bags, size], or a vector and a vector of offsets, not {shape:?} and {offsets:?}"
            ),
        };
        indices.expect_same_device(LAYER, offsets);
        check_dtype!(
            offsets.dtype().kind() == Kind::Int,
            "{LAYER}: offsets must be integers, not {offsets:?}"
        );
        let bounds = offsets.long().pad([0, 1], len);
        let ascend = (bounds.diff(1, 0).ge(0).all(0) & bounds.select(0, 0).eq(0))
            .verified(LAYER, "the offsets do not ascend from 0, or pass the end of the indices");
        let owners =
            offsets.searchsorted(&Tensor::positions(LAYER, len, indices.device()), true) - 1;
        Self::Listed { count: offsets.numel(), owners: ascend.where_(owners, 0) }
    }

    fn sums(&self, rows: &Tensor) -> Tensor {
        match self {
            Self::Equal { shape } => rows.unflatten(0, shape).sum(1),
            Self::Listed { count, owners } => {
                rows.zeros_of(&[*count, rows.size(1)]).index_add(0, owners, rows)
            }
        }
    }

    fn maxima(&self, rows: &Tensor) -> Tensor {
        match self {
            Self::Equal { shape: [_, 0] } => self.sums(rows),
            Self::Equal { shape } => rows.unflatten(0, shape).max(1),
            Self::Listed { count, owners } => {
                let owners = owners.checked_indices(LAYER, *count).unsqueeze(1);
                rows.scattered(Reducer::Max, 0, &owners, *count)
            }
        }
    }
}
