//! Means, mean squares and norms, which overflow only if their results do.

use crate::Tensor;
use crate::autograd::{Mapped, OnComplex, Primitive, Saved, Saves, apply};
use crate::ir::{Dims, Moment};
use crate::tensor::Array;

impl Tensor {
    /// Of f32 or f64 values, with `axes` kept at size one. A root's gradient is 0 where it is 0.
    #[track_caller]
    pub(crate) fn moment(&self, moment: Moment, axes: &[usize]) -> Self {
        apply(OverAxes { moment, axes: axes.into() }, &[self])
    }

    /// These f32 or f64 values over the root of their mean square along `axes`, with `eps` added to that.
    #[track_caller]
    pub(crate) fn over_root_mean_square(&self, axes: &[usize], eps: f64) -> Self {
        // The scale changes neither the result nor its derivatives, so it counts as a constant.
        let size = self.detach().moment(Moment::root_mean_square(self.terms(axes)), axes);
        let unit = size.clamp_min(eps.sqrt()).as_unit();
        let (x, floor) = (self / &unit, eps.sqrt() / unit);
        &x * (x.moment(Moment::mean_square(self.terms(axes)), axes) + floor.square()).rsqrt()
    }

    /// These magnitudes as scales to divide by: 1 replaces each that cannot serve as one.
    #[track_caller]
    pub(crate) fn as_unit(&self) -> Self {
        (self.gt(0) & self.isfinite()).where_(self, 1)
    }
}

struct OverAxes {
    moment: Moment,
    axes: Dims,
}

impl OverAxes {
    /// The result's derivative by a value that is squared, times the divisor.
    fn square_derivative(&self, saved: &Saved) -> Tensor {
        let x = saved.input(0);
        if !self.moment.takes_root {
            return x * 2;
        }
        x.div_unless(saved.output(), &saved.output().eq(0))
    }
}

impl Primitive for OverAxes {
    fn name(&self) -> &'static str {
        self.moment.name()
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].moment(self.moment, &self.axes)
    }

    fn on_complex(&self) -> OnComplex {
        if self.moment.squares { OnComplex::Refuses } else { OnComplex::ByParts }
    }

    fn saves(&self, _: usize) -> Saves {
        match (self.moment.squares, self.moment.takes_root) {
            (false, _) => Saves::NOTHING,
            (true, false) => Saves::input(0),
            (true, true) => Saves::input(0).and(Saves::OUTPUT),
        }
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let share = grad / self.moment.divisor;
        if self.moment.squares {
            share * self.square_derivative(saved)
        } else {
            share.expanded(saved.input_shape(0))
        }
    }

    fn jvp(&self, _: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        let terms =
            if self.moment.squares { &(tangent * self.square_derivative(saved)) } else { tangent };
        terms.moment(Moment::mean(self.moment.divisor), &self.axes)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let axes: Dims = self.axes.iter().map(|axis| axis + 1).collect();
        inputs[0].value.moment(self.moment, &axes)
    }
}
