//! Faults that only the device can find, such as an index out of range.
//!
//! Waiting for each result would stall the host. So an array carries the unresolved checks of all
//! that it was computed from, and a read resolves them. An optimizer step cannot wait either: its
//! kernels take the checks' statuses as an input, and leave the weights alone if one failed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::check::Check;
use super::{Array, Device, Waiting};
use crate::ir::{DType, Scalar};
use crate::{Error, Result};

/// A change of weights that was skipped if one of its checks failed, or if it met `fault`.
struct Update {
    /// `None` for an optimizer's step.
    op: Option<&'static str>,
    /// Greater for later ones.
    order: u64,
    checks: SmallVec<[Arc<Check>; 1]>,
    fault: Option<Error>,
    last_reported: LastReported,
}

/// The order of one optimizer's newest step that has been reported as skipped. That report stands
/// for its earlier steps too, so the number of reports does not depend on when results arrive.
#[derive(Clone, Default)]
pub(crate) struct LastReported(Arc<AtomicU64>);

trait Deferred {
    /// `None` until it is known.
    fn result(&self) -> Option<Result<(), &Error>>;
}

impl Deferred for Check {
    fn result(&self) -> Option<Result<(), &Error>> {
        self.known_result().map(|result| result.as_ref().copied())
    }
}

impl Deferred for Update {
    fn result(&self) -> Option<Result<(), &Error>> {
        if self.order <= self.last_reported.0.load(Ordering::Relaxed) {
            return Some(Ok(()));
        }
        let results = || self.checks.iter().map(|check| check.result());
        match self.fault.as_ref().or_else(|| results().find_map(|result| result?.err())) {
            Some(cause) => Some(Err(cause)),
            None => results().all(|result| result.is_some()).then_some(Ok(())),
        }
    }
}

/// The checks that an array depends on, and the steps behind it that may have been skipped.
#[derive(Clone, Default)]
pub(crate) struct DeferredChecks(Option<Arc<Outstanding>>);

#[derive(Default)]
struct Outstanding {
    checks: SmallVec<[Arc<Check>; 1]>,
    updates: SmallVec<[Arc<Update>; 1]>,
}

impl DeferredChecks {
    pub fn merge<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sets = SmallVec::<[&Arc<Outstanding>; 4]>::new();
        for set in all.into_iter().filter_map(|checks| checks.0.as_ref()) {
            if !sets.last().is_some_and(|last| Arc::ptr_eq(last, set)) {
                sets.push(set);
            }
        }
        if sets.len() <= 1 {
            return Self(sets.pop().cloned());
        }
        Self::unresolved_among(&sets)
    }

    /// These and `report`, for weights. Resolved checks are dropped even if that is empty, or every
    /// op on the weights would merge them for the rest of the run.
    pub fn with_skip_report(&self, report: &Self) -> Self {
        let Some(own) = &self.0 else { return report.clone() };
        Self::unresolved_among(&SmallVec::<[_; 2]>::from_iter([own].into_iter().chain(&report.0)))
    }

    fn unresolved_among(sets: &[&Arc<Outstanding>]) -> Self {
        // The newest skipped step is the one to keep: an older one may be reported by a value that
        // was computed before it.
        let mut updates: SmallVec<[_; 8]> = sets.iter().flat_map(|set| &set.updates).collect();
        updates.sort_unstable_by_key(|update| std::cmp::Reverse(update.order));
        Self::of(Outstanding {
            checks: still_relevant(sets.iter().flat_map(|set| &set.checks)),
            updates: still_relevant(updates.into_iter()),
        })
    }

    pub(super) fn about(check: Arc<Check>) -> Self {
        Self::of(Outstanding { checks: [check].into(), ..Default::default() })
    }

    fn of(set: Outstanding) -> Self {
        Self((!set.checks.is_empty() || !set.updates.is_empty()).then(|| Arc::new(set)))
    }

    fn checks(&self) -> &[Arc<Check>] {
        self.0.as_ref().map_or(&[], |set| &set.checks)
    }

    fn updates(&self) -> &[Arc<Update>] {
        self.0.as_ref().map_or(&[], |set| &set.updates)
    }

    /// Waits for every result, and returns the first fault of the values themselves.
    pub(super) async fn resolve(&self, waiting: Waiting) -> Result<()> {
        for check in self.checks() {
            check.resolve(waiting).await?;
        }
        for update in self.updates() {
            for check in &update.checks {
                _ = check.resolve(waiting).await;
            }
        }
        Ok(())
    }

    /// Why a step behind these resolved checks was skipped, unless that has been reported.
    pub fn skipped_step(&self) -> Option<Error> {
        self.updates().iter().find_map(|update| {
            let cause = Arc::new(update.result()?.err()?.clone());
            Some(match update.op {
                Some(op) => Error::ChangeSkipped { op, cause },
                None => Error::StepSkipped { cause },
            })
        })
    }

    pub(super) fn report_skipped_step(&self) -> Result<()> {
        let skipped = self.skipped_step();
        for update in self.updates().iter().filter(|update| matches!(update.result(), Some(Err(_))))
        {
            update.last_reported.0.fetch_max(update.order, Ordering::Relaxed);
        }
        skipped.map_or(Ok(()), Err)
    }
}

/// The unresolved items and the first failure, each once.
fn still_relevant<'a, T: Deferred + 'a>(
    all: impl Iterator<Item = &'a Arc<T>>,
) -> SmallVec<[Arc<T>; 1]> {
    let mut seen = rustc_hash::FxHashSet::default();
    let mut has_failure = false;
    let is_relevant = |item: &&Arc<T>| match item.result() {
        None => true,
        Some(Ok(())) => false,
        Some(Err(_)) => !std::mem::replace(&mut has_failure, true),
    };
    all.filter(|&item| seen.insert(Arc::as_ptr(item))).filter(is_relevant).cloned().collect()
}

/// Gates an optimizer step on the checks behind its gradients, without waiting for them.
#[derive(Default)]
pub(crate) struct CheckGate(SmallVec<[Arc<Check>; 1]>);

impl CheckGate {
    pub fn new<'a>(gradients: impl Iterator<Item = &'a Array>) -> Self {
        Self(still_relevant(gradients.flat_map(|gradient| gradient.checks.checks())))
    }

    pub fn has_checks(&self) -> bool {
        !self.0.is_empty()
    }

    /// A rank-0 bool on `device`: whether every check passed.
    pub fn passed(&self, device: &Device) -> Array {
        let unchecked = Array::constant(Scalar::Int(1), DType::Bool, &[], device);
        self.0.iter().fold(unchecked, |so_far, check| check.and_passed(&so_far))
    }

    /// What the weights carry after `op` or a step, so that a read reports it if it was skipped.
    pub fn skip_report(
        &self,
        op: Option<&'static str>,
        fault: Option<Error>,
        last_reported: &LastReported,
    ) -> DeferredChecks {
        if self.0.is_empty() && fault.is_none() {
            return DeferredChecks::default();
        }
        static NEXT_ORDER: AtomicU64 = AtomicU64::new(1);
        let order = NEXT_ORDER.fetch_add(1, Ordering::Relaxed);
        let (checks, last_reported) = (self.0.clone(), last_reported.clone());
        let update = Arc::new(Update { op, order, checks, fault, last_reported });
        DeferredChecks::of(Outstanding { updates: [update].into(), ..Default::default() })
    }
}
