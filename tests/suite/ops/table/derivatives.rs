//! Each row under `gradcheck` and the transforms.

use std::slice::from_ref;
use tapegrad::autograd::{checkpoint, grad, gradcheck, hvp, jvp, vjp, vmap};

use tapegrad::BackwardOptions;
use tapegrad::prelude::*;

use super::samples::upstream;
use super::{Row, TOLERANCE, Trait, for_each_row, for_most_rows};
use crate::support::*;

type ByInput = Vec<(usize, Tensor)>;

impl Row {
    /// The main sample, if PyTorch has gradients for it, and those of each input.
    fn differentiable(&self, device: &Device) -> Option<(Vec<Tensor>, ByInput)> {
        let sample = self.main_sample();
        let (inputs, all) = (sample.on(device), self.answer(&sample)?.gradients?.to_device(device));
        let floats = || inputs.iter().enumerate().filter(|(_, x)| x.dtype().is_float());
        let parts = all.split_with_sizes(floats().map(|(_, x)| x.numel()).collect::<Vec<_>>(), 0);
        let gradients = floats()
            .zip(parts)
            .map(|((index, x), part)| (index, part.reshape(x.shape()).contiguous()))
            .collect();
        Some((inputs, gradients))
    }

    /// The op as a function of one input.
    pub(super) fn of<'a>(
        &'a self,
        inputs: &'a [Tensor],
        index: usize,
    ) -> impl Fn(&Tensor) -> Tensor + Copy {
        move |x| {
            let mut inputs = inputs.to_vec();
            inputs[index] = x.clone();
            (self.op)(&inputs)
        }
    }

    /// The op as a function of its float inputs.
    fn of_floats<'a>(&'a self, inputs: &'a [Tensor]) -> impl Fn(&[Tensor]) -> Tensor + Copy {
        move |floats| {
            let (mut inputs, mut floats) = (inputs.to_vec(), floats.iter().cloned());
            let places = inputs.iter_mut().filter(|x| x.dtype().is_float());
            places.for_each(|x| *x = floats.next().unwrap());
            (self.op)(&inputs)
        }
    }
}

fn weighted(output: Tensor) -> Tensor {
    (upstream(&output) * output).sum(..)
}

fn floats(inputs: &[Tensor]) -> Vec<Tensor> {
    inputs.iter().filter(|x| x.dtype().is_float()).cloned().collect()
}

fn end_to_end(parts: &[Tensor]) -> Tensor {
    Tensor::cat(&Vec::from_iter(parts.iter().map(|part| part.reshape([-1]))), 0)
}

/// In f64 on the host.
fn dot(a: &[Tensor], b: &[Tensor]) -> f64 {
    a.iter().flat_map(doubles).zip(b.iter().flat_map(doubles)).map(|(a, b)| a * b).sum()
}

#[test]
fn gradients_pass_gradcheck() {
    for_each_row(both(), |row, device| {
        if let Some((inputs, _)) = row.differentiable(device).filter(|_| !row.is(Trait::Kinked)) {
            gradcheck(&row.op, &inputs).unwrap();
        }
    });
}

#[test]
fn second_derivatives_pass_gradcheck() {
    for_each_row(both(), |row, device| {
        if let Some((inputs, _)) = row.differentiable(device).filter(|_| !row.is(Trait::Kinked)) {
            // The square makes the gradient that reaches the op vary with the inputs too.
            let gradient = grad(|x| weighted(row.of_floats(&inputs)(x).square()));
            gradcheck(|x| end_to_end(&gradient(x)), &floats(&inputs)).unwrap();
        }
    });
}

#[test]
fn no_op_escapes_gradcheck_by_its_kinks() {
    let table = super::table();
    for row in table.iter().filter(|row| row.is(Trait::Kinked)) {
        let is_smooth = |other: &Row| other.op_name() == row.op_name() && !other.is(Trait::Kinked);
        assert!(table.iter().any(is_smooth), "{} has no smooth row", row.op_name());
    }
}

#[cfg_attr(not(target_family = "wasm"), test)]
pub fn jvp_and_vjp_meet_the_dot_product_identity() {
    for_each_row(both(), |row, device| {
        let Some((inputs, gradients)) = row.differentiable(device) else { return };
        let (op, x) = (row.of_floats(&inputs), &floats(&inputs)[..]);
        let (value, pullback) = vjp(op)(x);
        let u = upstream(&value);
        let pulled = pullback(&u);
        // Along PyTorch's gradient, so that the terms cannot cancel: of each input, then of all.
        let check = |(same, tangent): (Tensor, Tensor), pulled: &[Tensor], v: &[Tensor]| {
            assert_close(&same, &value, TOLERANCE, "the value");
            let sides = [dot(from_ref(&u), &[tangent]), dot(pulled, v)];
            assert_near(&sides, &[dot(v, v); 2], 10.0 * TOLERANCE, "u · Jv and Jᵀu · v");
        };
        for ((index, v), pulled) in gradients.iter().zip(&pulled) {
            check(jvp(row.of(&inputs, *index))(&inputs[*index], v), from_ref(pulled), from_ref(v));
        }
        let v = Vec::from_iter(gradients.into_iter().map(|(_, gradient)| gradient));
        check(jvp(op)(x, &v), &pulled, &v);
    });
}

