//! Sorts, selections, scans and scatters at lengths that reach each of their kernels, against loops on the host.

use rand::prelude::*;
use tapegrad::prelude::*;
use tapegrad::{ScatterReduction, s};

use crate::support::*;

fn devices() -> impl Iterator<Item = Device> {
    both().into_iter().chain(weakest_gpu())
}

fn integers(tensor: &Tensor) -> Vec<i64> {
    on_cpu(tensor).to_dtype(DType::I64).to_vec().unwrap()
}

/// `[rows, len]` with many ties, and for floats both zeros, both infinities and NaN. Odd numbers of rows are
/// transposed in memory.
fn awkward([rows, len]: [usize; 2], dtype: DType, choices: &mut StdRng, device: &Device) -> Tensor {
    let draw = |_| match (choices.random_range(0..400), dtype) {
        (special @ 0..5, DType::F32) => {
            [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN][special]
        }
        (..200, _) => f64::from(choices.random_range(-3..=3)),
        (_, DType::I64) => choices.random_range(-1e15..1e15),
        _ => choices.random_range(-3e4..3e4),
    };
    let values = Tensor::from_slice(
        &Vec::from_iter((0..rows * len).map(draw)),
        [rows * len],
        &Device::cpu(),
    );
    let values = values.to_dtype(dtype).to_device(device);
    if rows % 2 == 1 { values.reshape([len, rows]).t() } else { values.reshape([rows, len]) }
}

/// The first `count` positions that sort each row.
fn leading(x: &Tensor, count: usize, descending: bool) -> Vec<i64> {
    let sort = |row: &[f64]| {
        let mut order = Vec::from_iter(0..row.len());
        order.sort_by(|&a, &b| {
            let ascending =
                row[a].partial_cmp(&row[b]).unwrap_or(row[a].is_nan().cmp(&row[b].is_nan()));
            if descending { ascending.reverse() } else { ascending }
        });
        Vec::from_iter(order[..count].iter().map(|&position| position as i64))
    };
    doubles(x).chunks(x.shape()[1]).flat_map(sort).collect()
}

#[test]
fn sorts_are_stable_at_every_length() {
    for device in devices() {
        let choices = &mut StdRng::seed_from_u64(0);
        for (turn, shape) in [[3, 700], [2, 2048], [3, 2049], [1, 70_001]].into_iter().enumerate() {
            for dtype in [DType::F32, DType::I32, DType::I64] {
                let (x, descending) = (awkward(shape, dtype, choices, &device), turn % 2 == 0);
                assert!(
                    integers(&x.argsort(1, descending)) == leading(&x, shape[1], descending),
                    "{x:?}"
                );
            }
        }
    }
}

#[test]
fn topk_gives_the_start_of_a_stable_sort() {
    #[rustfmt::skip]
    const CASES: [([usize; 2], usize); 8] = [
        ([5, 64], 2), ([3, 129], 1), ([2, 4096], 50), ([3, 4099], 7),
        ([2, 50_257], 512), ([1, 50_257], 513), ([2, 600], 500), ([1, 300_000], 100),
    ];
    for device in devices() {
        let choices = &mut StdRng::seed_from_u64(1);
        for (turn, (shape, k)) in CASES.into_iter().enumerate() {
            let x = awkward(
                shape,
                [DType::F32, DType::I32, DType::F32, DType::I64][turn % 4],
                choices,
                &device,
            );
            // In a row of equal values, the positions alone decide.
            for (x, largest) in
                [(x.clone(), true), (x.clone(), false), (x.gt(1e5).to_dtype(x.dtype()), true)]
            {
                assert!(
                    integers(&x.topk(k, 1, largest).1) == leading(&x, k, largest),
                    "{k} of {x:?}"
                );
            }
        }
    }
}

#[test]
fn argmax_and_argmin_find_the_first_extreme_or_the_first_nan() {
    for device in devices() {
        let choices = &mut StdRng::seed_from_u64(2);
        for (shape, dtype) in [
            ([301, 40], DType::F32),
            ([2, 90_000], DType::F32),
            ([7, 900], DType::I32),
            ([4, 33], DType::F16),
            ([3, 9], DType::Bool),
        ] {
            let x = awkward(shape, dtype, choices, &device);
            assert_eq!(integers(&x.argmax(1)), leading(&x, 1, true), "{x:?}");
            assert_eq!(integers(&x.argmin(1)), leading(&-in_f64(&x), 1, true), "{x:?}");
        }
        let ends = Tensor::from_slice(&[i32::MAX, i32::MIN, i32::MIN, i32::MAX], [4], &device);
        assert_eq!([ends.argmax(0), ends.argmin(0)].map(|own| integers(&own)[0]), [0, 1]);
    }
}

