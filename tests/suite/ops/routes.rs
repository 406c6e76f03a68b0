//! A fused op has two routes, its kernels and its definition. Both must be as near to f64 as their
//! precision allows, on values that are large and nearly equal.

use tapegrad::autograd::{grad, vjp, vmap};
use tapegrad::prelude::*;
use tapegrad::{AttentionOptions, nn};

use crate::support::*;

const PRECISIONS: [Precision; 4] =
    [Precision::Strict, Precision::F32, Precision::Fast, Precision::Mixed];

/// Multiples of 1/8 within ±2. Every product of them is exact in every precision.
fn eighths(shape: &[usize], rng: &Generator) -> Tensor {
    Tensor::randint(-16, 17, shape, rng).to_dtype(DType::F32) / 8
}

/// [`eighths`], with `large` as the first column.
fn behind(large: f64, shape: &[usize], rng: &Generator) -> Tensor {
    eighths(shape, rng).slice_assign(s![..., 0], large).contiguous()
}

/// The output, and the gradient of each input.
fn derivatives(op: impl Fn(&Vec<Tensor>) -> Tensor, inputs: &Vec<Tensor>) -> Vec<Tensor> {
    let (output, pullback) = vjp(op)(inputs);
    let upstream = eighths(output.shape(), &Generator::new(9, output.device()));
    [vec![output.clone()], pullback(&upstream.to_dtype(output.dtype()))].concat()
}

/// `vmap` takes the definition. `slack` widens the tolerance of each result that cancels large terms.
fn check(name: &str, inputs: &[Tensor], slack: &[f64], op: impl Fn(&Vec<Tensor>) -> Tensor) {
    let exact = derivatives(&op, &Vec::from_iter(inputs.iter().map(in_f64)));
    let by_definition =
        |inputs: &Vec<Tensor>| vmap(&op)(&inputs.map_leaves(|input| input.unsqueeze(0))).squeeze(0);
    for precision in PRECISIONS {
        let is_rounded = matches!(precision, Precision::Fast | Precision::Mixed);
        let tolerance = if is_rounded { 3e-3 } else { 2e-5 };
        let routes = with_precision(precision, || {
            [derivatives(&op, &inputs.to_vec()), derivatives(by_definition, &inputs.to_vec())]
        });
        for (route, results) in ["kernels", "definition"].iter().zip(routes) {
            for (place, (result, exact)) in results.iter().zip(&exact).enumerate() {
                let context = format!("result {place} of {name}'s {route} in {precision:?}");
                assert_close(result, exact, tolerance * slack.get(place).unwrap_or(&1.0), &context);
            }
        }
    }
}

#[test]
fn attention_keeps_small_differences_between_large_scores() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        let [q, k] = [1.0, 1024.0].map(|large| behind(large, &[1, 2, 20, 16], rng));
        let inputs = [q, k, eighths(&[1, 2, 20, 16], rng)];
        // The queries' gradient sums the keys' large column, times factors that add up to zero.
        check("attention", &inputs, &[1.0, 1024.0], |x| {
            x[0].scaled_dot_product_attention(&x[1], &x[2], &AttentionOptions::new().scale(0.5))
        });
    }
}

#[test]
fn a_float_mask_or_dropout_costs_attention_no_accuracy() {
    for device in both() {
        let q = Tensor::ones([1, 2], &device);
        let k = Tensor::from_slice(&[1024.0f32, 0.375, 1024.0, 0.0], [2, 2], &device);
        let (plain, rng) = (AttentionOptions::new().scale(1.0), Generator::new(0, &device));
        let first = 1.0 / (1.0 + f64::exp(-0.375));
        for options in [plain.clone().mask(&q.zeros_like()), plain.dropout(1e-9, &rng)] {
            let mixed = with_precision(Precision::Mixed, || {
                q.scaled_dot_product_attention(&k, &Tensor::eye(2, &device), &options)
            });
            assert_values(&mixed, &[first, 1.0 - first], 1e-3);
        }
    }
}

