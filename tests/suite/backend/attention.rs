//! The attention kernels against the definition, worked out in f64 with plain ops.

use tapegrad::prelude::*;
use tapegrad::{AttentionOptions, nn};

use crate::ops::table::upstream;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
struct Case {
    heads: [usize; 2],
    /// Of queries and keys.
    lengths: [usize; 2],
    /// Of keys and values.
    sizes: [usize; 2],
    first_query: Option<usize>,
    is_masked: bool,
    precision: Precision,
    /// What the queries, keys and values are multiplied by.
    scales: [f64; 3],
}

const PLAIN: Case = Case {
    heads: [2, 2],
    lengths: [70, 70],
    sizes: [8, 8],
    first_query: None,
    is_masked: false,
    precision: Precision::F32,
    scales: [1.0; 3],
};

fn definition([q, k, v]: &[Tensor; 3], seen: &Tensor) -> Tensor {
    let [k, v] = [k, v].map(|x| x.repeat_interleave(q.shape()[1] / x.shape()[1], 1));
    let scores = q.matmul(&k.transpose(2, 3)) / (q.shape()[3] as f64).sqrt();
    let weights = (&scores - scores.detach().max_keepdim(3)).exp() * seen;
    (&weights / weights.sum_keepdim(3).clamp_min(1e-100)).matmul(&v)
}

fn with_gradients(inputs: [Tensor; 3], op: impl Fn(&[Tensor; 3]) -> Tensor) -> Vec<Tensor> {
    let inputs = inputs.map(|x| x.requires_grad());
    let output = op(&inputs);
    let grads = (&output * upstream(&output)).sum(..).backward();
    inputs.iter().map(|x| grads[x].clone()).chain([output]).collect()
}

fn check(case: Case, device: &Device) {
    let Case { heads: [heads, key_heads], lengths: [queries, keys], sizes, .. } = case;
    let (cpu, batch) = (&Device::cpu(), if queries.max(keys) > 1000 { 1 } else { 2 });
    let rng = Generator::new(1, cpu);
    let shapes =
        [[heads, queries, sizes[0]], [key_heads, keys, sizes[0]], [key_heads, keys, sizes[1]]];
    let inputs = [0, 1, 2].map(|input| {
        Tensor::randn([&[batch][..], &shapes[input]].concat(), &rng) * case.scales[input]
    });
    let (mut seen, mut options) = (Tensor::full([queries, keys], 1, cpu), AttentionOptions::new());
    if let Some(first) = case.first_query {
        (seen, options) = (seen.tril(first), options.causal(true).first_query(first));
    }
    if case.is_masked {
        let padding = Tensor::rand([batch, keys], &rng).lt(0.3);
        let mask = Tensor::rand([heads, queries, keys], &rng).lt(0.6).slice_assign(s![0, 1], 0);
        seen = seen * &mask * padding.logical_not().reshape([batch, 1, 1, keys]);
        options =
            options.mask(&mask.to_device(device)).key_padding_mask(&padding.to_device(device));
    }
    let expected = with_gradients(inputs.each_ref().map(in_f64), |x| definition(x, &seen));
    let actual = with_gradients(inputs.map(|x| x.to_device(device)), |[q, k, v]| {
        with_precision(case.precision, || q.scaled_dot_product_attention(k, v, &options))
            .to_dtype(DType::F32)
    });
    // Rounding moves each score in proportion to its size.
    let tolerance = if case.precision == Precision::F32 {
        5e-6
    } else {
        2e-3 * case.scales[0] * case.scales[1]
    };
    for (part, name) in ["dq", "dk", "dv", "output"].iter().enumerate() {
        assert_close(&actual[part], &expected[part], tolerance, &format!("{name} of {case:?}"));
    }
}

