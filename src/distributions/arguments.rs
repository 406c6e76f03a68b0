//! Checking and converting parameters and values.

use super::Distribution;
use crate::autograd::VmapLevels;
use crate::ir::{Dims, broadcast_shapes};
use crate::ops::{Value, broadcast};
use crate::{DType, Generator, Tensor};

/// What a parameter must be.
#[derive(Clone, Copy)]
pub(super) enum Domain {
    Finite,
    Positive,
    NotNegative,
    /// From 0 to 1.
    Unit,
    NotNan,
    NotZero,
}

impl Domain {
    pub fn holds(self, x: &Tensor) -> Tensor {
        let x = x.detach();
        match self {
            Self::Finite => x.isfinite(),
            Self::Positive => x.gt(0) & x.lt(f64::INFINITY),
            Self::NotNegative => x.ge(0) & x.lt(f64::INFINITY),
            Self::Unit => x.ge(0) & x.le(1),
            Self::NotNan => !x.isnan(),
            Self::NotZero => x.isfinite() & x.ne(0),
        }
    }
}

/// A family's parameters, and the shape that they broadcast to. Each keeps its own, so that no work on it is repeated.
///
/// They have one dtype, f32 or f64. It is a fault of them all, for `reason`, if one is outside its domain.
#[track_caller]
pub(super) fn parameters<const N: usize>(
    family: &'static str,
    given: [(Value, Domain); N],
    reason: &'static str,
) -> ([Tensor; N], Dims) {
    let tensors = given.iter().filter_map(|(value, _)| {
        if let Value::Tensor(tensor) = value { Some(tensor) } else { None }
    });
    let Some(beside) = tensors.max_by_key(|tensor| tensor.dtype() == DType::F64).cloned() else {
        mistake!(Value, "{family}: a parameter must be a tensor, to name the device");
    };
    let (mut converted, mut shape, mut are_valid) = (Vec::new(), Dims::new(), None::<Tensor>);
    for (value, domain) in given {
        if let Value::Tensor(tensor) = &value {
            tensor.expect_real(family);
        }
        let parameter = value.into_tensor(family, beside.inexact_dtype().register(), &beside);
        shape = broadcast(family, &shape, parameter.shape());
        let is_valid = domain.holds(&parameter).all(..);
        are_valid = Some(are_valid.map_or(is_valid.clone(), |others| others & &is_valid));
        converted.push(parameter);
    }
    let are_valid = are_valid.expect("it has a parameter").verified(family, reason);
    (std::array::from_fn(|index| converted[index].subject_to(&are_valid)), shape)
}

/// `value` in at least the dtype of `parameter`, once it is known to fit the batch and the event.
#[track_caller]
pub(super) fn value_beside(
    value: &Tensor,
    parameter: &Tensor,
    batch: &[usize],
    event: &[usize],
) -> Tensor {
    const OP: &str = "log_prob";
    parameter.expect_same_device(OP, value);
    value.expect_real(OP);
    expect_fit(value, batch, event);
    value.to_dtype(parameter.dtype().promote(value.dtype()))
}

#[track_caller]
pub(super) fn expect_fit(value: &Tensor, batch: &[usize], event: &[usize]) {
    let shape = value.shape();
    let fits =
        shape.strip_suffix(event).is_some_and(|rest| broadcast_shapes(rest, batch).is_some());
    check_shape!(
        fits,
        "log_prob: a value of shape {shape:?} does not fit a batch {batch:?} of events {event:?}"
    );
}

/// Zeros `[..shape, ..each]`, which stand for a draw that derives from all the `parameters`.
#[track_caller]
pub(super) fn blank(parameters: &[&Tensor], shape: &[usize], each: &[usize]) -> Tensor {
    let zeros =
        Tensor::zeros_as([shape, each].concat(), parameters[0].dtype(), parameters[0].device());
    parameters.iter().fold(zeros, |zeros, parameter| zeros.derived_from(parameter))
}

/// A draw from `base`. Inside `vmap`, it differs between all the examples that its `result` would differ between.
#[track_caller]
pub(super) fn draw_under(
    base: &impl Distribution,
    shape: &[usize],
    rng: &Generator,
    result: impl FnOnce(&Tensor) -> Tensor,
) -> Tensor {
    let drawn = base.draw(shape, rng);
    if VmapLevels::running().is_empty() {
        return drawn;
    }
    let due = VmapLevels::of_draw(Some(&result(&drawn)));
    if due.len() <= VmapLevels::of_draw(Some(&drawn)).len() {
        return drawn;
    }
    let _examples = due.varying();
    base.draw(shape, rng)
}

/// `log_density`, but −∞ where `is_outside`.
#[track_caller]
pub(super) fn unless(is_outside: &Tensor, log_density: Tensor) -> Tensor {
    is_outside.where_(f64::NEG_INFINITY, log_density)
}

/// The values moved from 0 and 1 to just inside, as a density needs them.
#[track_caller]
pub(super) fn inside_unit(x: &Tensor) -> Tensor {
    let limits = x.dtype().finfo();
    x.clamp(limits.tiny, 1.0 - limits.eps / 2.0)
}

/// The least that a positive draw may be. The gradient of its logarithm has room for a factor of a million.
pub(super) fn least_draw(dtype: DType) -> f64 {
    dtype.finfo().tiny / dtype.finfo().eps
}

/// [`inside_unit`], for draws.
#[track_caller]
pub(super) fn drawn_share(x: &Tensor) -> Tensor {
    inside_unit(x).clamp_min(least_draw(x.dtype()))
}

/// `exp(logarithm)`, kept positive and finite.
#[track_caller]
pub(super) fn positive_exp(logarithm: &Tensor) -> Tensor {
    let limits = logarithm.dtype().finfo();
    logarithm.clamp_max(limits.max.ln() - 1e-3).exp().clamp_min(least_draw(logarithm.dtype()))
}

/// Whether each row of the last axis sums to 1, but for rounding. Halves round more coarsely.
#[track_caller]
pub(super) fn sums_to_one(rows: &Tensor) -> Tensor {
    let allowed = (8.0 * rows.inexact_dtype().finfo().eps).max(1e-4);
    (rows.detach().widened().sum(-1) - 1).abs().le(allowed)
}

/// Declares a method for each parameter, which gives it with the batch's shape.
macro_rules! accessors {
    ($($name:ident: $doc:literal),*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(&self) -> Tensor {
            self.$name.expanded(&self.batch)
        }
    )*};
}
pub(super) use accessors;
