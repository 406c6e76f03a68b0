//! What sums and other folds accumulate in: f64 or i64, so that long ones keep their accuracy.

use bytemuck::Pod;
use num_traits::AsPrimitive;

use super::scalar::{maximum, minimum};
use crate::ir::{DType, Reducer};

pub(super) trait Total: Copy + Send + Sync + 'static {
    fn identity(reducer: Reducer, dtype: DType) -> Self;
    fn combine(self, reducer: Reducer, other: Self) -> Self;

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
        }
    }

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
    ($($($term:ty),* => $total:ty;)*) => {$($(
        impl Term for $term {
            type Total = $total;
        }
    )*)*};
}

terms! {
    f32, f64 => f64;
    i32, i64 => i64;
}
