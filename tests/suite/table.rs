//! One row for each op. `scripts/fixtures.py` has its inputs and PyTorch's answers under its name.

use std::collections::BTreeSet;

use tapegrad::autograd::{grad, gradcheck, jvp, vmap};
use tapegrad::nn::{self, CrossEntropyLoss, Reduction};
use tapegrad::prelude::*;

use crate::support::*;

type Op = fn(&[Tensor]) -> Tensor;

const TOLERANCE: f64 = 3e-6;

const TABLE: &[(&str, Op)] = &[
    ("neg", |t| -&t[0]),
    ("abs", |t| t[0].abs()),
    ("sign", |t| t[0].sign()),
    ("square", |t| t[0].square()),
    ("exp", |t| t[0].exp()),
    ("expm1", |t| t[0].expm1()),
    ("log", |t| t[0].log()),
    ("sqrt", |t| t[0].sqrt()),
    ("rsqrt", |t| t[0].rsqrt()),
    ("sin", |t| t[0].sin()),
    ("cos", |t| t[0].cos()),
    ("tanh", |t| t[0].tanh()),
    ("sigmoid", |t| t[0].sigmoid()),
    ("relu", |t| t[0].relu()),
    ("silu", |t| t[0].silu()),
    ("gelu", |t| t[0].gelu()),
    ("add", |t| &t[0] + &t[1]),
    ("sub", |t| &t[0] - &t[1]),
    ("mul", |t| &t[0] * &t[1]),
    ("div", |t| &t[0] / &t[1]),
    ("pow", |t| t[0].pow(&t[1])),
    ("pow_cube", |t| t[0].pow(3)),
    ("maximum", |t| t[0].maximum(&t[1])),
    ("minimum", |t| t[0].minimum(&t[1])),
    ("eq", |t| t[0].eq(&t[1])),
    ("ne", |t| t[0].ne(&t[1])),
    ("lt", |t| t[0].lt(&t[1])),
    ("le", |t| t[0].le(&t[1])),
    ("gt", |t| t[0].gt(&t[1])),
    ("ge", |t| t[0].ge(&t[1])),
    ("numbers", |t| (2 - &t[0]) * 0.5 + 3.0 / (&t[0] * &t[0] + 1)),
    ("where", |t| t[0].gt(0).where_(&t[0], &t[1])),
    ("to_dtype", |t| &t[0] * (&t[0] * 3).to_dtype(DType::I32)),
    ("sum", |t| t[0].sum([0, -1])),
    ("sum_keepdim", |t| t[0].sum_keepdim(1)),
    ("sum_all", |t| t[0].sum(..)),
    ("mean", |t| t[0].mean(-1)),
    ("mean_keepdim", |t| t[0].mean_keepdim([0, 1])),
    ("max", |t| t[0].max([0, 2])),
    ("max_keepdim", |t| t[0].max_keepdim(1)),
    ("min", |t| t[0].min(..)),
    ("min_keepdim", |t| t[0].min_keepdim(0)),
    ("argmax", |t| t[0].argmax(1)),
    ("argmin", |t| t[0].argmin(-1)),
    ("reshape", |t| t[0].reshape((5usize, -1))),
    ("flatten", |t| t[0].flatten(1, -1)),
    ("unsqueeze", |t| t[0].unsqueeze(-2)),
    ("squeeze", |t| t[0].squeeze(1)),
    ("expand", |t| t[0].expand([4, -1, 3, 5])),
    ("permute", |t| t[0].permute([2, 0, 1])),
    ("transpose", |t| t[0].transpose(0, -1)),
    ("t", |t| t[0].t()),
    ("slice", |t| t[0].slice(s![-1, 1.., ..;2])),
    ("narrow", |t| t[0].narrow(2, -4, 3)),
    ("matmul", |t| t[0].matmul(&t[1])),
    ("matmul_broadcast", |t| t[0].matmul(&t[1])),
    ("matmul_batch_matrix", |t| t[0].matmul(&t[1])),
    ("matmul_vector_batch", |t| t[0].matmul(&t[1])),
    ("matmul_batch_vector", |t| t[0].matmul(&t[1])),
    ("matmul_vectors", |t| t[0].matmul(&t[1])),
    ("linear", |t| t[0].linear(&t[1], Some(&t[2]))),
    ("linear_without_bias", |t| t[0].linear(&t[1], None)),
    ("linear_relu", |t| t[0].linear_activation(&t[1], Some(&t[2]), Activation::Relu)),
    ("linear_gelu", |t| t[0].linear_activation(&t[1], Some(&t[2]), Activation::Gelu)),
    ("linear_silu", |t| t[0].linear_activation(&t[1], Some(&t[2]), Activation::Silu)),
    ("swiglu", |t| t[0].swiglu(&t[1])),
    ("rms_norm", |t| t[0].rms_norm(&t[1], 1e-3)),
    ("softmax", |t| t[0].softmax(-1)),
    ("softmax_middle", |t| t[0].softmax(1)),
    ("log_softmax", |t| t[0].log_softmax(0)),
    ("cross_entropy", |t| nn::cross_entropy(&t[0], &t[1])),
    ("cross_entropy_each", |t| {
        CrossEntropyLoss::new().reduction(Reduction::None).forward(&t[0], &t[1])
    }),
    ("cross_entropy_sum", |t| {
        CrossEntropyLoss::new().reduction(Reduction::Sum).forward(&t[0], &t[1])
    }),
    ("mse_loss", |t| nn::mse_loss(&t[0], &t[1])),
];

