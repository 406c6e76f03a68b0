//! Reading and replacing the values of parameters: several at one moment, and whole or not at all.

use std::sync::Arc;

use parking_lot::RwLockWriteGuard;
use smallvec::SmallVec;

use super::Param;
use crate::Result;
use crate::autograd::{Leaf, Tensor};
use crate::tensor::{Array, CheckGate, DeferredChecks, Fallback, LastReported, Replacement};

thread_local! {
    /// Shared, so that a loop which sets many parameters from one bad gradient is reported once.
    static LAST_REPORTED: LastReported = LastReported::default();
}

/// What a parameter's lock guards.
pub(super) struct State {
    value: Tensor,
    /// While the value may still turn out faulted: the one to roll back to, and the op to report then.
    undo: Option<(Arc<Fallback>, Option<&'static str>)>,
}

impl State {
    pub fn new(array: Array, leaf: &Leaf) -> Self {
        Self { value: tracked(array, leaf), undo: None }
    }

    pub fn value(&self) -> &Tensor {
        &self.value
    }

    pub fn array(&self) -> Array {
        self.value.whole_batch().clone()
    }

    pub fn is_committed(&self) -> bool {
        self.undo.is_none()
    }

    /// Rolls back if the new values have a fault, and commits if they have been computed without one.
    pub fn resolve(&mut self, leaf: &Leaf) -> &mut Self {
        let Some((fallback, op)) = &self.undo else { return self };
        // In this order, since another thread may be computing them.
        let is_pending = fallback.new.iter().any(Array::is_pending);
        if let Err(fault) = fallback.new.iter().try_for_each(Array::known_fault) {
            let report = op.map(|op| skip_report(op, &CheckGate::default(), Some(fault)));
            *self = Self::new(with_skip_report(&fallback.old, &report.unwrap_or_default()), leaf);
        } else if !is_pending {
            self.undo = None;
        }
        self
    }

    /// Computes the new values if need be, so that it is known which stay.
    fn complete(&mut self, leaf: &Leaf) {
        if let Some((fallback, _)) = &self.undo {
            fallback.new.iter().for_each(Array::compute);
            self.resolve(leaf);
        }
    }

    /// The value to return to if the next change fails, which undoes the pending changes too.
    fn take_earlier(&mut self, leaf: &Leaf) -> Option<Array> {
        let (fallback, op) = self.undo.take()?;
        let fallback = match Arc::try_unwrap(fallback) {
            Ok(own) if own.new.iter().all(Array::is_pending) => return Some(own.old),
            // Another thread's flush is using it, and may overwrite the old value.
            other => other.map_or_else(|shared| shared, Arc::new),
        };
        self.undo = Some((fallback, op));
        self.complete(leaf);
        None
    }
}

fn tracked(array: Array, leaf: &Leaf) -> Tensor {
    array.mark_long_lived();
    leaf.track(array)
}

fn skip_report(op: &'static str, gate: &CheckGate, fault: Option<crate::Error>) -> DeferredChecks {
    LAST_REPORTED.with(|last| gate.skip_report(Some(op), fault, last))
}

fn with_skip_report(array: &Array, skip_report: &DeferredChecks) -> Array {
    array.clone().with_checks(array.checks().with_skip_report(skip_report))
}

/// The values of `params` at one moment, whatever other threads are stepping.
pub(crate) fn snapshot<'a>(params: impl IntoIterator<Item = &'a Param> + Clone) -> Vec<Array> {
    let locks = Locks::of_completed(params.clone());
    params.into_iter().map(|param| locks.array(param)).collect()
}

/// Gives each parameter its array, at one moment.
pub(crate) fn replace_all(changes: &[(&Param, Array)]) {
    let mut locks = Locks::of(changes.iter().map(|&(param, _)| param));
    changes.iter().for_each(|(param, array)| locks.replace(param, array.clone()));
}

/// Parameters that no other thread can read or change until this drops. This thread must use these
/// methods meanwhile, or it deadlocks.
pub(crate) struct Locks<'a>(SmallVec<[(u64, RwLockWriteGuard<'a, State>); 3]>);

