//! Using a converted copy of an array again, for as long as something else keeps it alive.

use std::sync::{Arc, Weak};

use super::array::Storage;
use super::{Array, anomaly};
use crate::ir::{DType, Layout};

/// The copies that a storage knows of, such as one for each of a weight's parts.
const MAX_COPIES: usize = 8;

pub(super) struct KnownCopy {
    of: Layout,
    dtype: DType,
    rows: Option<usize>,
    storage: Weak<Storage>,
    layout: Layout,
}

impl Array {
    /// These values in `dtype`, as `round` makes them, which may pad them to some number of `rows`. A tape
    /// that uses one weight many times would otherwise hold a copy for each use.
    pub fn rounded_once(
        &self,
        dtype: DType,
        rows: Option<usize>,
        round: impl FnOnce() -> Self,
    ) -> Self {
        // An overflow is an anomaly only where it arises.
        if anomaly::is_detecting() {
            return round();
        }
        let is_it = |known: &KnownCopy| {
            known.of == self.layout && (known.dtype, known.rows) == (dtype, rows)
        };
        let known =
            self.storage.copies.lock().iter().find(|known| is_it(known)).and_then(|known| {
                let (storage, layout) = (known.storage.upgrade()?, known.layout.clone());
                // A plan that saw no handle on it may have taken its memory, or may never store it.
                Some(Self { storage, layout, checks: self.checks.clone(), imaginary: None })
                    .filter(Self::is_stored)
            });
        known.unwrap_or_else(|| {
            let (copy, mut copies) = (round(), self.storage.copies.lock());
            copies.retain(|known| known.storage.strong_count() > 0 && !is_it(known));
            if copies.len() == MAX_COPIES {
                copies.remove(0);
            }
            let (storage, layout) = (Arc::downgrade(&copy.storage), copy.layout.clone());
            copies.push(KnownCopy { of: self.layout.clone(), dtype, rows, storage, layout });
            copy
        })
    }
}
