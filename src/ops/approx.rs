//! Tensors in the assertions of the `approx` crate. A comparison reads both sides, and panics on a fault.
//!
//! Its traits need `PartialEq`, whose `eq` and `ne` would hide the ops of those names from a `&mut Tensor` or
//! a `&&Tensor`. That is why they are behind a feature.

use approx::{AbsDiffEq, RelativeEq, UlpsEq};

use crate::{DType, Device, Tensor};

/// Whether the shapes and all values are equal, whatever the dtypes and devices.
impl PartialEq for Tensor {
    #[track_caller]
    fn eq(&self, other: &Self) -> bool {
        self.holds_for_all(other, |a, b| Self::eq(a, b))
    }
}

/// The default tolerances are f32's.
impl AbsDiffEq for Tensor {
    type Epsilon = f64;

    fn default_epsilon() -> f64 {
        f32::EPSILON.into()
    }

    #[track_caller]
    fn abs_diff_eq(&self, other: &Self, epsilon: f64) -> bool {
        self.is_within(other, |larger| larger.full_like(epsilon))
    }
}

impl RelativeEq for Tensor {
    fn default_max_relative() -> f64 {
        f32::EPSILON.into()
    }

    #[track_caller]
    fn relative_eq(&self, other: &Self, epsilon: f64, max_relative: f64) -> bool {
        self.is_within(other, |larger| (larger * max_relative).clamp_min(epsilon))
    }
}

/// The last place is that of the larger value, in the coarser of the two dtypes.
impl UlpsEq for Tensor {
    fn default_max_ulps() -> u32 {
        f32::default_max_ulps()
    }

    #[track_caller]
    fn ulps_eq(&self, other: &Self, epsilon: f64, max_ulps: u32) -> bool {
        let [own, others] = [self, other].map(|x| x.inexact_dtype().finfo().eps);
        let allowed = own.max(others) * f64::from(max_ulps);
        self.is_within(other, |larger| {
            (larger.full_like(2).pow(larger.log2().floor()) * allowed).clamp_min(epsilon)
        })
    }
}

impl Tensor {
    /// `allowed` gives the greatest gap, from the larger magnitude of each pair.
    #[track_caller]
    fn is_within(&self, other: &Self, allowed: impl Fn(&Self) -> Self) -> bool {
        self.holds_for_all(other, |a, b| {
            let [a, b] = &[a, b].map(|x| x.to_dtype(x.inexact_dtype().with_floats_as(DType::F64)));
            let gap = (a - b).abs();
            Self::eq(a, b) | gap.isfinite() & gap.le(allowed(&a.abs().maximum(b.abs())))
        })
    }

    #[track_caller]
    fn holds_for_all(&self, other: &Self, test: impl Fn(&Self, &Self) -> Self) -> bool {
        let [a, b] = [self, other].map(|x| x.detach().to_device(&Device::cpu()));
        if a.shape() != b.shape() {
            return false;
        }
        match test(&a, &b).all(..).item() {
            Ok(holds) => holds,
            Err(fault) => panic!("cannot compare tensors: {fault}"),
        }
    }
}
