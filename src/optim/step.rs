//! What all optimizers share: a step that happens whole or not at all.

use std::fmt;

use smallvec::SmallVec;

use super::{Group, Rule, non_negative};
use crate::io::StateVisitor;
use crate::ir::Func;
use crate::module::{Locks, dotted, stored_values};
use crate::tensor::{Array, CheckGate, DeferredChecks, LastReported, Replacement, Site};
use crate::{Device, Gradients, Module, Param, Result};

/// The names of the pieces of state that are one real number each.
pub(super) const COUNT: &str = "step";
pub(super) const MOMENTUM_PRODUCT: &str = "mu_product";
pub(super) const NUMBERS: [&str; 2] = [COUNT, MOMENTUM_PRODUCT];

/// The name of the f32 value behind a parameter of halves, in which updates too small for those add up.
const MASTER: &str = "master";

/// A parameter's state, under PyTorch's names. It has none before its first step.
pub(super) type State = SmallVec<[(&'static str, Array); 3]>;

/// Parameters, each with its state, and the settings that a group can change.
pub(super) struct Slots {
    optimizer: &'static str,
    slots: Vec<Slot>,
    last_reported: LastReported,
    pub lr: f64,
    pub weight_decay: f64,
    pub has_master_weights: bool,
    takes_complex: bool,
}

struct Slot {
    names: Vec<String>,
    param: Param,
    group: Option<Group>,
    state: State,
}

/// The inputs of one parameter's update. f16 and bf16 are widened to f32, so that state is never that
/// narrow.
pub(super) struct Update<'a> {
    pub value: &'a Array,
    pub gradient: &'a Array,
    /// A rank-0 bool. Where it is false, the update must return the value and state as they are.
    pub proceed: &'a Array,
    pub lr: f64,
    pub weight_decay: f64,
    state: &'a State,
}

impl Update<'_> {
    /// A piece of state, if it exists yet. It follows a parameter that has been moved or converted.
    pub fn known(&self, name: &str) -> Option<Array> {
        let (_, array) = self.state.iter().find(|(own, _)| *own == name)?;
        if (array.dtype(), array.device()) == (self.value.dtype(), self.value.device()) {
            return Some(array.clone());
        }
        let is_narrower = self.value.dtype().size() < array.dtype().size();
        let array = if is_narrower { array.cast(self.value.dtype()) } else { array.clone() };
        Some(array.to_device(self.value.device()).cast(self.value.dtype()))
    }

    /// A piece of state, which starts at zero.
    pub fn state(&self, name: &str) -> Array {
        self.known(name).unwrap_or_else(|| self.value.scalar_like(0.0))
    }

    /// Runs `rule` on a real parameter. As in PyTorch, each part of a complex one is a real one with its own state.
    fn by_parts(self, rule: &mut impl FnMut(Update) -> Version) -> Version {
        if !self.value.is_complex() {
            return rule(self);
        }
        let [(re, of_re), (im, of_im)] = [0, 1].map(|part| {
            let of = |array: &Array| array.parts()[part].clone();
            let state = &self.state.iter().map(|(name, array)| (*name, of(array))).collect();
            rule(Update { value: &of(self.value), gradient: &of(self.gradient), state, ..self })
        });
        let join = |((name, re), (_, im))| {
            (name, if NUMBERS.contains(&name) { re } else { Array::complex(re, im) })
        };
        (Array::complex(re, im), of_re.into_iter().zip(of_im).map(join).collect())
    }
}

impl Slots {
    #[track_caller]
    pub fn new(
        optimizer: &'static str,
        module: &(impl Module + ?Sized),
        lr: f64,
        weight_decay: f64,
    ) -> Self {
        let trained = stored_values(module).into_iter().filter(|own| own.is_trained);
        let slots = Vec::from_iter(trained.map(|own| Slot {
            names: own.names,
            param: own.param,
            group: None,
            state: State::new(),
        }));
        check_usage!(!slots.is_empty(), "{optimizer}: the module has no parameters");
        let lr = non_negative("lr", lr);
        Self {
            optimizer,
            slots,
            last_reported: LastReported::default(),
            lr,
            weight_decay,
            has_master_weights: true,
            takes_complex: true,
        }
    }

