//! Invertible functions, for changes of variables.

use std::f64::consts::LN_2;
use std::sync::Arc;

use super::arguments::{Domain, inside_unit, parameters};
use super::independent::sum_last;
use crate::{Operand, Tensor};

/// An invertible function that keeps its input's shape, but for broadcasting. Implement it for the layers of a flow.
///
/// A pair, an array or a `Vec` of transforms is one too, which applies them in order.
pub trait Transform {
    /// From `x` to `y`.
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor;

    /// From `y` to `x`.
    #[track_caller]
    fn inverse(&self, y: &Tensor) -> Tensor;

    /// `log |det ∂y/∂x|`, given both sides. It has their shape, without the last [`event_dim`](Self::event_dim) axes.
    #[track_caller]
    fn log_abs_det_jacobian(&self, x: &Tensor, y: &Tensor) -> Tensor;

    /// How many of the last axes it mixes: 0 if it works on each value alone, and 1 for a coupling layer over vectors.
    fn event_dim(&self) -> usize {
        0
    }

    /// `y` and the log-determinant at once. Override it where they share work.
    #[track_caller]
    fn forward_with_log_det(&self, x: &Tensor) -> (Tensor, Tensor) {
        let y = self.forward(x);
        let log_det = self.log_abs_det_jacobian(x, &y);
        (y, log_det)
    }

    /// `x` and the same log-determinant, which is that of the forward direction. Override it where they share work.
    #[track_caller]
    fn inverse_with_log_det(&self, y: &Tensor) -> (Tensor, Tensor) {
        let x = self.inverse(y);
        let log_det = self.log_abs_det_jacobian(&x, y);
        (x, log_det)
    }
}

/// `loc + scale · x`. A scale of 0 is a fault.
#[derive(Clone, Debug)]
pub struct AffineTransform {
    loc: Tensor,
    scale: Tensor,
}

impl AffineTransform {
    /// At least one of the two must be a tensor.
    #[track_caller]
    pub fn new(loc: impl Operand, scale: impl Operand) -> Self {
        let given = [(loc.value(), Domain::Finite), (scale.value(), Domain::NotZero)];
        let ([loc, scale], _) =
            parameters("AffineTransform", given, "loc and scale must be finite, and scale not 0");
        Self { loc, scale }
    }
}

impl Transform for AffineTransform {
    fn forward(&self, x: &Tensor) -> Tensor {
        x * &self.scale + &self.loc
    }

    fn inverse(&self, y: &Tensor) -> Tensor {
        (y - &self.loc) / &self.scale
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, y: &Tensor) -> Tensor {
        self.scale.abs().log() + x.zeros_like() + y.zeros_like()
    }
}

/// `exp(x)`, onto the positive numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExpTransform;

impl Transform for ExpTransform {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.widened().exp()
    }

    fn inverse(&self, y: &Tensor) -> Tensor {
        above_zero("ExpTransform", y).log()
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Tensor {
        x.widened()
    }
}

/// `log(1 + exp(x))`, onto the positive numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct SoftplusTransform;

impl Transform for SoftplusTransform {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.widened().softplus()
    }

    fn inverse(&self, y: &Tensor) -> Tensor {
        let y = above_zero("SoftplusTransform", y);
        (-(-&y).expm1()).log() + y
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Tensor {
        x.widened().log_sigmoid()
    }
}

/// `sigmoid(x)`, onto the numbers between 0 and 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct SigmoidTransform;

impl Transform for SigmoidTransform {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.widened().sigmoid()
    }

    fn inverse(&self, y: &Tensor) -> Tensor {
        inside_unit(&within("SigmoidTransform", y, &(y.ge(0) & y.le(1)))).logit()
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Tensor {
        x.widened().log_sigmoid() + (-x.widened()).log_sigmoid()
    }
}

/// `tanh(x)`, onto the numbers between −1 and 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct TanhTransform;

impl Transform for TanhTransform {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.widened().tanh()
    }

    fn inverse(&self, y: &Tensor) -> Tensor {
        let y = within("TanhTransform", y, &y.abs().le(1));
        let most = 1.0 - y.dtype().finfo().eps / 2.0;
        y.clamp(-most, most).atanh()
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Tensor {
        let twice = 2 * x.widened();
        twice.log_sigmoid() + (-twice).log_sigmoid() + 2.0 * LN_2
    }
}

