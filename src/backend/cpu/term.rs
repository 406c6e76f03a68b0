//! What sums and other folds accumulate in: f64 or i64, so that long ones keep their accuracy.

use bytemuck::Pod;
use num_traits::AsPrimitive;

use super::scalar::{log_add, maximum, minimum};
use crate::ir::{DType, Moment, Reducer};

/// The exponent of a factor that brings the squares of the largest or of the least f64 into range.
const RESCALING: i32 = 600;
/// A smaller sum of squares may have lost terms that vanished.
const LEAST_SQUARES: f64 = 1e-270;

pub(super) trait Total: Copy + Send + Sync + 'static {
    fn identity(reducer: Reducer, dtype: DType) -> Self;
    fn combine(self, reducer: Reducer, other: Self) -> Self;

    /// What it adds to a sum of values, or of their squares, that are multiplied by `factor`.
    fn scaled(self, _factor: f64, _squares: bool) -> Self {
        unreachable!("moments are of floats")
    }

    /// The moment that this sum of [`Self::scaled`] terms gives, and a better factor if it is out of range.
    fn finished(self, _moment: Moment, _factor: f64) -> (Self, Option<f64>) {
        unreachable!("moments are of floats")
    }

    /// Integers in this order sort as the values do, with NaN last and both zeros equal.
    fn sort_key(self) -> i64;
}

impl Total for f64 {
    fn identity(reducer: Reducer, dtype: DType) -> Self {
        reducer.identity(dtype).to_f64()
    }

    #[inline(always)]
    fn combine(self, reducer: Reducer, other: Self) -> Self {
        match reducer {
            Reducer::Sum => self + other,
            Reducer::Product => self * other,
            Reducer::Max => maximum(self, other),
            Reducer::Min => minimum(self, other),
            Reducer::LogSumExp => log_add(self, other),
        }
    }

    #[inline(always)]
    fn scaled(self, factor: f64, squares: bool) -> Self {
        let scaled = self * factor;
        if squares { scaled * scaled } else { scaled }
    }

    fn finished(self, moment: Moment, factor: f64) -> (Self, Option<f64>) {
        let better = match self {
            _ if !self.is_finite() => Some(2f64.powi(-RESCALING)),
            ..LEAST_SQUARES if moment.squares => Some(2f64.powi(RESCALING)),
            _ => None,
        };
        let mean = self / moment.divisor as f64;
        let value = match (moment.squares, moment.takes_root) {
            (false, _) => mean / factor,
            (true, false) => mean / factor / factor,
            (true, true) => mean.sqrt() / factor,
        };
        (value, better)
    }

    #[inline(always)]
    fn sort_key(self) -> i64 {
        let magnitude = self.abs().to_bits() as i64;
        match self {
            _ if self.is_nan() => i64::MAX,
            ..0.0 => -magnitude,
            _ => magnitude,
        }
    }
}

impl Total for i64 {
    fn identity(reducer: Reducer, dtype: DType) -> Self {
        reducer.identity(dtype).to_i64()
    }

    #[inline(always)]
    fn combine(self, reducer: Reducer, other: Self) -> Self {
        match reducer {
            Reducer::Sum => self.wrapping_add(other),
            Reducer::Product => self.wrapping_mul(other),
            Reducer::Max => self.max(other),
            Reducer::Min => self.min(other),
            Reducer::LogSumExp => unreachable!("it takes floats"),
        }
    }

    fn sort_key(self) -> i64 {
        self
    }
}

/// A register type.
pub(super) trait Term: Pod + Send + Sync + Into<Self::Total> {
    type Total: Total + AsPrimitive<Self>;
}

macro_rules! terms {
    ($($term:ty => $total:ty),*) => {$(
        impl Term for $term {
            type Total = $total;
        }
    )*};
}

terms!(f32 => f64, f64 => f64, i32 => i64, i64 => i64);