    /// For a rule that is not elementwise, and so cannot take a complex parameter's parts one at a time.
    #[track_caller]
    pub fn for_real_values(self) -> Self {
        let slots = Self { takes_complex: false, ..self };
        slots.expect_dtypes();
        slots
    }

    #[track_caller]
    fn expect_dtypes(&self) {
        let refused = |slot: &&Slot| {
            !self.takes_complex && !slot.param.is_frozen() && slot.param.dtype().is_complex()
        };
        if let Some(slot) = self.slots.iter().find(refused) {
            mistake!(
                DType,
                "{}: takes only real values, but {:?} is complex",
                self.optimizer,
                slot.names[0]
            );
        }
    }

    #[track_caller]
    pub fn add_group(&mut self, group: &Group) {
        let mut members = 0;
        for slot in self.slots.iter_mut().filter(|slot| group.holds(&slot.names, &slot.param)) {
            check_usage!(slot.group.is_none(), "group: {:?} is already in a group", slot.names[0]);
            (slot.group, members) = (Some(group.clone()), members + 1);
        }
        check_usage!(members > 0, "group: it has none of this optimizer's parameters");
    }

    /// Visits the learning rate, and the state that `rule` keeps of each parameter that has had a step.
    pub fn visit_state(&mut self, visitor: &mut StateVisitor, rule: &impl Rule) {
        visitor.setting("kind", self.optimizer);
        visitor.field("lr", &mut self.lr);
        for Slot { names, param, state, .. } in &mut self.slots {
            let value = param.array();
            let shape_of = |name| {
                if name == MASTER {
                    Some(value.shape().into())
                } else {
                    rule.state_shape(name, value.shape())
                }
            };
            let blank = |name| {
                let wide = value.dtype().register();
                let dtype = if NUMBERS.contains(&name) { wide.to_real() } else { wide };
                Array::constant(
                    0.into(),
                    dtype,
                    &shape_of(name).unwrap_or_default(),
                    value.device(),
                )
            };
            let kept = Vec::from_iter(
                rule.state_names().into_iter().filter(|name| shape_of(name).is_some()),
            );
            for together in [&kept[..], &[MASTER]].into_iter().filter(|names| !names.is_empty()) {
                let arrays = together.iter().map(|&name| {
                    let own = state.iter().find(|(own, _)| *own == name && visitor.is_saving);
                    let path = dotted(&names[0], name);
                    (
                        format!("state.{path}"),
                        own.map_or_else(|| blank(name), |(_, array)| array.clone()),
                    )
                });
                let is_set = state.iter().any(|(own, _)| together.contains(own));
                if let Some(restored) = visitor.optional(is_set, Vec::from_iter(arrays)) {
                    state.retain(|(own, _)| !together.contains(own));
                    state.extend(together.iter().copied().zip(restored.into_iter().flatten()));
                    // The checkpoint may be of the same model in halves.
                    state.retain(|(own, _)| *own != MASTER || value.dtype().is_half());
                }
            }
        }
    }

