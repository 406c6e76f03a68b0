//! Means and variances in one pass.

use crate::Tensor;
use crate::autograd::{
    Derivatives, Fused, Mapped, MultiPrimitive, Residuals, Saved, apply_fused, apply_multi,
};
use crate::ir::{Dims, Expr, Func, Moment};
use crate::tensor::Array;

impl Tensor {
    /// [`Array::moments`], without history.
    #[track_caller]
    pub(in crate::ops) fn moments(&self, spread: Moment, axes: &[usize]) -> [Self; 3] {
        let outputs = apply_multi(Moments { spread, axes: axes.into() }, &[&self.detach()]);
        outputs.try_into().expect("it has three outputs")
    }

    /// A moment of the deviations from the mean over `axes`, which are kept at size one.
    #[track_caller]
    pub(super) fn about_mean(&self, spread: Moment, axes: &[usize]) -> Self {
        apply_fused(Moments { spread, axes: axes.into() }, &[self])
    }
}

/// As a primitive it gives all three results. As a fused op it gives the last, which has derivatives.
struct Moments {
    spread: Moment,
    axes: Dims,
}

impl MultiPrimitive for Moments {
    fn name(&self) -> &'static str {
        "moments"
    }

    fn run(&self, inputs: &[&Array]) -> Vec<Array> {
        inputs[0].moments(self.spread, &self.axes).into()
    }

    fn vjp(&self, _: &Derivatives, _: &Saved, _: &[bool]) -> Vec<Option<Tensor>> {
        unreachable!("its input is detached")
    }

    fn jvp(&self, _: &Derivatives, _: &Saved) -> Vec<Option<Tensor>> {
        unreachable!("its input is detached")
    }

    fn batch(&self, inputs: &[Mapped]) -> Vec<Tensor> {
        let axes: Dims = self.axes.iter().map(|axis| axis + 1).collect();
        inputs[0].value.moments(self.spread, &axes).into()
    }
}

impl Fused for Moments {
    fn name(&self) -> &'static str {
        if self.spread.takes_root { "std" } else { "var" }
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let x = &inputs[0];
        x.widened().centred(&self.axes).moment(self.spread, &self.axes).to_dtype(x.dtype())
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let moments = inputs[0].moments(self.spread, &self.axes);
        Some((moments[2].cast(inputs[0].dtype()), moments.into()))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let [mean, remainder, spread] = residuals else { unreachable!("it has three residuals") };
        let divisor = mean.scalar_like(self.spread.divisor as f64);
        let [share] = Array::map([grad, &divisor], |[grad, divisor]| [grad.widened() / divisor]);
        let [of_x] = Array::map([inputs[0], mean, remainder, spread, &share], |arguments| {
            let [x, mean, remainder, spread, share] = arguments.map(Expr::widened);
            let deviation = x - mean - remainder;
            let derivative = match self.spread.takes_root {
                true => spread.is(Func::Eq, 0).select(x.literal(0), deviation / spread),
                false => deviation + deviation,
            };
            [(share * derivative).cast_like(arguments[0])]
        });
        Some(vec![of_x])
    }
}