#[test]
fn any_length_mask_and_grouping_gives_the_definition() {
    let causal = Case { first_query: Some(0), ..PLAIN };
    for device in both() {
        for case in [
            PLAIN,
            causal,
            Case { lengths: [128, 128], sizes: [64, 64], ..causal },
            Case { heads: [6, 2], lengths: [33, 129], sizes: [12, 20], ..PLAIN },
            Case { heads: [3, 1], lengths: [131, 65], sizes: [5, 7], ..causal },
            Case { lengths: [1, 200], first_query: Some(199), ..PLAIN },
            Case { lengths: [40, 140], first_query: Some(100), ..PLAIN },
            Case { heads: [4, 2], is_masked: true, ..causal },
            Case { lengths: [5, 193], is_masked: true, ..PLAIN },
            Case { sizes: [80, 128], ..causal },
        ] {
            check(case, &device);
        }
    }
}

#[test]
fn tensor_cores_give_the_definition_at_any_scale() {
    for (device, precision) in
        both().iter().flat_map(|device| [(device, Precision::Fast), (device, Precision::Mixed)])
    {
        let plain = Case { precision, ..PLAIN };
        let causal = Case { first_query: Some(0), ..plain };
        let mut cases = vec![
            causal,
            Case { heads: [6, 2], lengths: [33, 129], sizes: [5, 7], ..plain },
            Case { heads: [3, 1], lengths: [131, 65], ..causal },
            Case { lengths: [40, 140], first_query: Some(100), ..plain },
            Case { lengths: [20, 140], ..causal },
            // Scores so far apart that row maxima move again and again.
            Case { lengths: [70, 300], scales: [3.0, 3.0, 1.0], ..plain },
            // Too few queries for tensor cores.
            Case { lengths: [1, 200], first_query: Some(199), ..plain },
        ];
        if precision == Precision::Fast {
            cases.extend(
                [[1e-15, 1e15, 1e-12], [1e9, 1e-9, 1e20]].map(|scales| Case { scales, ..causal }),
            );
            cases.push(Case { heads: [4, 2], sizes: [12, 20], is_masked: true, ..causal });
        }
        if !is_software(device) {
            cases.push(Case { is_masked: true, ..plain });
            cases.extend([[64, 64], [80, 48], [128, 128], [132, 132]].map(|sizes| Case {
                lengths: [200, 200],
                sizes,
                ..causal
            }));
        }
        cases.into_iter().for_each(|case| check(case, device));
    }
}

#[test]
fn outliers_cost_the_other_rows_no_precision_in_fast() {
    for device in both() {
        let rng = Generator::new(2, &Device::cpu());
        let [q, k, v, grad] = [(); 4].map(|()| Tensor::randn([1, 1, 100, 8], &rng));
        // A value that only the last query sees, and a gradient for a query that sees only one key.
        let (v, grad) =
            (v.slice_assign(s![.., .., 99], 1e6), grad.slice_assign(s![.., .., 0], 1e5));
        let grad = grad.slice_assign(s![.., .., 99], 0);
        let gradients = |inputs: [Tensor; 4], op: &dyn Fn(&[Tensor; 3]) -> Tensor| {
            let [q, k, v, grad] = inputs.map(|x| x.requires_grad());
            let inputs = [q, k, v];
            let grads = (op(&inputs) * grad).sum(..).backward();
            [0, 1].map(|input| grads[&inputs[input]].slice(s![.., .., 1..]))
        };
        let seen = Tensor::ones([100, 100], &Device::cpu()).tril(0);
        let expected = gradients([&q, &k, &v, &grad].map(in_f64), &|x| definition(x, &seen));
        let actual = gradients([q, k, v, grad].map(|x| x.to_device(&device)), &|[q, k, v]| {
            let causal = AttentionOptions::new().causal(true);
            with_precision(Precision::Fast, || q.scaled_dot_product_attention(k, v, &causal))
        });
        for (part, name) in ["dq", "dk"].iter().enumerate() {
            assert_close(&actual[part], &expected[part], 2e-3, name);
        }
    }
}

#[test]
fn walks_that_take_several_dispatches_give_the_definition() {
    for device in both() {
        check(Case { heads: [1, 1], lengths: [3, 17_000], ..PLAIN }, &device);
        check(Case { heads: [2, 1], lengths: [9000, 3], ..PLAIN }, &device);
    }
}

