//! What the backward pass of a loop over time takes.

use tapegrad::nn;
use tapegrad::prelude::*;

use crate::{count_named, dispatches, kernels, on_each_device, on_the_cpu, peak_growth};

#[test]
fn a_weight_that_every_step_uses_has_one_matmul_for_its_gradient() {
    type Cell = fn(&Tensor, &Tensor, &Tensor) -> Tensor;
    let cells: [Cell; 3] =
        [|h, w, b| h.linear(w, Some(b)), |h, w, b| h.matmul(w) + b, |h, w, b| h.matmul(&w.t()) + b];
    on_each_device(|device, rng| {
        let [h, w, b] =
            [&[3, 8][..], &[8, 8], &[8]].map(|shape| Tensor::randn(shape, rng).requires_grad());
        for (cell, precision) in
            cells.iter().flat_map(|cell| [(cell, Precision::F32), (cell, Precision::Mixed)])
        {
            let loss = with_precision(precision, || {
                (0..20).fold(h.clone(), |h, _| cell(&h, &w, &b).tanh()).sum(..)
            });
            let kernels = kernels(device, || loss.backward());
            assert_eq!(
                [count_named(&kernels, "matmul"), count_named(&kernels, "sum")],
                [20 + 1, 1],
                "{kernels:#?}"
            );
        }
    });
}

#[test]
fn the_gradients_of_slices_are_joined_together() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([96, 1024], rng).requires_grad();
        let selected = || Vec::from_iter((0..96).map(|step| x.select(0, step)));
        for parts in [selected(), x.unbind(0), x.split(1, 0)] {
            let (weights, stacked) = (Tensor::randn([96, 1024], rng), Tensor::stack(&parts, 0));
            let loss = || {
                (stacked.reshape([96, 1024]) * &weights)
                    .sum(..)
                    .backward_with(&tapegrad::BackwardOptions::new().retain_graph(true))
            };
            assert!(dispatches(device, loss) <= 1 + 96 / 6, "on {device}");
            assert!(peak_growth(device, loss) <= 2 * 4 * 96 * 1024, "on {device}");
        }
    });
}

#[test]
fn a_recurrent_layer_plans_no_more_for_a_longer_sequence() {
    on_each_device(|device, rng| {
        let gru = nn::Gru::new(4, 8, &nn::RnnOptions::new(), rng);
        let [short, long] = [10, 50].map(|length| {
            let x = Tensor::randn([length, 2, 4], rng);
            kernels(device, || gru.forward(&x, None).0.square().sum(..).backward())
        });
        assert!(short.len() == long.len() && count_named(&long, "gru") == 2, "{long:#?}");
    });
}

#[test]
fn a_long_sequence_without_gradients_keeps_no_gates() {
    on_the_cpu(|device, rng| {
        let (lstm, x) = (
            nn::Lstm::new(64, 64, &nn::RnnOptions::new(), rng),
            Tensor::randn([10_000, 4, 64], rng),
        );
        let growth = peak_growth(device, || tapegrad::no_grad(|| lstm.forward(&x, None)));
        // The four projections of the input, and the outputs.
        assert!(growth <= 6 * 4 * x.numel() as u64, "{growth} bytes");
    });
}

#[test]
fn a_weight_with_one_use_keeps_no_operand_of_its_gradient() {
    on_the_cpu(|device, rng| {
        let weights =
            Vec::from_iter((0..3000).map(|_| (Tensor::randn([4, 4], rng) / 2).requires_grad()));
        let x = Tensor::randn([1024, 4], rng);
        let loss = weights.iter().fold(x.clone(), |x, weight| x.matmul(weight).tanh()).sum(..);
        let growth = peak_growth(device, || loss.backward());
        assert!(growth <= 100 * 4 * x.numel() as u64, "{growth} bytes");
    });
}
