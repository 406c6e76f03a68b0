//! Convolutions as layers.

use super::Weighted;
use super::init::default_uniform;
use super::weight_norm::sealed::{self, Weighted as _};
use crate::module::expose;
use crate::{ConvOptions, Generator, Module, Param, Sizes, Tensor, Visitor};

macro_rules! convolutions {
    ($($layer:ident: $op:ident, $axes:literal, is_transposed: $is_transposed:literal;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($op), "`] with a weight and a bias of its own.")]
        #[derive(Clone, Debug)]
        pub struct $layer {
            #[doc = concat!("As [`Tensor::", stringify!($op), "`] takes it.")]
            pub weight: Param,
            /// `[outputs]`
            pub bias: Option<Param>,
            options: ConvOptions,
        }

        impl $layer {
            /// A layer between these numbers of channels. All values start uniform within ±1/√fan-in.
            #[track_caller]
            pub fn new(
                inputs: usize,
                outputs: usize,
                kernel_size: impl Sizes,
                options: &ConvOptions,
                rng: &Generator,
            ) -> Self {
                let channels = if $is_transposed { [inputs, outputs] } else { [outputs, inputs] };
                let taps = kernel_size.per_axis().resolve(stringify!($layer), "kernel_size", $axes, 1);
                let weight = filters(stringify!($layer), channels, &taps, options.groups, rng);
                let bias = default_uniform(&[outputs], weight.shape()[1..].iter().product(), rng);
                Self { weight, bias: Some(bias), options: options.clone() }
            }

            /// From `[batch, inputs, ..]` to `[batch, outputs, ..]`.
            #[track_caller]
            pub fn forward(&self, x: &Tensor) -> Tensor {
                expose(self, "output", self.forward_with(x, &self.weight.value()))
            }
        }

        impl Module for $layer {
            fn visit(&self, visitor: &mut Visitor) {
                self.visit_as("weight", visitor);
            }
        }

        impl Weighted for $layer {}

        impl sealed::Weighted for $layer {
            fn weight(&self) -> &Param {
                &self.weight
            }

            fn output_axis(&self) -> usize {
                $is_transposed.into()
            }

            #[track_caller]
            fn forward_with(&self, x: &Tensor, weight: &Tensor) -> Tensor {
                x.$op(weight, self.bias.as_ref().map(Param::value).as_ref(), &self.options)
            }

            fn visit_as(&self, name: &str, visitor: &mut Visitor) {
                visitor.field(name, &self.weight);
                visitor.field("bias", &self.bias);
                for (name, value) in self.options.settings() {
                    visitor.setting(Some(&self.weight), name, Some(value));
                }
            }
        }
    )*};
}

convolutions! {
    Conv1d: conv1d, 1, is_transposed: false;
    Conv2d: conv2d, 2, is_transposed: false;
    Conv3d: conv3d, 3, is_transposed: false;
    ConvTranspose1d: conv_transpose1d, 1, is_transposed: true;
    ConvTranspose2d: conv_transpose2d, 2, is_transposed: true;
    ConvTranspose3d: conv_transpose3d, 3, is_transposed: true;
}

impl Conv2d {
    pub(crate) fn from_weight(weight: Param, options: ConvOptions) -> Self {
        Self { weight, bias: None, options }
    }
}

#[track_caller]
fn filters(
    layer: &str,
    [rows, columns]: [usize; 2],
    taps: &[usize],
    groups: usize,
    rng: &Generator,
) -> Param {
    check_value!(
        groups > 0 && rows.is_multiple_of(groups) && columns.is_multiple_of(groups),
        "{layer}: {rows} and {columns} channels do not both divide into {groups} groups"
    );
    let shape = [&[rows, columns / groups], taps].concat();
    default_uniform(&shape, shape[1..].iter().fold(1, |all, &size| size.saturating_mul(all)), rng)
}
