//! Pooling and flattening, as layers for a [`Sequential`](super::Sequential).

use crate::module::expose;
use crate::ops::PerAxis;
use crate::{Module, PoolOptions, Sizes, Tensor};

macro_rules! windowed {
    ($($layer:ident: $op:ident;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($op), "`] as a layer.")]
        #[derive(Clone, Debug, Module)]
        pub struct $layer(#[module(skip)] PoolOptions);

        impl $layer {
            /// A layer with windows of this size, or with these options.
            pub fn new(options: impl Into<PoolOptions>) -> Self {
                Self(options.into())
            }

            /// From `[batch, channels, ..]` to the same with fewer positions.
            #[track_caller]
            pub fn forward(&self, x: &Tensor) -> Tensor {
                expose(self, "output", x.$op(self.0.clone()))
            }
        }
    )*};
}

windowed! {
    MaxPool1d: max_pool1d;
    MaxPool2d: max_pool2d;
    MaxPool3d: max_pool3d;
    AvgPool1d: avg_pool1d;
    AvgPool2d: avg_pool2d;
    AvgPool3d: avg_pool3d;
}

macro_rules! adaptive {
    ($($layer:ident: $op:ident;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($op), "`] as a layer.")]
        #[derive(Clone, Debug, Module)]
        pub struct $layer(#[module(skip)] PerAxis);

        impl $layer {
            /// A layer whose outputs have this size.
            pub fn new(output_size: impl Sizes) -> Self {
                Self(output_size.per_axis())
            }

            /// From `[batch, channels, ..]` to `[batch, channels, ..output_size]`.
            #[track_caller]
            pub fn forward(&self, x: &Tensor) -> Tensor {
                expose(self, "output", x.$op(self.0.clone()))
            }
        }
    )*};
}

adaptive! {
    AdaptiveAvgPool1d: adaptive_avg_pool1d;
    AdaptiveAvgPool2d: adaptive_avg_pool2d;
    AdaptiveAvgPool3d: adaptive_avg_pool3d;
}

/// Joins all axes but the first.
#[derive(Clone, Debug, Module)]
pub struct Flatten {
    start: usize,
}

impl Flatten {
    /// The layer.
    pub fn new() -> Self {
        Self { start: 1 }
    }

    /// From `[batch, ..]` to `[batch, features]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        expose(self, "output", x.flatten(self.start, -1))
    }
}

impl Default for Flatten {
    fn default() -> Self {
        Self::new()
    }
}
