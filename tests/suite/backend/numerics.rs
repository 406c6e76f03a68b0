//! Accuracy where drivers or plain formulas lose it.

use tapegrad::autograd::{grad, jvp};
use tapegrad::prelude::*;

use crate::support::*;

#[test]
fn division_and_roots_are_exact_where_the_answer_is() {
    for device in both() {
        let values: Vec<_> = (1..4000).map(|i| i as f32).chain([3e38]).collect();
        let (x, y) = (vector(&values, &device), vector(&values, &device));
        assert_eq!(read(&(&x / &y)), vec![1.0; values.len()], "on {device}");
        assert_eq!(read(&x.slice(s![..-1]).square().sqrt()), values[..3999], "on {device}");
    }
}

#[test]
fn functions_keep_their_relative_accuracy_across_their_domains() {
    type Function = fn(&Tensor) -> Tensor;
    // Each is tried on ± magnitudes between its bounds, spaced evenly in their logarithm.
    let functions: [(&str, Function, f64, f64); 23] = [
        ("expm1", Tensor::expm1, 1e-30, 10.0),
        ("log", Tensor::log, 1e-3, 1e3),
        ("log1p", Tensor::log1p, 1e-30, 1e30),
        ("log2", Tensor::log2, 1e-30, 1e30),
        ("log10", Tensor::log10, 1e-30, 1e30),
        ("sin", Tensor::sin, 0.1, 200.0),
        (
            "cos",
            |x| {
                ((x * 2).round() * std::f32::consts::FRAC_PI_2)
                    .to_dtype(DType::F32)
                    .to_dtype(x.dtype())
                    .cos()
            },
            0.5,
            40.0,
        ),
        ("tan", Tensor::tan, 1e-10, 1e30),
        ("asin", Tensor::asin, 1e-5, 1.0),
        ("acos", Tensor::acos, 1e-2, 1.0),
        ("atan", Tensor::atan, 1e-10, 1e10),
        ("sinh", Tensor::sinh, 1e-10, 10.0),
        ("cosh", Tensor::cosh, 1e-10, 10.0),
        ("asinh", Tensor::asinh, 1e-10, 1e10),
        ("acosh", Tensor::acosh, 1.0, 1e6),
        ("atanh", Tensor::atanh, 1e-5, 1.0),
        ("erf", Tensor::erf, 1e-5, 10.0),
        ("erfc", Tensor::erfc, 1e-2, 3.0),
        ("lgamma", |x| x.abs().lgamma(), 1e-3, 1e4),
        ("digamma", |x| x.abs().digamma(), 1e-3, 1e4),
        ("trigamma", |x| grad(|x: &Tensor| x.digamma().sum(..))(x), 1e-3, 1e4),
        ("softplus", Tensor::softplus, 1e-3, 10.0),
        ("fmod", |x| x.fmod(0.7f32), 1e-3, 1e38),
    ];
    for device in both() {
        for (name, function, least, most) in functions {
            let sizes =
                (0..2000).map(|i| (least * (most / least).powf(f64::from(i) / 2000.0)) as f32);
            let x = vector(&sizes.flat_map(|size| [size, -size]).collect::<Vec<_>>(), &device);
            let results = doubles(&function(&x)).into_iter().zip(doubles(&function(&in_f64(&x))));
            for (x, (got, due)) in read(&x).into_iter().zip(results) {
                assert!(
                    is_within(got, due, 2e-6 * due.abs()),
                    "{name}({x:e}) is {got:e}, not {due:e}, on {device}"
                );
            }
        }
    }
}

#[test]
fn awkward_points_give_the_answers_worked_on_paper() {
    const INF: f32 = f32::INFINITY;
    for device in &both() {
        let of = |values: &[f32]| vector(values, device);
        assert_eq!(read(&of(&[44.0, 45.0, 100.0, -100.0]).tanh()), [1.0, 1.0, 1.0, -1.0]);
        assert_values(&of(&[100.0, -100.0]).softplus(), &[100.0, 0.0], 1e-7);
        assert_values(&of(&[-89.0]).sinh(), &[(-89f64).sinh()], 1e-5);
        assert_values(&of(&[-2.0]).pow(of(&[2.0, 3.0, 0.5])), &[4.0, -8.0, f64::NAN], 0.0);
        assert_eq!(read(&of(&[8.0, 0.25, 2f32.powi(100)]).log2()), [3.0, -2.0, 100.0]);
        assert_eq!(read(&of(&[10.0, 1e3, 1e7]).log10()), [1.0, 3.0, 7.0]);
        assert_eq!(read(&of(&[0.5, 1.5, 2.5, -0.5]).round()), [0.0, 2.0, 2.0, 0.0]);

        let odd = of(&[f32::NAN, 1.0, INF]);
        assert_eq!(odd.isnan().to_vec::<bool>().unwrap(), [true, false, false]);
        assert_eq!(odd.isfinite().to_vec::<bool>().unwrap(), [false, true, false]);

        let masked = of(&[1.0, 2.0]).masked_fill(&of(&[0.0, 1.0]).gt(0), -INF);
        assert_eq!((read(&masked), read(&masked.softmax(0))), (vec![1.0, -INF], vec![1.0, 0.0]));
        assert_values(&of(&[-20000.0, -20001.0]).softmax(0), &[0.73106, 0.26894], 1e-5);
    }
}

