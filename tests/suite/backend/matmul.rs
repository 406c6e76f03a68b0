//! Matmul against a plain loop in f64.

use rand::prelude::*;
use tapegrad::prelude::*;

use crate::support::*;

/// Each element's error, over the root of the sum of its terms' squares, which no cancellation shrinks.
fn worst_error(product: &Tensor, a: &Tensor, b: &Tensor) -> f64 {
    let (batch, &[m, n]) = product.shape().split_last_chunk().unwrap();
    let k = a.shape()[a.ndim() - 1];
    let lines = |x: &Tensor, count| doubles(&in_f64(x).expand([batch, &[count, k]].concat()));
    let (rows, columns) = (lines(a, m), lines(&b.transpose(-1, -2), n));
    let errors = doubles(product).into_iter().enumerate().map(|(index, actual)| {
        let (row, column) =
            (&rows[index / n * k..][..k], &columns[(index / (m * n) * n + index % n) * k..][..k]);
        let (sum, squares) = (row.iter().zip(column))
            .fold((0.0, 0.0), |(s, q), (a, b)| (s + a * b, q + a * b * a * b));
        ((actual - sum) / f64::sqrt(squares)).abs()
    });
    errors.max_by(f64::total_cmp).unwrap()
}

/// Normal values times `scale`: dense, transposed, offset, stepped or broadcast.
fn operand(shape: &[usize], scale: f64, choices: &mut StdRng, rng: &Generator) -> Tensor {
    let (batch, &[rows, columns]) = shape.split_last_chunk().unwrap();
    let draw = |rows, columns| Tensor::randn([batch, &[rows, columns]].concat(), rng) * scale;
    match choices.random_range(0..6) {
        0 | 1 => draw(rows, columns),
        2 => draw(columns, rows).transpose(-1, -2),
        3 => draw(rows + 1, columns + 3).narrow(-2, 1, rows).narrow(-1, 2, columns),
        4 => draw(columns, 2 * rows)
            .reshape([batch, &[columns, rows, 2]].concat())
            .narrow(-1, 1, 1)
            .squeeze(-1)
            .transpose(-1, -2),
        _ => draw(1, columns).expand(shape),
    }
}

fn tolerance(precision: Precision) -> f64 {
    if precision == Precision::Fast { 2.5e-3 } else { 2e-5 }
}

#[test]
fn random_shapes_layouts_and_scales_agree_with_f64() {
    const BATCHES: [(&[usize], &[usize]); 5] =
        [(&[], &[]), (&[], &[]), (&[2], &[]), (&[], &[3]), (&[2, 1], &[2])];
    for device in both().into_iter().chain(weakest_gpu()) {
        let (mut choices, rng) = (StdRng::seed_from_u64(1), Generator::new(1, &device));
        for _ in 0..60 {
            let mut size = || {
                let &most = [3, 40, 130, 300].choose(&mut choices).unwrap();
                choices.random_range(1..=most)
            };
            let (m, k, n) = (size(), size(), size());
            let &(left, right) = BATCHES.choose(&mut choices).unwrap();
            // Each scale is between 1e-20 and 1e20, and their product within f32's range.
            let first: i32 = choices.random_range(-20..=20);
            let second = choices.random_range((-20).max(-28 - first)..=20.min(28 - first));
            let a = operand(&[left, &[m, k]].concat(), 10f64.powi(first), &mut choices, &rng);
            let b = operand(&[right, &[k, n]].concat(), 10f64.powi(second), &mut choices, &rng);
            for precision in [Precision::Strict, Precision::F32, Precision::Fast] {
                let error = worst_error(&with_precision(precision, || a.matmul(&b)), &a, &b);
                assert!(
                    error < tolerance(precision),
                    "{precision:?} {a:?}·1e{first} {b:?}·1e{second}: {error:e}"
                );
            }
        }
    }
}

/// A side at which a matmul takes the tensor cores of any adapter that has them, if its precision allows.
fn large_side(device: &Device) -> usize {
    if device.is_gpu() && !is_software(device) { 830 } else { 212 }
}

#[test]
fn fast_scales_each_row_and_column_into_range() {
    for device in both() {
        let (rng, side) = (Generator::new(2, &device), large_side(&device));
        let spread = |shape: [usize; 2]| {
            Tensor::full([], 10.0, &device).pow((Tensor::rand(shape, &rng) - 0.5) * 16)
        };
        for (first, second) in [(1e-20, 1e20), (1e20, 1e-20), (1e-6, 1e-6), (1e9, 1e9)] {
            let a = Tensor::randn([side, side], &rng) * spread([side, 1]) * first;
            let b = Tensor::randn([side, side], &rng) * spread([1, side]) * second;
            let error = worst_error(&with_precision(Precision::Fast, || a.matmul(&b)), &a, &b);
            assert!(
                error < tolerance(Precision::Fast),
                "{first:e} and {second:e} on {device}: {error:e}"
            );
        }
    }
}

#[test]
fn nan_and_infinity_reach_their_own_rows_alone() {
    for device in both() {
        let side = large_side(&device);
        let mut values = vec![1.0; side * side];
        (values[side + 5], values[3 * side - 1]) = (f32::NAN, f32::NEG_INFINITY);
        let a = Tensor::from_slice(&values, [side, side], &device);
        for precision in [Precision::Strict, Precision::F32, Precision::Fast] {
            let product = read(&with_precision(precision, || a.matmul(&a.ones_like())));
            let is_right = |(index, &value): (usize, &f32)| match index / side {
                1 => value.is_nan(),
                2 => value == f32::NEG_INFINITY,
                _ => value == side as f32,
            };
            assert!(product.iter().enumerate().all(is_right), "{precision:?} on {device}");
        }
    }
}