/// `second_derivatives_pass_gradcheck` anchors the first of these routes.
#[test]
fn every_route_gives_the_same_second_derivative() {
    for_most_rows(|row, device| {
        let Some((inputs, _)) = row.differentiable(device) else { return };
        let loss = |x: &[Tensor]| weighted(row.of_floats(&inputs)(x).square());
        let (x, v) = (floats(&inputs), floats(&inputs).map_leaves(upstream));
        let along = |gradients: &[Tensor]| (end_to_end(gradients) * end_to_end(&v)).sum(..);
        let expected = end_to_end(&grad(|x| along(&grad(loss)(x)))(&x[..]));
        // Beside a term of the loss's own size, for a second derivative that cancels to nothing.
        let check = |product: Vec<Tensor>, route| {
            let [actual, expected] =
                [&end_to_end(&product), &expected].map(|own| end_to_end(&[own.clone(), loss(&x)]));
            assert_close(&actual, &expected, 10.0 * TOLERANCE, route);
        };
        check(hvp(loss)(&x, &v), "forward over reverse");
        check(grad(|x| jvp(loss)(x, &v).1)(&x[..]), "reverse over forward");

        let marked = x.map_leaves(Tensor::requires_grad);
        let on_tape = |y: Tensor| {
            let gradients = match y.is_tracked() {
                true => y.backward_with(&BackwardOptions::new().create_graph(true)),
                false => Gradients::default(),
            };
            marked.map_leaves(|x| gradients.get(x).cloned().unwrap_or_else(|| x.zeros_like()))
        };
        check(on_tape(along(&on_tape(loss(&marked)))), "backward twice");
    });
}

#[test]
fn a_checkpoint_changes_no_bit_of_a_gradient() {
    for_most_rows(|row, device| {
        let Some((inputs, _)) = row.differentiable(device) else { return };
        // The op's inputs are made inside too, so that all it saves is replayed.
        let loss = |x: &Vec<Tensor>| weighted(row.of_floats(&inputs)(&x.map_leaves(|x| x * 1)));
        let plain = doubles(&end_to_end(&grad(loss)(&floats(&inputs))));
        let replayed = grad(|x| checkpoint(|| loss(x)))(&floats(&inputs));
        assert_near(&doubles(&end_to_end(&replayed)), &plain, 0.0, "the gradients");
    });
}

/// Three examples like `x`, with the same values in other orders.
fn batch_around(x: &Tensor) -> Tensor {
    let values = doubles(x);
    let rotated = |shift| values.iter().cycle().skip(shift).take(values.len()).copied();
    let all: Vec<_> = (0..3).flat_map(rotated).collect();
    Tensor::from_slice(&all, [&[3], x.shape()].concat(), &Device::cpu())
        .to_dtype(x.dtype())
        .to_device(x.device())
}

fn expect_vmap_to_loop(
    row: &Row,
    function: &dyn Fn(&Tensor) -> Tensor,
    batch: &Tensor,
    context: &str,
) {
    let each = batch
        .unbind(0)
        .iter()
        .flat_map(|example| doubles(&function(&example.contiguous())))
        .collect::<Vec<_>>();
    assert_near(&doubles(&vmap(function)(batch)), &each, row.tolerance, context);
}

#[test]
fn vmap_agrees_with_a_loop_for_values() {
    for_each_row(both(), |row, device| {
        let inputs = row.main_sample().on(device);
        let batches: Vec<_> = inputs.iter().map(batch_around).collect();
        if row.is(Trait::Ragged) {
            let last = inputs.len() - 1;
            let refusal =
                caught(|| vmap(row.of(&inputs, last))(&batches[last])).expect_err("a refusal");
            return assert!(
                refusal.message.contains("cannot run inside vmap"),
                "{}",
                refusal.message
            );
        }
        for (index, batch) in batches.iter().enumerate() {
            expect_vmap_to_loop(
                row,
                &row.of(&inputs, index),
                batch,
                &format!("over input {index}"),
            );
        }
        if inputs.len() > 1 {
            let all_at_once = |example: &Tensor| {
                let pick = |batch: &Tensor| batch.index_select(0, example).squeeze(0);
                (row.op)(&batches.iter().map(pick).collect::<Vec<_>>())
            };
            expect_vmap_to_loop(
                row,
                &all_at_once,
                &Tensor::arange(0, 3, 1, device),
                "over all inputs",
            );
        }
    });
}

#[test]
fn vmap_agrees_with_a_loop_for_gradients() {
    for_each_row(both(), |row, device| {
        let smooth = row.differentiable(device).filter(|_| !row.is(Trait::Ragged));
        let Some((inputs, differentiable)) = smooth else { return };
        for (index, batch) in inputs.iter().map(batch_around).enumerate() {
            for &(by, _) in &differentiable {
                let gradient = |x: &Tensor| {
                    let mut inputs = inputs.clone();
                    inputs[index] = x.clone();
                    grad(|y| weighted(row.of(&inputs, by)(y)))(&inputs[by])
                };
                expect_vmap_to_loop(
                    row,
                    &gradient,
                    &batch,
                    &format!("gradient {by} over input {index}"),
                );
            }
        }
    });
}
