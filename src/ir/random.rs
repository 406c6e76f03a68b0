//! What a random kernel draws.

use super::{DType, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Distribution {
    /// Multiples of 2⁻²⁴ in [0, 1).
    Uniform,
    Normal,
    /// Integers from 0 to `i64::MAX`.
    Integers,
    /// Whether a [`Dropout`] keeps each value. Its threshold is a third input.
    Kept,
}

impl Distribution {
    pub fn dtype(self) -> DType {
        match self {
            Self::Uniform | Self::Normal => DType::F32,
            Self::Integers => DType::I64,
            Self::Kept => DType::Bool,
        }
    }

    pub fn values_a_counter(self) -> usize {
        if self == Self::Integers { 2 } else { 4 }
    }

    /// How many counters `count` values use.
    pub fn counters(self, count: usize) -> usize {
        count.div_ceil(self.values_a_counter())
    }
}

/// One mask of dropout. A value is kept if its uniform draw is at least the rate.
#[derive(Clone, Copy, Default)]
pub(crate) struct Dropout {
    pub seed: u64,
    /// That of the first four values.
    pub counter: u64,
    /// The rate, in the 24 bits of a uniform draw.
    pub threshold: u32,
    /// What the kept values are multiplied by.
    pub factor: f64,
}

impl Dropout {
    pub fn new(rate: f64, [seed, counter]: [u64; 2]) -> Self {
        let threshold = (rate as f32 * (1 << 24) as f32).ceil() as u32;
        let factor = if rate < 1.0 { (1.0 - rate).recip() } else { 0.0 };
        Self { seed, counter, threshold, factor }
    }

    pub fn to_constants(self) -> [Scalar; 4] {
        let [seed, counter, threshold] =
            [self.seed, self.counter, self.threshold.into()].map(|own| Scalar::Int(own as i64));
        [seed, counter, threshold, Scalar::Float(self.factor)]
    }

    pub fn from_constants([seed, counter, threshold, factor]: [Scalar; 4]) -> Self {
        let [seed, counter, threshold] = [seed, counter, threshold].map(|own| own.to_i64() as u64);
        Self { seed, counter, threshold: threshold as u32, factor: factor.to_f32().into() }
    }
}