#[test]
fn the_widest_heads_and_the_weakest_gpu_give_the_definition() {
    for device in both() {
        [256, 260].into_iter().for_each(|size| check(Case { sizes: [size; 2], ..PLAIN }, &device));
    }
    weakest_gpu().iter().for_each(|device| check(Case { is_masked: true, ..PLAIN }, device));
}

#[test]
fn a_query_that_sees_nothing_gives_zeros_and_low_scores_are_not_masked() {
    for device in both() {
        let column = |values: &[f32]| vector(values, &device).unsqueeze(1);
        let inputs = [column(&[1.0, 1.0]), column(&[-20000.0, -20001.0]), column(&[1.0, 0.0])];
        let seen = column(&[0.0, 1.0]);
        for mask in [seen.gt(0), seen.log()] {
            let results = with_gradients(inputs.clone(), |[q, k, v]| {
                q.scaled_dot_product_attention(k, v, &AttentionOptions::new().mask(&mask))
            });
            assert_values(&results[3], &[0.0, 0.731_058_58], 1e-6);
            assert_eq!(read(&results[0])[0], 0.0);
            assert!(results.iter().flat_map(read).all(f32::is_finite));
        }
    }
}

#[test]
fn a_nan_reaches_the_queries_that_see_it() {
    for (device, precision) in both()
        .into_iter()
        .flat_map(|device| [(device.clone(), Precision::F32), (device, Precision::Fast)])
    {
        let clean = Tensor::randn([100, 8], &Generator::new(0, &device));
        let spoiled = clean.slice_assign(s![70, 3], f32::NAN);
        let nans = |[q, k, v]: [&Tensor; 3]| {
            let causal = AttentionOptions::new().causal(true);
            let output =
                with_precision(precision, || q.scaled_dot_product_attention(k, v, &causal));
            Vec::from_iter(read(&output).chunks(8).map(|row| row[3].is_nan()))
        };
        assert_eq!(nans([&spoiled, &clean, &clean]), Vec::from_iter((0..100).map(|i| i == 70)));
        assert_eq!(nans([&clean, &spoiled, &clean]), Vec::from_iter((0..100).map(|i| i >= 70)));
        assert_eq!(nans([&clean, &clean, &spoiled])[70..], [true; 30]);
    }
}

#[test]
fn dropout_zeroes_weights_and_scales_the_rest() {
    for device in both() {
        let (rng, same) = (Generator::new(0, &device), Tensor::zeros([100, 4], &device));
        let options = AttentionOptions::new().dropout(0.2, &rng);
        let weights =
            read(&same.scaled_dot_product_attention(&same, &Tensor::eye(100, &device), &options));
        assert!(weights.iter().all(|&weight| weight == 0.0 || (weight - 0.0125).abs() < 1e-8));
        assert!((1800..2200).contains(&weights.iter().filter(|&&weight| weight == 0.0).count()));
    }
}

#[test]
fn rope_turns_each_pair_by_its_angle() {
    for device in both() {
        let x = Tensor::randn([2, 3, 6], &Generator::new(0, &device));
        let values = doubles(&x);
        for is_interleaved in [false, true] {
            let mut expected = values.clone();
            for (row, pair) in (0..6).flat_map(|row| (0..3).map(move |pair| (row, pair))) {
                let (sin, cos) = ((5 + row % 3) as f64 / 100f64.powf(pair as f64 / 3.0)).sin_cos();
                let places =
                    if is_interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + 3] };
                let [a, b] = places.map(|place| 6 * row + place);
                (expected[a], expected[b]) =
                    (values[a] * cos - values[b] * sin, values[b] * cos + values[a] * sin);
            }
            assert_values(
                &nn::Rope::new(6, 100.0).interleaved(is_interleaved).forward(&x, 5),
                &expected,
                1e-6,
            );
        }
        let rope = nn::Rope::new(4, 100.0);
        refuses("is not heads of 4", || rope.forward(&x, 0));
    }
}
