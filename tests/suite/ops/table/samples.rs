//! A row's inputs, and the variants of them that PyTorch is asked about.

use std::collections::BTreeSet;
use std::f32::consts::PI;

use tapegrad::prelude::*;

use super::{Row, Trait};
use crate::support::*;

const INF: f32 = f32::INFINITY;
#[rustfmt::skip]
const MAGNITUDES: [f32; 27] = [
    1e-30, 1e-8, 1e-4, 0.3, 0.5, 0.78, 0.99999, 1.0, 1.0000001, PI / 2.0, 2.0, 2.5, 5.0, 2.0 * PI, 9.0,
    20.0, 44.0, 45.0, 80.0, 100.0, 1e3, 1e5, 1e10, 1e18, 1e30, 3e38, INF,
];
const FEW: [f32; 12] = [0.0, f32::NAN, 1.0, -1.0, 0.5, 2.0, -2.0, 3.0, -3.0, 33.0, INF, -INF];

#[derive(Clone, Copy)]
pub struct Input {
    shape: &'static [usize],
    values: Values,
}

#[derive(Clone, Copy)]
enum Values {
    Between(f32, f32),
    Given(&'static [f32]),
    IndicesBelow(usize),
    Mask,
}

pub const fn between(low: f32, high: f32, shape: &'static [usize]) -> Input {
    Input { shape, values: Values::Between(low, high) }
}

pub const fn real(shape: &'static [usize]) -> Input {
    between(-2.0, 2.0, shape)
}

pub const fn positive(shape: &'static [usize]) -> Input {
    between(0.4, 3.0, shape)
}

pub const fn given(values: &'static [f32], shape: &'static [usize]) -> Input {
    Input { shape, values: Values::Given(values) }
}

pub const fn indices(size: usize, shape: &'static [usize]) -> Input {
    Input { shape, values: Values::IndicesBelow(size) }
}

pub const fn mask(shape: &'static [usize]) -> Input {
    Input { shape, values: Values::Mask }
}

/// Inputs on the CPU.
pub struct Sample {
    pub name: String,
    pub inputs: Vec<Tensor>,
    /// Whether PyTorch is asked for gradients as well.
    pub has_gradients: bool,
}

impl Sample {
    pub fn on(&self, device: &Device) -> Vec<Tensor> {
        self.inputs.iter().map(|input| input.to_device(device)).collect()
    }
}

/// FNV-1a, which unlike the standard library's hash never changes.
pub fn digest(bytes: impl IntoIterator<Item = u8>) -> u64 {
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// Weights for a result, which `scripts/fixtures.py` computes too.
pub fn upstream(like: &Tensor) -> Tensor {
    let weights: Vec<_> =
        (0..like.numel()).map(|i| ((i * 37 + 11) % 64) as f32 / 32.0 - 0.890_625).collect();
    Tensor::from_slice(&weights, like.shape(), like.device()).to_dtype(like.dtype())
}

impl Row {
    pub(super) fn main_sample(&self) -> Sample {
        self.resized("main", |shape| shape.to_vec())
    }

    /// The main sample as scalars, with sizes of one, and with each of its sizes made zero.
    pub(super) fn shape_samples(&self) -> Vec<Sample> {
        let sizes: BTreeSet<_> = self.inputs.iter().flat_map(|input| input.shape).collect();
        let emptied = sizes.into_iter().filter(|&&size| size > 1).map(|&gone| {
            let emptied = |shape: &[usize]| {
                shape.iter().map(|&size| if size == gone { 0 } else { size }).collect()
            };
            Sample { has_gradients: false, ..self.resized(&format!("empty {gone}"), emptied) }
        });
        let small = [
            self.resized("scalar", |_| vec![]),
            self.resized("unit", |shape| vec![1; shape.len()]),
        ];
        self.unless_fixed(small.into_iter().chain(emptied))
    }

    pub(super) fn nonfinite_samples(&self) -> Vec<Sample> {
        let cpu = &Device::cpu();
        if self.is(Trait::Pointwise) {
            let all: Vec<_> =
                MAGNITUDES.iter().flat_map(|&x| [x, -x]).chain([0.0, f32::NAN]).collect();
            let inputs = match self.inputs.len() {
                1 => vec![vector(&all, cpu)],
                _ => vec![Tensor::from_slice(&FEW, [FEW.len(), 1], cpu), vector(&FEW, cpu)],
            };
            return vec![Sample { name: "extremes".into(), inputs, has_gradients: false }];
        }
        let planted = [("nan", &[f32::NAN][..]), ("inf", &[INF, -INF])].map(|(name, planted)| {
            self.with_floats(name, |x| {
                let mut values = read(x);
                planted
                    .iter()
                    .enumerate()
                    .for_each(|(i, &value)| values[(1 + i * x.numel() / 2) % x.numel()] = value);
                Tensor::from_slice(&values, x.shape(), cpu)
            })
        });
        self.unless_fixed(planted)
    }

    pub(super) fn integer_samples(&self) -> Vec<Sample> {
        let convert = |dtype: DType| {
            self.with_floats(&dtype.to_string(), |x| {
                // None is zero, so that any can divide. A bool's are half of them.
                let whole = read(x).into_iter().map(|x| (2.5 * x + x.signum()) as i64);
                let whole = whole.map(|x| match dtype {
                    DType::U8 => x.abs() * 29 % 256,
                    DType::Bool => x & 1,
                    _ => x,
                });
                Tensor::from_slice(&whole.collect::<Vec<_>>(), x.shape(), x.device())
                    .to_dtype(dtype)
            })
        };
        self.unless_fixed([DType::I64, DType::I32, DType::U8, DType::Bool].into_iter().map(convert))
    }

    /// The main sample, with an imaginary part for each float.
    pub(super) fn complex_sample(&self) -> Option<Sample> {
        let sample = self.with_floats("complex", |x| Tensor::complex(x, &(upstream(x) * 0.75)));
        let is_new = sample.inputs.iter().any(|x| x.dtype().is_complex()) && !self.is(Trait::Fixed);
        is_new.then_some(Sample { has_gradients: true, ..sample })
    }

    fn unless_fixed(&self, samples: impl IntoIterator<Item = Sample>) -> Vec<Sample> {
        if self.is(Trait::Fixed) { vec![] } else { samples.into_iter().collect() }
    }

    fn with_floats(&self, name: &str, change: impl Fn(&Tensor) -> Tensor) -> Sample {
        let inputs = self.main_sample().inputs.into_iter();
        let inputs = inputs.map(|x| if x.dtype().is_float() { change(&x) } else { x });
        Sample { name: name.into(), inputs: inputs.collect(), has_gradients: false }
    }

    fn resized(&self, name: &str, resize: impl Fn(&[usize]) -> Vec<usize>) -> Sample {
        let cpu = &Device::cpu();
        let rng = Generator::new(digest(self.name.bytes()), cpu);
        let make = |input: &Input| {
            let shape = resize(input.shape);
            let uniform = read(&Tensor::rand(&shape, &rng)).into_iter();
            match input.values {
                Values::Between(low, high) => Tensor::from_slice(
                    &uniform.map(|u| low + u * (high - low)).collect::<Vec<_>>(),
                    &shape,
                    cpu,
                ),
                Values::Given(values) => Tensor::from_slice(&values[..uniform.len()], &shape, cpu),
                Values::IndicesBelow(size) => {
                    let size: usize = resize(&[size]).iter().product();
                    Tensor::from_slice(
                        &uniform.map(|u| (u * size as f32) as i64).collect::<Vec<_>>(),
                        &shape,
                        cpu,
                    )
                }
                Values::Mask => {
                    Tensor::from_slice(&uniform.map(|u| u < 0.5).collect::<Vec<_>>(), &shape, cpu)
                }
            }
        };
        Sample {
            name: name.into(),
            inputs: self.inputs.iter().map(make).collect(),
            has_gradients: true,
        }
    }
}
