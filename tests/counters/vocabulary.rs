//! What the less common ops take, in memory and in kernels.

use tapegrad::distributions::{Distribution, Gamma};
use tapegrad::prelude::*;
use tapegrad::{Interpolation, associative_scan, nn};

use crate::{dispatches, on_each_device, peak_growth};

const COUNT: usize = 1 << 16;

#[test]
fn an_op_and_its_gradient_take_a_few_times_the_memory_of_their_input() {
    type Op = fn(&Tensor) -> Tensor;
    let ops: [(&str, u64, Op); 7] = [
        ("grid_sample", 8, |x| {
            x.reshape([1, 1, 256, 256]).grid_sample(
                &Tensor::stack(&[x, x], -1).reshape([1, 256, 256, 2]),
                Interpolation::Bicubic,
            )
        }),
        ("median", 3, |x| x.reshape([16, -1]).median(1)),
        ("sinc", 3, Tensor::sinc),
        ("block_diag", 36, |x| Tensor::block_diag(&x.reshape([16, 64, 64]).unbind(0))),
        ("associative_scan", 6, |x| associative_scan(|a, b| a * b, x, 0)),
        ("Gamma", 8, |x| Gamma::new(x, 1).log_prob(x)),
        ("ctc_loss", 3, |x| {
            let number = |value: i64, shape: &[usize]| Tensor::full(shape, value, x.device());
            nn::ctc_loss(
                &x.reshape([64, 4, 256]),
                &number(1, &[4, 8]),
                &number(64, &[4]),
                &number(8, &[4]),
            )
        }),
    ];
    on_each_device(|device, rng| {
        let x = (Tensor::rand([COUNT], rng) + 0.01).requires_grad();
        for (name, most, op) in ops {
            let times = peak_growth(device, || {
                let output = op(&x);
                (output.sum(..).backward(), output)
            }) / (4 * COUNT as u64);
            assert!(times < most, "{name} takes {times} times its input on {device}");
        }
    });
}

#[test]
fn a_bag_never_stores_its_single_vectors() {
    on_each_device(|device, rng| {
        let (layer, indices) =
            (nn::EmbeddingBag::new(50, 256, rng), Tensor::randint(0, 50, [16, 256], rng));
        let all_vectors = 4 * 256 * indices.numel() as u64;
        assert!(
            peak_growth(device, || layer.forward(&indices).square().sum(..).backward())
                < all_vectors / 8,
            "on {device}"
        );
    });
}

#[test]
fn a_scans_kernels_grow_as_the_logarithm_of_its_length_and_ctcs_not_at_all() {
    on_each_device(|device, rng| {
        let scan = |len: usize| {
            let x = Tensor::rand([len], rng);
            dispatches(device, || associative_scan(|a, b| a + b, &x, 0))
        };
        assert!(scan(1 << 12) <= 5 * scan(1 << 6) / 2, "on {device}");
        let ctc = |steps: usize| {
            let x = Tensor::rand([steps, 1, 3], rng).requires_grad();
            let [targets, steps, lengths] =
                [1, steps, 1].map(|value| Tensor::from_indices(&[value], device));
            dispatches(device, || {
                nn::ctc_loss(&x, &targets.unsqueeze(0), &steps, &lengths).backward()
            })
        };
        assert_eq!(ctc(5), ctc(50), "on {device}");
    });
}
