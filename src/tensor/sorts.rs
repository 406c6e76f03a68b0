//! Sorting a list of indices once, however often it is used, as a graph's edges are. Values never change,
//! so a sort stays right, and is kept, for as long as their storage lives.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::array::Storage;
use super::{Array, pending};
use crate::ir::Layout;

/// Fewer indices are sorted about as quickly as they are looked up.
const MIN_COUNT: usize = 1 << 10;
/// Of each kind, for one storage. The oldest makes room.
const MAX_KNOWN: usize = 4;

/// A view of the storage, and the indices that it may hold: from the first number to below the second.
type Key = (Layout, i64, usize);

#[derive(Default)]
pub(super) struct Sorts {
    known: Mutex<Vec<(Key, Sorted)>>,
    /// Those of each conversion to checked i32, which every op makes anew.
    of_conversions: Mutex<Vec<(Key, Arc<Self>)>>,
}

enum Sorted {
    /// Their job holds the indices, so holding them here would be a cycle.
    Pending([Weak<Storage>; 2]),
    Computed([Arc<Storage>; 2]),
}

fn upgraded([first, second]: &[Weak<Storage>; 2]) -> Option<[Arc<Storage>; 2]> {
    Some([first.upgrade()?, second.upgrade()?])
}

fn remember<T>(list: &mut Vec<(Key, T)>, key: Key, value: T) {
    list.retain(|(known, _)| *known != key);
    if list.len() == MAX_KNOWN {
        list.remove(0);
    }
    list.push((key, value));
}

impl Array {
    fn sorts(&self) -> &Arc<Sorts> {
        self.storage.sorts.get_or_init(Arc::default)
    }

    /// Lets `converted`, which was just made of these indices, find the sorts of earlier such conversions.
    pub(super) fn share_sorts_with(&self, converted: &Self, (lowest, size): (i64, usize)) {
        if self.count() < MIN_COUNT || converted.shares_storage_with(self) {
            return;
        }
        let (key, mut all) =
            ((self.layout.clone(), lowest, size), self.sorts().of_conversions.lock());
        let known = all.iter().find(|(known, _)| *known == key);
        let sorts = known.map_or_else(Arc::default, |(_, sorts)| sorts.clone());
        _ = converted.storage.sorts.set(sorts.clone());
        remember(&mut all, key, sorts);
    }

    /// The dense results of `sort` for these positions below `size`, or those of an earlier call.
    pub(super) fn sorted_once(&self, size: usize, sort: impl FnOnce() -> [Self; 2]) -> [Self; 2] {
        if self.count() < MIN_COUNT {
            return sort();
        }
        let (key, sorts) = ((self.layout.clone(), 0, size), self.sorts());
        let known =
            sorts.known.lock().iter().find(|(known, _)| *known == key).and_then(|(_, sorted)| {
                match sorted {
                    Sorted::Pending(storages) => upgraded(storages),
                    Sorted::Computed(storages) => Some(storages.clone()),
                }
            });
        let as_array = |storage| Self {
            imaginary: None,
            storage,
            layout: Layout::dense(self.shape()),
            checks: self.checks.clone(),
        };
        let known = known.map(|storages| storages.map(as_array));
        if let Some(known) =
            known.filter(|arrays| arrays.iter().all(|own| own.known_fault().is_ok()))
        {
            return known;
        }
        let results = sort();
        let weak = results.each_ref().map(|result| Arc::downgrade(&result.storage));
        remember(&mut sorts.known.lock(), key.clone(), Sorted::Pending(weak.clone()));
        // Until then nothing here holds the sort, so that it is dropped unrun if its readers are.
        let sorts = Arc::downgrade(sorts);
        pending::before_flush(self.device(), move || {
            let Some(held) = upgraded(&weak) else { return };
            pending::after_flush(&held[0].device.clone(), move || {
                if let Some(sorts) = sorts.upgrade() {
                    remember(&mut sorts.known.lock(), key, Sorted::Computed(held));
                }
            });
        });
        results
    }
}