#[test]
fn variance_survives_a_large_mean() {
    for device in both() {
        let x = Tensor::randn([3, 5000], &Generator::new(0, &device)) + 1e6;
        assert_close(&x.var(1, 1), &in_f64(&x).var(1, 1), 1e-6, "var");
        let normalized = |x: &Tensor| x.layer_norm(None, None, 1e-5);
        assert_close(&normalized(&x), &normalized(&in_f64(&x)), 1e-6, "layer_norm");
        assert_eq!(read(&Tensor::full([1001], 123_456.7, &device).std(0, 1)), [0.0]);
    }
}

#[test]
fn linspace_hits_both_ends() {
    for device in both() {
        let points = read(&Tensor::linspace(1e-20, 0.3, 1000, &device));
        assert_eq!((points[0], points[999]), (1e-20, 0.3));
    }
}

#[test]
fn arange_keeps_the_values_near_zero_and_leaves_out_its_end() {
    for device in both() {
        let values = read(&Tensor::arange(-1000.0, 1000.0, 0.1, &device));
        assert_eq!((values.len(), values[10_001], values[9_997]), (20_000, 0.1, -0.3));
        assert_eq!(read(&Tensor::arange(0f32, 0.3, 0.1, &device)), [0.0, 0.1, 0.2]);
        assert_eq!(read(&Tensor::arange(1e-30, 2.0, 1.0, &device)), [1e-30, 1.0]);
        assert_eq!(read(&Tensor::arange(3e-30, 0.0, -2e-30, &device)), [3e-30, 1e-30]);
    }
}

#[test]
fn products_and_their_derivatives_do_not_overflow_on_the_way() {
    type Function = fn(&Tensor) -> Tensor;
    let runs = |parts: &[(f32, usize)]| {
        parts.iter().flat_map(|&(x, count)| vec![x; count]).collect::<Vec<_>>()
    };
    // Every product from the start is finite, but those of some later factors are not.
    let down_and_up = runs(&[(0.5, 120), (2.0, 200), (1.0, 100_000)]);
    let cases: [(&[f32], Function); 4] = [
        (&down_and_up, |x| x.prod(0)),
        (&down_and_up[..320], |x| x.cumprod(0).sum(..)),
        (&runs(&[(1e-30, 1), (4.0, 99)]), |x| x.cumprod(0).select(0, 2)),
        (&runs(&[(2.0, 120), (0.5, 200)]), |x| x.cumprod(0).select(0, -1)),
    ];
    for device in both() {
        for (index, (values, function)) in cases.into_iter().enumerate() {
            let results = |x: &Tensor| [function(x), grad(function)(x), jvp(function)(x, x).1];
            let x = vector(values, &device);
            for (actual, expected) in results(&x).iter().zip(results(&in_f64(&x))) {
                assert_close(actual, &expected, 1e-6, &format!("case {index}"));
            }
        }
        let after_zeros = vector(&runs(&[(0.0, 2), (100.0, 1000)]), &device);
        assert_eq!(
            [after_zeros.prod(0), after_zeros.cumprod(0).sum(..)].map(|x| read(&x)),
            [[0.0]; 2]
        );
        // Past the range of f32, but within that of f64, in which the CPU multiplies.
        assert_eq!(read(&grad(|x: &Tensor| x.prod(0))(&after_zeros.narrow(0, 0, 100))), [0.0; 100]);
    }
}

#[test]
fn searchsorted_counts_nan_as_the_greatest_as_sort_does() {
    for device in both() {
        let (sorted, sought) = (
            vector(&[1.0, 2.0, 3.0, f32::NAN], &device),
            vector(&[0.5, 2.0, 9.0, f32::NAN], &device),
        );
        let found =
            [false, true].map(|right| sorted.searchsorted(&sought, right).to_vec::<i64>().unwrap());
        assert_eq!(found, [[0, 1, 3, 3], [0, 2, 3, 4]]);
    }
}

#[test]
fn a_sum_of_one_row_keeps_the_sign_of_a_zero_bias_gradient() {
    let cpu = Device::cpu();
    let [x, bias] = [&[1, 4][..], &[4]].map(|shape| Tensor::ones(shape, &cpu).requires_grad());
    let grads = (x.layer_norm(None, Some(&bias), 1e-5) * -0.0).sum(..).backward();
    assert!(
        grads[&bias]
            .to_vec::<f32>()
            .unwrap()
            .iter()
            .all(|zero| zero.to_bits() == (-0f32).to_bits())
    );
}