    /// Replaces each value and state with what `update` makes of them.
    #[track_caller]
    pub fn step(&mut self, gradients: &Gradients, mut update: impl FnMut(Update) -> Version) {
        let _site = Site::of("the optimizer's step").enter();
        self.expect_dtypes();
        let stepped: Vec<_> = (self.slots.iter_mut())
            .filter(|slot| !slot.param.is_frozen())
            .filter_map(|Slot { names, param, group, state }| {
                Some((gradients.entry(param)?, &*param, (&*names, &*group, state)))
            })
            .collect();
        check_usage!(
            !stepped.is_empty(),
            "step: no parameter of this optimizer has a gradient; is the loss from another model, or \
             are they all frozen?"
        );

        // From before the values are read, so that another thread's step comes wholly before or after.
        let locks = Locks::of(stepped.iter().map(|&(_, param, _)| param));
        let gate = CheckGate::new(stepped.iter().map(|(gradient, ..)| gradient.stored("step")));
        let mut proceed_flags: Vec<Array> = Vec::new();
        let mut changes = Vec::with_capacity(stepped.len());
        for (gradient, param, (names, group, state)) in stepped {
            let gradient = gradient.transient();
            let gradient = gradient.values("step");
            let (device, before) = (gradient.device(), locks.array(param));
            check_usage!(
                (device, gradient.dtype()) == (before.device(), before.dtype()),
                "step: {:?} has been moved or converted since its gradient was computed",
                names[0]
            );
            let proceed = find_or_add(
                &mut proceed_flags,
                |known| known.device() == device,
                || may_proceed(&gate, gradients, device),
            );
            let has_master = self.has_master_weights && before.dtype().is_half();
            let master = state.iter().find(|(name, _)| has_master && *name == MASTER);
            let value = &master.map_or_else(
                || before.widened(),
                |(_, master)| refined(&before, &master.to_device(device)),
            );
            let gradient = &gradient.widened();
            let lr = self.lr * group.as_ref().map_or(1.0, |group| group.lr_scale);
            let weight_decay = group.as_ref().and_then(|group| group.weight_decay);
            let weight_decay = weight_decay.unwrap_or(self.weight_decay);
            let (value, mut after) =
                Update { value, gradient, proceed, lr, weight_decay, state }.by_parts(&mut update);
            after.extend(has_master.then(|| (MASTER, value.clone())));
            after.iter_mut().for_each(|(_, array)| array.forget_checks());
            let dtype = before.dtype();
            let new = (if value.dtype() == dtype { value } else { value.cast(dtype) }, after);
            changes.push(Change { param, old: (before, state.clone()), new, state });
        }
        drop(proceed_flags);

        let skip_report = gate.skip_report(None, None, &self.last_reported);
        let mut transaction = Transaction { changes, locks, skip_report, is_committed: false };
        // The device skips the step for the faults that it finds, and the host for its own.
        if let Err(fault) = transaction.run() {
            transaction.skip_report = gate.skip_report(None, Some(fault), &self.last_reported);
        } else {
            transaction.is_committed = true;
        }
    }
}

/// The master weights, where they still round to `value`. A load or a `set` may have changed that.
fn refined(value: &Array, master: &Array) -> Array {
    let [refined] = Array::map([value, master], |[value, master]| {
        [master.cast_like(value).with(Func::Eq, value).select(master, value.widened())]
    });
    refined
}

/// A rank-0 bool on `device`: whether the gradients are free of faults, and of overflows under a loss scale.
fn may_proceed(gate: &CheckGate, gradients: &Gradients, device: &Device) -> Array {
    let passed = gate.passed(device);
    let Some(overflowed) = gradients.overflowed() else { return passed };
    let inputs = [&passed, &overflowed.values("step").to_device(device)];
    let [both] =
        Array::map(inputs, |[passed, overflowed]| [overflowed.select(passed.literal(0), passed)]);
    both
}

/// A parameter's value and its state.
pub(super) type Version = (Array, State);

struct Change<'a> {
    param: &'a Param,
    state: &'a mut State,
    old: Version,
    new: Version,
}

/// The parameters release their old values before the new ones are computed, so that those can be
/// overwritten. No other thread sees them meanwhile, and unless it is committed, dropping this undoes it.
struct Transaction<'a> {
    changes: Vec<Change<'a>>,
    locks: Locks<'a>,
    skip_report: DeferredChecks,
    is_committed: bool,
}

impl<'a> Transaction<'a> {
    fn run(&mut self) -> Result<()> {
        self.install(|change| &change.new);
        let (old, new) = (&self.arrays(|change| &change.old), &self.arrays(|change| &change.new));
        Replacement { old, new }.run()
    }

    fn install(&mut self, version: impl for<'c> Fn(&'c Change<'a>) -> &'c Version) {
        for change in &mut self.changes {
            let (value, state) = version(change).clone();
            let checks = change.old.0.checks().with_skip_report(&self.skip_report);
            self.locks.advance(change.param, value.with_checks(checks));
            *change.state = state;
        }
    }

    fn arrays(&self, version: impl for<'c> Fn(&'c Change<'a>) -> &'c Version) -> Vec<&Array> {
        let mut arrays = Vec::new();
        for (value, state) in self.changes.iter().map(version) {
            arrays.extend([value].into_iter().chain(state.iter().map(|(_, array)| array)));
        }
        arrays
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.is_committed {
            self.install(|change| &change.old);
            self.changes.iter().for_each(|change| change.param.miss_step());
        }
    }
}

impl fmt::Debug for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} parameters, lr {}", self.slots.len(), self.lr)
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
