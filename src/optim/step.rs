//! What all optimizers share: a step that happens whole or not at all.

use std::fmt;

use crate::tensor::{Array, Doubts, Guard, Replacement, Reports};
use crate::{Device, Gradients, Module, Param};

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
        let mut stepped: Vec<_> = (self.slots.iter_mut())
            .filter_map(|slot| Some((gradients.get(&slot.0)?.values("step"), slot)))
            .collect();
        assert!(
            !stepped.is_empty(),
            "step: no parameter of this optimizer has a gradient; is the loss from another model?"
        );

        let guard = Guard::new(stepped.iter().map(|&(gradient, _)| gradient));
        let mut verdicts: Vec<Array> = Vec::new();
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for (gradient, (param, state)) in &stepped {
            let device = gradient.device();
            let proceed = find_or_add(
                &mut verdicts,
                |known| known.device() == device,
                || guard.passed(device),
            );
            let before = param.array();
            let (value, gradient) = (&before.widened(), &gradient.widened());
            let (value, after) = update(Update { value, gradient, state: state.as_ref(), proceed });
            new.push((
                value.cast(before.dtype()),
                Some(after.map(|array| array.with_doubts(Doubts::default()))),
            ));
            old.push((before, None));
        }
        let devices = Vec::from_iter(verdicts.into_iter().map(|verdict| verdict.device().clone()));

        // The parameters let go of their old values first, so that those can be overwritten.
        let notice = guard.notice(None, &self.reports);
        for (((_, (param, state)), old), new) in stepped.iter_mut().zip(&mut old).zip(&new) {
            param.replace(new.0.clone().with_doubts(Doubts::merge([old.0.doubts(), &notice])));
            old.1 = std::mem::replace(state, new.1.clone());
        }
        match &devices[..] {
            [device] => {
                device.flush_replacing(Replacement { old: &arrays(&old), new: &arrays(&new) })
            }
            several => several.iter().for_each(Device::flush),
        }

        // The device skips the step for the faults that it finds, and the host for its own.
        if let Some(fault) = arrays(&new).iter().find_map(|array| array.known_fault().err()) {
            let notice = guard.notice(Some(fault), &self.reports);
            for ((_, (param, state)), (value, old_state)) in stepped.iter_mut().zip(old) {
                let doubts = Doubts::merge([value.doubts(), &notice]);
                param.replace(value.with_doubts(doubts));
                *state = old_state;
            }
        }
    }
}

/// Of parameters' values and states.
fn arrays<const N: usize>(versions: &[(Array, Option<[Array; N]>)]) -> Vec<&Array> {
    versions
        .iter()
        .flat_map(|(value, state)| [value].into_iter().chain(state.iter().flatten()))
        .collect()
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