/// `y`, widened. It is a fault unless it `is_in_range`. The range's ends count, since rounding reaches them, and stand for the
/// nearest values inside.
#[track_caller]
fn within(transform: &'static str, y: &Tensor, is_in_range: &Tensor) -> Tensor {
    y.widened().subject_to(&is_in_range.verified(transform, "a value is outside its range"))
}

#[track_caller]
fn above_zero(transform: &'static str, y: &Tensor) -> Tensor {
    let y = within(transform, y, &y.ge(0));
    y.clamp_min(y.dtype().finfo().tiny)
}

/// Takes `value` through `steps`, and sums their log-determinants over the last `event_dim` axes.
#[track_caller]
fn chained<'a>(
    steps: impl Iterator<Item = &'a dyn Transform>,
    event_dim: usize,
    value: &Tensor,
    is_inverse: bool,
) -> (Tensor, Tensor) {
    let (mut value, mut total) =
        (value.clone(), sum_last(&value.widened().zeros_like(), event_dim));
    for step in steps {
        let log_det;
        (value, log_det) = if is_inverse {
            step.inverse_with_log_det(&value)
        } else {
            step.forward_with_log_det(&value)
        };
        total += over_event(step, &log_det, &value, event_dim);
    }
    (value, total)
}

/// The `log_det` of `transform`, as that for the last `event_dim` axes of its `result`.
#[track_caller]
pub(super) fn over_event(
    transform: &(impl Transform + ?Sized),
    log_det: &Tensor,
    result: &Tensor,
    event_dim: usize,
) -> Tensor {
    const OP: &str = "log_abs_det_jacobian";
    result.expect_axes(OP, event_dim);
    let (due, given) = (&result.shape()[..result.ndim() - transform.event_dim()], log_det.shape());
    check_shape!(
        given == due || given.is_empty(),
        "{OP}: must give shape {due:?} or a scalar for values {:?} and an event_dim of {}, but gives {given:?}",
        result.shape(),
        transform.event_dim()
    );
    sum_last(&log_det.expanded(due), event_dim - transform.event_dim())
}

macro_rules! chains {
    ($(impl<$($parameter:ident),+ $(; const $len:ident)?> $chain:ty => |$this:ident| $steps:expr;)*) => {$(
        impl<$($parameter: Transform),+ $(, const $len: usize)?> Transform for $chain {
            fn forward(&self, x: &Tensor) -> Tensor {
                let $this = self;
                let mut x = x.clone();
                for step in $steps {
                    x = step.forward(&x);
                }
                x
            }

            fn inverse(&self, y: &Tensor) -> Tensor {
                let $this = self;
                let mut y = y.clone();
                for step in $steps.rev() {
                    y = step.inverse(&y);
                }
                y
            }

            fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Tensor {
                self.forward_with_log_det(x).1
            }

            fn event_dim(&self) -> usize {
                let $this = self;
                $steps.map(Transform::event_dim).max().unwrap_or(0)
            }

            fn forward_with_log_det(&self, x: &Tensor) -> (Tensor, Tensor) {
                let $this = self;
                chained($steps, self.event_dim(), x, false)
            }

            fn inverse_with_log_det(&self, y: &Tensor) -> (Tensor, Tensor) {
                let $this = self;
                chained($steps.rev(), self.event_dim(), y, true)
            }
        }
    )*};
}

chains! {
    impl<A, B> (A, B) => |pair| [&pair.0 as &dyn Transform, &pair.1].into_iter();
    impl<T; const N> [T; N] => |steps| steps.iter().map(|step| step as &dyn Transform);
    impl<T> Vec<T> => |steps| steps.iter().map(|step| step as &dyn Transform);
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T: Transform + ?Sized> Transform for $pointer {
            fn forward(&self, x: &Tensor) -> Tensor {
                T::forward(self, x)
            }

            fn inverse(&self, y: &Tensor) -> Tensor {
                T::inverse(self, y)
            }

            fn log_abs_det_jacobian(&self, x: &Tensor, y: &Tensor) -> Tensor {
                T::log_abs_det_jacobian(self, x, y)
            }

            fn event_dim(&self) -> usize {
                T::event_dim(self)
            }

            fn forward_with_log_det(&self, x: &Tensor) -> (Tensor, Tensor) {
                T::forward_with_log_det(self, x)
            }

            fn inverse_with_log_det(&self, y: &Tensor) -> (Tensor, Tensor) {
                T::inverse_with_log_det(self, y)
            }
        }
    )*};
}

pointers!(&T, Box<T>, Arc<T>);
