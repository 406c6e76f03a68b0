//! The parts of a layer that an option can leave out.

use super::*;

/// `part` if it `is_wanted`. One that is gone cannot come back, since its starting values are lost.
#[track_caller]
pub(super) fn kept<T>(option: &str, is_wanted: bool, part: Option<T>) -> Option<T> {
    let is_lost = is_wanted && part.is_none();
    check_usage!(!is_lost, "{option}(true): cannot bring back what was left out");
    part.filter(|_| is_wanted)
}

macro_rules! with_optional_bias {
    ($($layer:ty),*) => {$(
        impl $layer {
            /// Sets whether the layer keeps its bias, as it does by default.
            #[must_use]
            #[track_caller]
            pub fn bias(mut self, has_bias: bool) -> Self {
                self.bias = kept("bias", has_bias, self.bias);
                self
            }
        }
    )*};
}

with_optional_bias!(Linear, LayerNorm, GroupNorm, BatchNorm);
with_optional_bias!(Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d);
