//! Each row under `gradcheck` and the transforms.

use tapegrad::autograd::{grad, gradcheck, jvp, vmap};
use tapegrad::prelude::*;

use super::samples::upstream;
use super::{Row, TOLERANCE, Trait, for_each_row};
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
    fn of<'a>(&'a self, inputs: &'a [Tensor], index: usize) -> impl Fn(&Tensor) -> Tensor + Copy {
        move |x| {
            let mut inputs = inputs.to_vec();
            inputs[index] = x.clone();
            (self.op)(&inputs)
        }
    }
}

fn weighted(output: Tensor) -> Tensor {
    (upstream(&output) * output).sum(..)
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
        if let Some((inputs, gradients)) =
            row.differentiable(device).filter(|_| !row.is(Trait::Kinked))
        {
            // The square makes the gradient that reaches the op vary with the inputs too.
            let first = gradients[0].0;
            let gradient =
                |t: &[Tensor]| grad(|x| weighted(row.of(t, first)(x).square()))(&t[first]);
            gradcheck(gradient, &inputs).unwrap();
        }
    });
}

#[test]
fn jvp_agrees_with_pytorchs_gradients() {
    for_each_row(both(), |row, device| {
        let Some((inputs, gradients)) = row.differentiable(device) else { return };
        for (index, gradient) in gradients {
            // Along the gradient itself, so that the terms of the dot product cannot cancel.
            let (value, tangent) = jvp(row.of(&inputs, index))(&inputs[index], &gradient);
            assert_close(&value, &(row.op)(&inputs), TOLERANCE, "the value");
            assert_close(
                &weighted(tangent),
                &gradient.square().sum(..),
                10.0 * TOLERANCE,
                "the tangent",
            );
        }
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
fn vmap_agrees_with_a_loop_for_values_and_gradients() {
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
        let differentiable = row.differentiable(device).map_or(vec![], |(_, gradients)| gradients);
        for (index, batch) in batches.iter().enumerate() {
            expect_vmap_to_loop(
                row,
                &row.of(&inputs, index),
                batch,
                &format!("over input {index}"),
            );
            for &(by, _) in &differentiable {
                let gradient = |x: &Tensor| {
                    let mut inputs = inputs.clone();
                    inputs[index] = x.clone();
                    grad(|y| weighted(row.of(&inputs, by)(y)))(&inputs[by])
                };
                expect_vmap_to_loop(
                    row,
                    &gradient,
                    batch,
                    &format!("gradient {by} over input {index}"),
                );
            }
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
