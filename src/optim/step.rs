//! What all optimizers share: a step that happens whole or not at all.

use std::fmt;

use crate::autograd::param::ParamLock;
use crate::tensor::{Array, Doubts, Guard, Replacement, Reports, Site};
use crate::{Device, Gradients, Module, Param, Result};

/// Parameters, each with `N` arrays of state from its first step on.
pub(super) struct Slots<const N: usize> {
    slots: Vec<(Param, Option<[Array; N]>)>,
    reports: Reports,
}

/// The inputs of one parameter's update. Halves come as f32, so that state is never kept in them.
pub(super) struct Update<'a, const N: usize> {
    pub value: &'a Array,
    pub gradient: &'a Array,
    pub state: Option<&'a [Array; N]>,
    /// A rank-0 bool. Where it is false, the update must return the value and state as they are.
    pub proceed: &'a Array,
}

impl<const N: usize> Slots<N> {
    #[track_caller]
    pub fn new(optimizer: &str, module: &(impl Module + ?Sized)) -> Self {
        let parameters = module.parameters();
        assert!(!parameters.is_empty(), "{optimizer}: the module has no parameters");
        Self {
            slots: parameters.into_iter().map(|param| (param, None)).collect(),
            reports: Reports::default(),
        }
    }

    /// Replaces each value and state with what `update` makes of them.
    #[track_caller]
    pub fn step(
        &mut self,
        gradients: &Gradients,
        mut update: impl FnMut(Update<N>) -> (Array, [Array; N]),
    ) {
        let _site = Site::of("the optimizer's step").enter();
        let stepped: Vec<_> = (self.slots.iter_mut())
            .filter_map(|slot| Some((gradients.get(&slot.0)?.values("step"), slot)))
            .collect();
        assert!(
            !stepped.is_empty(),
            "step: no parameter of this optimizer has a gradient; is the loss from another model?"
        );

        let guard = Guard::new(stepped.iter().map(|&(gradient, _)| gradient));
        let mut verdicts: Vec<Array> = Vec::new();
        let mut changes = Vec::with_capacity(stepped.len());
        for (gradient, (param, state)) in stepped {
            let device = gradient.device();
            let proceed = find_or_add(
                &mut verdicts,
                |known| known.device() == device,
                || guard.passed(device),
            );
            let before = param.array();
            let (value, gradient) = (&before.widened(), &gradient.widened());
            let (value, after) = update(Update { value, gradient, state: state.as_ref(), proceed });
            let after = after.map(|array| array.with_doubts(Doubts::default()));
            let new = (value.cast(before.dtype()), Some(after));
            changes.push(Change { param, old: (before, state.clone()), new, state });
        }
        let devices = Vec::from_iter(verdicts.into_iter().map(|verdict| verdict.device().clone()));

        changes.sort_by_key(|change| change.param.id());
        let locks = changes.iter().map(|change| change.param.lock()).collect();
        let mut trial =
            Trial { changes, locks, notice: guard.notice(None, &self.reports), is_kept: false };
        // The device skips the step for the faults that it finds, and the host for its own.
        match trial.run(&devices) {
            Ok(()) => trial.is_kept = true,
            Err(fault) => trial.notice = guard.notice(Some(fault), &self.reports),
        }
    }
}

/// A parameter's value and its state.
type Version<const N: usize> = (Array, Option<[Array; N]>);

struct Change<'a, const N: usize> {
    param: &'a Param,
    state: &'a mut Option<[Array; N]>,
    old: Version<N>,
    new: Version<N>,
}

/// The parameters let go of their old values before the new ones are computed, so that those can be
/// overwritten. No other thread sees them meanwhile, and unless it is kept, dropping this undoes it.
struct Trial<'a, const N: usize> {
    changes: Vec<Change<'a, N>>,
    locks: Vec<ParamLock<'a>>,
    notice: Doubts,
    is_kept: bool,
}

impl<'a, const N: usize> Trial<'a, N> {
    fn run(&mut self, devices: &[Device]) -> Result<()> {
        self.install(|change| &change.new);
        let (old, new) = (&self.arrays(|change| &change.old), &self.arrays(|change| &change.new));
        match devices {
            [device] => device.flush_replacing(Replacement { old, new }),
            several => several.iter().for_each(Device::flush),
        }
        new.iter().try_for_each(|array| array.known_fault())
    }

    fn install(&mut self, version: impl for<'c> Fn(&'c Change<'a, N>) -> &'c Version<N>) {
        for (change, lock) in self.changes.iter_mut().zip(&mut self.locks) {
            let (value, state) = version(change).clone();
            lock.replace(value.with_doubts(Doubts::merge([change.old.0.doubts(), &self.notice])));
            *change.state = state;
        }
    }

    fn arrays(&self, version: impl for<'c> Fn(&'c Change<'a, N>) -> &'c Version<N>) -> Vec<&Array> {
        let versions = self.changes.iter().map(version);
        versions
            .flat_map(|(value, state)| [value].into_iter().chain(state.iter().flatten()))
            .collect()
    }
}

impl<const N: usize> Drop for Trial<'_, N> {
    fn drop(&mut self) {
        if !self.is_kept {
            self.install(|change| &change.old);
        }
    }
}

impl<const N: usize> fmt::Debug for Slots<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} parameters", self.slots.len())
    }
}

pub(super) fn find_or_add<T>(
    items: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    make: impl FnOnce() -> T,
) -> &T {
    match items.iter().position(is_it) {
        Some(place) => &items[place],
        None => items.push_mut(make()),
    }
}