/// Software never chooses the split route, so a test of the kernels has the same batches on it.
#[test]
fn the_default_is_as_accurate_as_strict_in_batches_too() {
    for device in both() {
        let (rng, side) = (Generator::new(5, &device), large_side(&device));
        let ramp = Tensor::full([], 10.0, &device).pow(Tensor::linspace(-9.0, 9.0, side, &device));
        let a = Tensor::randn([2, 1, side / 2, side], &rng);
        let b = Tensor::randn([2, side / 2 + 1, side], &rng);
        for (a, b) in [(&a * &ramp, &b / &ramp), (a, b)] {
            let b = b.transpose(1, 2);
            let [default, strict] = [Precision::F32, Precision::Strict]
                .map(|precision| worst_error(&with_precision(precision, || a.matmul(&b)), &a, &b));
            assert!(strict < tolerance(Precision::Strict), "{strict:e} on {device}");
            assert!(default <= 2.0 * strict, "{default:e} against {strict:e} on {device}");
        }
    }
}

#[test]
fn halves_are_multiplied_where_they_lie() {
    for device in both() {
        let (mut choices, rng) = (StdRng::seed_from_u64(6), Generator::new(6, &device));
        let side = large_side(&device).next_multiple_of(8);
        let sizes = [
            [side; 3],
            [side + 1, side - 3, side + 4],
            [side, side, side - 1],
            [2, side, 8],
            [40, 50, 12],
        ];
        for [m, k, n] in sizes {
            let half = |rows, columns, is_transposed: bool| match is_transposed {
                true => {
                    Tensor::randn([2, columns, rows], &rng).to_dtype(DType::F16).transpose(1, 2)
                }
                false => Tensor::randn([2, rows, columns], &rng).to_dtype(DType::F16),
            };
            let (a, b) = (half(m, k, choices.random()), half(k, n, choices.random()));
            let product = with_precision(Precision::Mixed, || a.matmul(&b));
            // One rounding, of a result that may be five times the usual size.
            let error = worst_error(&product, &a, &b);
            assert!(product.dtype() == DType::F16 && error < 2.5e-3, "{a:?} {b:?}: {error:e}");
        }
    }
}

#[test]
fn the_cpus_tiles_and_panels_cover_ragged_edges() {
    let rng = Generator::new(2, &Device::cpu());
    // The first has tiles wider than a panel, and the second has more terms than one.
    for [m, k, n] in [[19, 21, 8803], [401, 531, 139]] {
        let [a, b] = [[m, k], [n, k]].map(|shape| Tensor::randn(shape, &rng));
        for b in [b.t(), b.flip(0).t(), b.t().contiguous()] {
            let error = worst_error(&a.matmul(&b), &a, &b);
            assert!(error < tolerance(Precision::F32), "{a:?} {b:?}: {error:e}");
        }
    }
}

#[test]
fn the_cpu_multiplies_operands_reversed_along_either_axis() {
    let rng = Generator::new(2, &Device::cpu());
    let reversals = |x: Tensor| [x.flip(0), x.flip(1), x.t().contiguous().flip(1).t(), x];
    for [m, k, n] in [[1, 9, 1], [1, 40, 7], [7, 40, 1], [5, 2, 6], [70, 33, 90]] {
        let [left, right] = [[m, k], [k, n]].map(|shape| reversals(Tensor::randn(shape, &rng)));
        for (a, b) in left.iter().flat_map(|a| right.iter().map(move |b| (a, b))) {
            let error = worst_error(&a.matmul(b), a, b);
            assert!(error < tolerance(Precision::F32), "{a:?} {b:?}: {error:e}");
        }
    }
}

#[test]
fn backward_inherits_the_precision_of_its_op() {
    for device in both() {
        let (rng, side) = (Generator::new(3, &device), large_side(&device));
        let [x, weight, upstream] = [(); 3].map(|()| Tensor::randn([side, side], &rng));
        for (inside, outside) in
            [(Precision::Fast, Precision::Strict), (Precision::Strict, Precision::Fast)]
        {
            let x = x.requires_grad();
            let loss = (with_precision(inside, || x.linear(&weight, None)) * &upstream).sum(..);
            let grads = with_precision(outside, || loss.backward());
            assert_eq!(
                read(&grads[&x]),
                read(&with_precision(inside, || upstream.matmul(&weight)))
            );
        }
    }
}

#[test]
fn long_inner_dimensions_keep_every_term() {
    for device in both() {
        for (m, k, n) in [(1, 200_000, 1), (3, 33, 2), (20, 70_001, 19), (1, 20_000, 300)] {
            let product = Tensor::ones([m, k], &device).matmul(&Tensor::ones([k, n], &device));
            assert_eq!(read(&product), vec![k as f32; m * n], "on {device}");
        }
        let x = Tensor::rand([3_000_000], &Generator::new(4, &device));
        assert_values(&x.matmul(&x), &[doubles(&x).iter().map(|x| x * x).sum()], 2e-6);
    }
}

/// As in an output head's backward: the target's term, then a vocabulary of tiny ones.
#[test]
fn tiny_terms_of_a_long_sum_outlast_a_large_one() {
    let (m, k, n, tiny) = (24, 49_152, 576, 5e-8);
    for device in both() {
        let terms = [Tensor::ones([m, 1], &device), Tensor::full([m, k - 1], tiny, &device)];
        let product = Tensor::cat(&terms, 1).matmul(&Tensor::ones([k, n], &device));
        // One chain of f32 sums would drop them all, and be 2.5e-3 short.
        assert_values(&product, &vec![1.0 + (k - 1) as f64 * tiny; m * n], 1.5e-4);
    }
}