/// Each weight is far below the least normal f16.
#[test]
fn attention_by_its_definition_averages_a_million_values() {
    for device in both() {
        let (q, k) = (Tensor::zeros([1, 1], &device), Tensor::ones([1_000_000, 1], &device));
        let options = AttentionOptions::new().mask(&q);
        let mean =
            with_precision(Precision::Mixed, || q.scaled_dot_product_attention(&k, &k, &options));
        assert_values(&mean, &[1.0], 1e-3);
    }
}

/// Each query's weights add up to 1, if the backward pass finds the very scores of the forward pass.
#[test]
fn attention_finds_its_scores_again() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        for (queries, keys, is_causal) in
            [(4, 256, false), (1, 65, false), (70, 130, false), (150, 150, true), (67, 200, true)]
        {
            let [q, k] = [queries, keys].map(|len| Tensor::randn([1, 4, len, 64], rng) * 1000);
            let options = AttentionOptions::new().causal(is_causal).first_query(keys - queries);
            for precision in PRECISIONS {
                let loss = |v: &Tensor| {
                    q.scaled_dot_product_attention(&k, v, &options).to_dtype(DType::F32).sum(..)
                };
                let of_values = with_precision(precision, || grad(loss)(&k.randn_like(rng)));
                let context = format!("{queries} queries and {keys} keys in {precision:?}");
                let due = Tensor::full([], 4.0 * 64.0 * queries as f64, &device);
                assert_close(&of_values.sum(..), &due, 1e-4, &context);
            }
        }
    }
}

#[test]
fn a_bias_cancels_a_large_product_before_it_is_rounded() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        let (x, weight) = (behind(32.0, &[6, 8], rng), behind(32.0, &[4, 8], rng));
        let inputs = [x, weight, eighths(&[4], rng) - 1024];
        check("linear", &inputs, &[], |x| x[0].linear(&x[1], Some(&x[2])));
        check("linear and tanh", &inputs, &[], |x| {
            x[0].linear_activation(&x[1], Some(&x[2]), Activation::Tanh)
        });
        let labels = Tensor::randint(0, 4, [6], rng);
        check("linear_cross_entropy", &inputs, &[1.0, 32.0], |x| {
            nn::linear_cross_entropy(&x[0], &x[1], Some(&x[2]), &labels.to_device(x[0].device()))
        });
    }
}

#[test]
fn a_weights_gradient_may_pass_the_range_of_f16() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        let inputs = [behind(60000.0, &[16, 4], rng), behind(1.0 / 1024.0, &[4, 4], rng)];
        check("linear", &inputs, &[], |x| x[0].linear(&x[1], None));
    }
}

#[test]
fn kernels_along_rows_agree_with_their_definitions() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        let [x, weight, bias] =
            [eighths(&[6, 12], rng) + 4096, eighths(&[12], rng), eighths(&[12], rng)];
        let (labels, rows) = (Tensor::randint(0, 12, [6], rng), &[x.clone(), weight, bias]);
        check("softmax", &rows[..1], &[], |x| x[0].softmax(1));
        check("cross_entropy", &rows[..1], &[], |x| {
            nn::cross_entropy(&x[0], &labels.to_device(x[0].device()))
        });
        check("rms_norm", &rows[..2], &[], |x| x[0].rms_norm(Some(&x[1]), 1e-5));
        check("layer_norm", rows, &[], |x| x[0].layer_norm(Some(&x[1]), Some(&x[2]), 1e-5));
        check("swiglu", &[x.clone(), -&x], &[], |x| x[0].swiglu(&x[1]));
        check("batch_norm", &rows[..1], &[], |x| {
            let layer = nn::BatchNorm::new(12, x[0].device()).track_running_stats(false);
            layer.affine(false).forward(&x[0])
        });
    }
}