impl<'a> Locks<'a> {
    pub fn of(params: impl IntoIterator<Item = &'a Param>) -> Self {
        // All threads lock in the order of the ids, so none waits for another that waits for it.
        let mut params = SmallVec::<[_; 3]>::from_iter(params);
        params.sort_unstable_by_key(|param| param.id());
        params.dedup_by_key(|param| param.id());
        let lock = |param: &'a Param| {
            let (state, leaf) = param.parts();
            let mut state = state.write();
            state.resolve(leaf);
            (param.id(), state)
        };
        Self(params.into_iter().map(lock).collect())
    }

    /// For a caller that keeps the values. One that has been set is computed first, since it may yet be undone.
    pub fn of_completed(params: impl IntoIterator<Item = &'a Param> + Clone) -> Self {
        let mut locks = Self::of(params.clone());
        params.into_iter().for_each(|param| locks.state(param).complete(param.parts().1));
        locks
    }

    fn place(&self, param: &Param) -> usize {
        self.0.binary_search_by_key(&param.id(), |&(id, _)| id).expect("it is locked")
    }

    fn state(&mut self, param: &Param) -> &mut State {
        let place = self.place(param);
        &mut self.0[place].1
    }

    pub fn array(&self, param: &Param) -> Array {
        self.0[self.place(param)].1.array()
    }

    /// As [`Param::value`].
    pub fn value(&self, param: &Param) -> Tensor {
        param.value_given(|| self.0[self.place(param)].1.value.clone())
    }

    /// Whether a failure to compute a new value could lose anything that has been computed.
    pub fn has_computed_values(&self) -> bool {
        self.0.iter().any(|(_, state)| state.array().is_stored() || !state.is_committed())
    }

    pub fn replace(&mut self, param: &Param, array: Array) {
        *self.state(param) = State::new(array, param.parts().1);
    }

    /// [`Self::replace`], for an array that is computed from the present one, and so fails if that does.
    pub fn advance(&mut self, param: &Param, array: Array) {
        self.state(param).value = tracked(array, param.parts().1);
    }

    /// Replaces the value now, and rolls back if it turns out to have a fault.
    pub(super) fn set(&mut self, op: &'static str, param: &Param, mut new: Array) {
        // The device undoes the change for the faults that it finds, and the host for its own.
        let gate = CheckGate::new([&new].into_iter());
        if gate.has_checks() {
            let old = with_skip_report(&self.array(param), &skip_report(op, &gate, None));
            let passed = &gate.passed(old.device());
            let kept = new.zip_parts(&old, |new, old| {
                let [kept] =
                    Array::map([passed, new, old], |[passed, new, old]| [passed.select(new, old)]);
                kept
            });
            new = kept.with_checks(old.checks().clone());
        }
        if new.is_pending() || new.known_fault().is_err() {
            let dependencies = [new.clone()].into();
            let fallback = self.replace_tentatively(param, new, dependencies, Some(op));
            fallback.iter().for_each(Fallback::donate);
        } else {
            self.replace(param, new);
        }
    }

    /// Replaces the value, and rolls back if one of `dependencies` turns out faulted. A read then reports
    /// `op`, if there is one.
    pub fn replace_tentatively(
        &mut self,
        param: &Param,
        array: Array,
        dependencies: Arc<[Array]>,
        op: Option<&'static str>,
    ) -> Option<Arc<Fallback>> {
        let state = self.state(param);
        let earlier = state.take_earlier(param.parts().1);
        // A first value that has not been computed is not worth keeping, since that would have it computed.
        let old =
            earlier.or_else(|| Some(state.array()).filter(|old| op.is_none() || !old.is_pending()));
        let fallback = old.map(|old| Arc::new(Fallback { old, new: dependencies }));
        let undo = fallback.clone().map(|own| (own, op));
        *state = State { value: tracked(array, param.parts().1), undo };
        fallback
    }

    /// Computes each parameter's new array now, together with the new ones of `others`. If any fails, every
    /// old array stays, and the next read that depends on the parameters reports `op`.
    pub fn try_replace(
        &mut self,
        op: &'static str,
        changes: &[(&Param, Array)],
        others: Replacement,
    ) -> Result<()> {
        let before = Vec::from_iter(changes.iter().map(|(param, _)| self.array(param)));
        // The parameters let go of their old values, so that those can be overwritten.
        changes.iter().for_each(|(param, new)| self.advance(param, new.clone()));
        let old = &Vec::from_iter(before.iter().chain(others.old.iter().copied()));
        let new =
            &Vec::from_iter(changes.iter().map(|(_, new)| new).chain(others.new.iter().copied()));
        Replacement { old, new }.run().inspect_err(|fault| {
            let (gate, last_reported) = (CheckGate::default(), LastReported::default());
            let skip_report = gate.skip_report(Some(op), Some(fault.clone()), &last_reported);
            for ((param, _), old) in changes.iter().zip(&before) {
                self.advance(param, with_skip_report(old, &skip_report));
            }
        })
    }
}
