//! Dropout as a layer.

use crate::module::expose;
use crate::{AttentionOptions, Generator, Module, Tensor, TrainingMode};

/// [`Tensor::dropout`] in training, and nothing after [`eval`](crate::ModuleExt::eval).
#[derive(Clone, Debug, Module)]
pub struct Dropout {
    pub(super) p: f64,
    rng: Generator,
    mode: TrainingMode,
}

impl Dropout {
    /// Zeroes each value with probability `p`. It goes on drawing from the stream of `rng`.
    #[track_caller]
    pub fn new(p: f64, rng: &Generator) -> Self {
        Self { p: checked_rate(p), rng: rng.clone(), mode: TrainingMode::new() }
    }

    /// Any shape to the same.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        expose(self, "output", x.dropout(self.rate_now(), &self.rng.on(x.device())))
    }

    fn rate_now(&self) -> f64 {
        if self.mode.is_training() { self.p } else { 0.0 }
    }

    pub(super) fn rng(&self) -> &Generator {
        &self.rng
    }

    /// The same layer at another rate.
    #[track_caller]
    pub(super) fn at_rate(&self, p: f64) -> Self {
        Self::following(&self.mode, p, &self.rng)
    }

    /// A layer that is in training whenever `mode` is.
    #[track_caller]
    pub(super) fn following(mode: &TrainingMode, p: f64, rng: &Generator) -> Self {
        Self { mode: mode.clone(), ..Self::new(p, rng) }
    }

    /// `options`, with this dropout on the weights of attention to `x`.
    pub(crate) fn of_weights(&self, options: AttentionOptions, x: &Tensor) -> AttentionOptions {
        match self.mode.is_training() && self.p > 0.0 {
            true => options.dropout(self.p, &self.rng.on(x.device())),
            false => options,
        }
    }
}

macro_rules! of_channels {
    ($($layer:ident: $op:ident;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($op), "`] in training, and nothing after [`eval`](crate::ModuleExt::eval).")]
        #[derive(Clone, Debug, Module)]
        pub struct $layer(Dropout);

        impl $layer {
            /// Zeroes each channel with probability `p`. It goes on drawing from the stream of `rng`.
            #[track_caller]
            pub fn new(p: f64, rng: &Generator) -> Self {
                Self(Dropout::new(p, rng))
            }

            /// From `[batch, channels, ..]` to the same shape.
            #[track_caller]
            pub fn forward(&self, x: &Tensor) -> Tensor {
                expose(self, "output", x.$op(self.0.rate_now(), &self.0.rng.on(x.device())))
            }
        }
    )*};
}

of_channels! {
    Dropout1d: dropout1d;
    Dropout2d: dropout2d;
    Dropout3d: dropout3d;
}

#[track_caller]
pub(super) fn checked_rate(p: f64) -> f64 {
    check_value!((0.0..=1.0).contains(&p), "Dropout: the rate must be from 0 to 1, but is {p}");
    p
}