#[test]
fn running_sums_and_nonzero_are_exact_on_whole_numbers() {
    for device in devices() {
        for shape @ [_, len] in [[70, 33], [9, 500], [3, 1792], [3, 1793], [1, 3_300_000]] {
            let x = Tensor::randint(-2, 3, shape, &Generator::new(0, &device));
            let (values, mut expected) = (integers(&x), Vec::new());
            for row in values.chunks(len) {
                expected.extend(
                    row.iter()
                        .scan(0, |sum, value| Some(*sum + value).inspect(|next| *sum = *next)),
                );
            }
            assert!(
                integers(&x.cumsum(1)) == expected
                    && integers(&x.to_dtype(DType::F32).cumsum(1)) == expected,
                "{x:?}"
            );
            let places = (0..).zip(&values).filter(|(_, value)| **value != 0);
            assert!(
                places
                    .flat_map(|(at, _)| [at / len as i64, at % len as i64])
                    .eq(integers(&x.nonzero().unwrap())),
                "{x:?}"
            );
        }
    }
}

/// `count` nodes below `nodes`, of which node 3 is a hub.
fn ends(count: usize, nodes: usize, choices: &mut StdRng, device: &Device) -> Tensor {
    let draw = |_| if choices.random_bool(0.3) { 3 } else { choices.random_range(0..nodes as i64) };
    Tensor::from_slice(&Vec::from_iter((0..count).map(draw)), [count], device)
}

#[test]
fn weighted_messages_reach_their_nodes_with_the_same_bits_fused_or_not() {
    for device in devices() {
        let (choices, rng) = (&mut StdRng::seed_from_u64(3), &Generator::new(3, &device));
        for [nodes, edges, width] in [[9, 40, 1], [300, 5000, 6], [300, 5000, 20], [9000, 3000, 64]]
        {
            let [sources, targets] = [(); 2].map(|()| ends(edges, nodes, choices, &device));
            let (x, weights) = (Tensor::randn([nodes, width], rng), Tensor::randn([edges, 1], rng));
            let messages = || x.index_select(0, &sources) * &weights;
            let summed = || doubles(&x.index_add(0, &targets, &messages()).relu());
            let spread = targets.unsqueeze(1).expand([edges, width]);
            let greatest = x.scatter_reduce(0, &spread, &messages(), ScatterReduction::Max, false);

            let (old, mut sums, mut maxima) =
                (doubles(&x), doubles(&x), vec![None::<f64>; nodes * width]);
            for ((source, target), weight) in
                integers(&sources).into_iter().zip(integers(&targets)).zip(doubles(&weights))
            {
                for column in 0..width {
                    let (message, at) = (
                        old[source as usize * width + column] * weight,
                        target as usize * width + column,
                    );
                    (sums[at], maxima[at]) = (
                        sums[at] + message,
                        Some(maxima[at].map_or(message, |most| most.max(message))),
                    );
                }
            }
            assert_near(
                &summed(),
                &Vec::from_iter(sums.iter().map(|sum| sum.max(0.0))),
                2e-6,
                device.name(),
            );
            assert_values(
                &greatest,
                &Vec::from_iter(maxima.iter().zip(old).map(|(most, old)| most.unwrap_or(old))),
                1e-7,
            );
            assert!(summed() == tapegrad::with_fusion(false, summed), "{x:?}");
        }
    }
}

#[test]
fn a_kept_sort_serves_only_the_indices_that_it_was_made_of() {
    for device in devices() {
        let all = ends(6000, 50, &mut StdRng::seed_from_u64(4), &device);
        let counts = |index: &Tensor, size: usize| {
            let mut expected = vec![0; size];
            integers(index)
                .iter()
                .for_each(|&at| expected[at.rem_euclid(size as i64) as usize] += 1);
            let table = Tensor::zeros([size], &device).requires_grad();
            assert_eq!(integers(&table.index(&[index]).sum(..).backward()[&table]), expected);
        };
        let (narrow, negative) = (all.to_dtype(DType::I32), &all - 50);
        for _ in 0..2 {
            for index in [&all, &narrow, &negative] {
                [s![..3000], s![3000..], s![..;2]]
                    .iter()
                    .for_each(|part| counts(&index.slice(part), 50));
                [50, 70].into_iter().for_each(|size| counts(index, size));
            }
        }
        // These were wrapped above, and are refused here, both times.
        let ones = Tensor::ones([6000], &device);
        (0..2).for_each(|_| {
            assert_fails(
                Tensor::zeros([50], &device).index_add(0, &negative, &ones).to_vec::<f32>(),
                "out of range",
            )
        });
    }
}