struct Case {
    name: &'static str,
    op: Op,
    inputs: Vec<Tensor>,
    output: Tensor,
    upstream: Option<Tensor>,
    /// The differentiable inputs' positions and gradients.
    gradients: Vec<(usize, Tensor)>,
}

fn cases(file: &str, device: &Device) -> Vec<Case> {
    let tensors = fixture(file, device);
    let case = |&(name, op): &(&'static str, Op)| {
        let get = |part: &str| tensors.get(&format!("{name}/{part}")).cloned();
        let inputs: Vec<_> = (0..).map_while(|index| get(&format!("input{index}"))).collect();
        let gradients =
            (0..inputs.len()).filter_map(|index| Some((index, get(&format!("gradient{index}"))?)));
        Some(Case {
            name,
            op,
            output: get("output")?,
            upstream: get("upstream"),
            gradients: gradients.collect(),
            inputs,
        })
    };
    let cases: Vec<_> = TABLE.iter().filter_map(case).collect();
    let names: BTreeSet<_> = tensors.keys().filter_map(|key| key.split('/').next()).collect();
    assert_eq!(cases.len(), names.len(), "every fixture has a row");
    cases
}

fn on_both() -> impl Iterator<Item = Case> {
    both().into_iter().flat_map(|device| cases("ops", &device))
}

impl Case {
    /// The op as a function of one input.
    fn of(&self, index: usize) -> impl Fn(&Tensor) -> Tensor + Copy {
        move |x| {
            let mut inputs = self.inputs.clone();
            inputs[index] = x.clone();
            (self.op)(&inputs)
        }
    }

    fn weighted(&self, output: Tensor) -> Tensor {
        (output * self.upstream.as_ref().unwrap()).sum(..)
    }

    /// Compares the value and the gradients with PyTorch's, with each input passed through `prepare`.
    fn matches_pytorch(&self, prepare: impl Fn(&Tensor) -> Tensor) {
        let mut inputs: Vec<_> = self.inputs.iter().map(prepare).collect();
        self.gradients.iter().for_each(|&(index, _)| inputs[index] = inputs[index].requires_grad());
        let output = (self.op)(&inputs);
        assert_close(&output, &self.output, TOLERANCE, self.name);
        if !self.gradients.is_empty() {
            let grads = self.weighted(output).backward();
            for (index, expected) in &self.gradients {
                assert_close(
                    &grads[&inputs[*index]],
                    expected,
                    TOLERANCE,
                    &format!("gradient {index} of {}", self.name),
                );
            }
        }
    }
}

#[test]
fn values_and_gradients_are_pytorchs() {
    assert_eq!(cases("ops", &Device::cpu()).len(), TABLE.len(), "every row has a fixture");
    for case in on_both() {
        assert_eq!((case.op)(&case.inputs).dtype(), case.output.dtype(), "{}", case.name);
        case.matches_pytorch(Tensor::clone);
    }
}

