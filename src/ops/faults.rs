//! Passing a fault to values that were not computed from it.

use crate::autograd::{Mapped, OnComplex, Primitive, Saved, Saves, apply};
use crate::tensor::{Array, DeferredChecks};
use crate::{Error, Tensor};

impl Tensor {
    /// These values and their derivatives, with the deferred checks of `verified`. It runs no kernel.
    #[track_caller]
    pub(crate) fn subject_to(&self, verified: &Self) -> Self {
        apply(SubjectTo, &[self, verified])
    }

    /// A tensor like this one, whose values and derivatives are `fault`.
    #[track_caller]
    pub(crate) fn spoiled_by(&self, fault: Error) -> Self {
        self * Self::from(Array::faulted(fault, self.dtype().to_real(), &[], self.device()))
    }
}

struct SubjectTo;

impl Primitive for SubjectTo {
    fn name(&self) -> &'static str {
        "check"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].clone().with_checks(DeferredChecks::merge(inputs.iter().map(|own| own.checks())))
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::Whole
    }

    fn saves(&self, _: usize) -> Saves {
        Saves::input(1)
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        grad.subject_to(saved.input(1))
    }

    fn jvp(&self, _: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        tangent.subject_to(saved.input(1))
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        Mapped::all_batched(inputs)[0].subject_to(inputs[1].value)
    }
}