#[test]
fn f64_takes_the_plain_definitions_to_the_same_answers() {
    for case in cases("ops", &Device::cpu()) {
        case.matches_pytorch(|x| if x.dtype().is_float() { in_f64(x) } else { x.clone() });
    }
}

#[test]
fn webgpus_default_limits_suffice() {
    for case in weakest_gpu().iter().flat_map(|device| cases("ops", device)) {
        case.matches_pytorch(Tensor::clone);
    }
}

/// The same values with the axes reversed in memory, at an odd offset, and with junk between them.
fn scrambled(x: &Tensor) -> Tensor {
    let reversed: Vec<_> = (0..x.ndim()).rev().collect();
    let flipped = x.permute(&reversed);
    let spaced: Vec<_> =
        doubles(&flipped).into_iter().flat_map(|value| [99.0, value as f32]).collect();
    let storage = vector(&spaced, x.device()).to_dtype(x.dtype());
    storage.slice(s![1..;2]).reshape(flipped.shape()).permute(&reversed)
}

#[test]
fn strided_inputs_give_the_same_answers() {
    on_both().for_each(|case| case.matches_pytorch(scrambled));
}

#[test]
fn extreme_values_come_out_as_in_pytorch() {
    for case in both().iter().flat_map(|device| cases("extremes", device)) {
        let actual = (case.op)(&case.inputs);
        for (index, (got, due)) in
            doubles(&actual).into_iter().zip(doubles(&case.output)).enumerate()
        {
            // exp magnifies its argument's rounding by up to 88, and GPUs flush subnormal results.
            let is_near = due.is_finite()
                && (got - due).abs() <= 1e-5 * due.abs() + f64::from(f32::MIN_POSITIVE);
            let agrees = got == due || is_near || got.is_nan() && due.is_nan();
            assert!(
                agrees,
                "{} on {}: element {index} is {got:e}, not {due:e}",
                case.name,
                actual.device()
            );
        }
    }
}

#[test]
fn every_op_passes_gradcheck() {
    for case in on_both().filter(|case| case.upstream.is_some()) {
        gradcheck(case.op, &case.inputs)
            .unwrap_or_else(|error| panic!("{} on {}: {error}", case.name, case.output.device()));
    }
}

#[test]
fn second_derivatives_pass_gradcheck() {
    for case in on_both().filter(|case| case.upstream.is_some()) {
        // The square makes the gradient that reaches the op vary with the inputs too.
        let gradient = |t: &[Tensor]| {
            grad(|x| {
                case.weighted((case.op)(&[std::slice::from_ref(x), &t[1..]].concat()).square())
            })(&t[0])
        };
        gradcheck(gradient, &case.inputs)
            .unwrap_or_else(|error| panic!("{} on {}: {error}", case.name, case.output.device()));
    }
}

#[test]
fn jvp_agrees_with_pytorchs_gradients() {
    for case in on_both() {
        for (index, gradient) in &case.gradients {
            // Along the gradient itself, so that the terms of the dot product cannot cancel.
            let (value, tangent) = jvp(case.of(*index))(&case.inputs[*index], gradient);
            assert_close(&value, &case.output, TOLERANCE, case.name);
            assert_close(
                &case.weighted(tangent),
                &gradient.square().sum(..),
                10.0 * TOLERANCE,
                case.name,
            );
        }
    }
}

#[test]
fn vmap_agrees_with_a_loop_for_values_and_gradients() {
    for case in on_both() {
        for (index, x) in case.inputs.iter().enumerate() {
            let factors = vector(&[1.0, 0.5, 0.75], x.device())
                .reshape([vec![3], vec![1; x.ndim()]].concat());
            let batch = (factors * x).to_dtype(x.dtype());
            let compare = |function: &dyn Fn(&Tensor) -> Tensor| {
                let batched = vmap(function)(&batch);
                for example in 0..3 {
                    let alone = function(&batch.slice(s![example]));
                    assert_close(&batched.slice(s![example]), &alone, TOLERANCE, case.name);
                }
            };
            compare(&case.of(index));
            if case.gradients.iter().any(|&(differentiable, _)| differentiable == index) {
                compare(&grad(|x| case.weighted(case.of(index)(x))));
            }
        }
    }
}
