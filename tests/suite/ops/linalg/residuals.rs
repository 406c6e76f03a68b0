//! Backward errors, beside those that `scripts/lapack_residuals.py` found for LAPACK on the same matrices.

use std::collections::BTreeMap;
use std::f64::consts::PI;

use tapegrad::autograd::grad;
use tapegrad::linalg;
use tapegrad::prelude::*;

use super::*;

const F64: DType = DType::F64;

fn scattered(shape: &[usize], seed: usize) -> Tensor {
    const PRIME: i64 = 65_521;
    let positions =
        (Tensor::arange(0, shape.iter().product(), 1usize, &Device::cpu()) + 1000 * seed) % PRIME;
    (((positions.square() * 31 + &positions * 7919) % PRIME).to_dtype(F64) * (2.0 / PRIME as f64)
        - 1)
    .reshape(shape)
}

/// Two cosine transforms, each after seeded changes of sign.
fn orthogonal(batch: usize, n: usize, seed: usize) -> Tensor {
    let centres = Tensor::arange_as(0, n, 1, F64, &Device::cpu()) + 0.5;
    let cosines = (centres.outer(&centres) * (PI / n as f64)).cos() * (2.0 / n as f64).sqrt();
    let [first, second] = [0, 1].map(|own| &cosines * scattered(&[batch, 1, n], seed + own).sign());
    first.matmul(&second)
}

fn backward(a: &Tensor, x: &Tensor, b: &Tensor) -> Tensor {
    size(&(in_f64(a).matmul(&in_f64(x)) - in_f64(b))) / size(a) / size(x)
}

fn residuals(
    [m, n, digits]: [usize; 3],
    dtype: DType,
    device: &Device,
) -> Vec<(&'static str, Tensor)> {
    let (k, batch) = (m.min(n), (300 / m).max(1));
    let [u, v] =
        [(m, 0), (n, 2)].map(|(size, seed)| orthogonal(batch, size, seed).narrow(-1, 0, k));
    let spectrum =
        (Tensor::linspace_as(0.0, -(digits as f64), k, F64, &Device::cpu()) * 10f64.ln()).exp();
    let given = |x: Tensor| x.to_dtype(dtype).to_device(device);
    let (a, b) = (&given((&u * &spectrum).matmul(&mt(&v))), &given(scattered(&[batch, m, 7], 4)));

    let ((p, l, upper), (q, r), (left, s, right)) = (linalg::lu(a), linalg::qr(a), linalg::svd(a));
    let (x, wide) = (linalg::lstsq(a, b), in_f64(a));
    let mut found = vec![
        ("lu", miss(a, &[&p, &l, &upper])),
        ("qr", miss(a, &[&q, &r])),
        ("qr, Q", skew(&q)),
        ("svd", miss(a, &[&left, &s.diag_embed(), &right])),
        ("svd, U", skew(&left)),
        ("svd, V", skew(&mt(&right))),
        (
            "lstsq",
            size(&mt(&wide).matmul(&(wide.matmul(&in_f64(&x)) - in_f64(b))))
                / size(a).square()
                / size(&x),
        ),
    ];
    if m == n {
        let product = (&u * &spectrum).matmul(&mt(&u));
        let definite = &given((&product + mt(&product)) / 2);
        let (lower, (values, vectors)) = (&linalg::cholesky(definite), linalg::eigh(definite));
        found.extend([
            ("solve", backward(a, &linalg::solve(a, b), b)),
            ("inv", backward(a, &linalg::inv(a), &Tensor::eye(n, device))),
            ("cholesky", miss(definite, &[lower, &mt(lower)])),
            ("solve_triangular", backward(lower, &linalg::solve_triangular(lower, b, false), b)),
            ("cholesky_solve", backward(definite, &linalg::cholesky_solve(b, lower), b)),
            ("eigh", miss(definite, &[&vectors, &values.diag_embed(), &mt(&vectors)])),
            ("eigh, V", skew(&vectors)),
        ]);
    }
    found
}

#[test]
fn residuals_are_within_ten_times_lapacks() {
    let text = std::fs::read_to_string("tests/fixtures/lapack.json").unwrap();
    let cases: BTreeMap<String, BTreeMap<String, f64>> = serde_json::from_str(&text).unwrap();
    for device in both() {
        let mut worst = BTreeMap::<&str, (f64, &str)>::new();
        for (case, lapack) in
            cases.iter().filter(|(case, _)| case.starts_with("f32") || !device.is_gpu())
        {
            let numbers = Vec::from_iter(
                case[4..].replace(" 1e", "x").split('x').map(|n| n.parse().unwrap()),
            );
            let dtype = if case.starts_with("f32") { DType::F32 } else { F64 };
            let found = tapegrad::with_fusion(!is_software(&device), || {
                residuals(numbers.try_into().unwrap(), dtype, &device)
            });
            assert_eq!(found.len(), lapack.len());
            for (op, errors) in found {
                let (ratio, known) = (
                    errors.max(..).item::<f64>().unwrap() / lapack[op],
                    worst.entry(op).or_default(),
                );
                if ratio.is_nan() || ratio > known.0 {
                    *known = (ratio, case);
                }
            }
        }
        println!("on {device}, ours over LAPACK's is at worst {worst:.1?}");
        assert!(worst.values().all(|&(ratio, _)| ratio <= 10.0), "{device}: {worst:.1?}");
    }
}

/// Each is one more than a kernel takes, or leaves a remainder at every level of the blocking.
#[test]
fn every_size_near_a_kernels_limit_is_factored() {
    let shapes = [
        [1, 1],
        [2, 2],
        [3, 3],
        [17, 17],
        [64, 64],
        [65, 65],
        [129, 129],
        [257, 257],
        [1100, 70],
        [70_000, 3],
    ];
    for (device, [m, n]) in
        both().into_iter().flat_map(|device| shapes.map(|shape| (device.clone(), shape)))
    {
        tapegrad::with_fusion(!is_software(&device), || {
            let (a, context) = (random([2, m, n], 0, &device), format!("{m} × {n} on {device}"));
            let (q, r) = linalg::qr(&a);
            assert_below(miss(&a, &[&q, &r]).maximum(skew(&q)), 3e-6, &context);
            if m < 2000 {
                let (p, l, u) = linalg::lu(&a);
                assert_below(miss(&a, &[&p, &l, &u]), 1e-5, &context);
                assert_eq!(
                    l.abs().max(..).item::<f32>().unwrap(),
                    1.0,
                    "{context}: a pivot was not the largest"
                );
            }
            let (a, b) = (definite([2, n, n], &device), random([2, n, 600], 1, &device));
            let lower = linalg::cholesky(&a);
            assert_below(miss(&a, &[&lower, &mt(&lower)]), 1e-6, &context);
            for b in [&b, &b.narrow(-1, 0, 1)] {
                assert_below(backward(&a, &linalg::cholesky_solve(b, &lower), b), 3e-7, &context);
            }
            // The determinant's sign counts the swaps of every block.
            let shuffled = a.roll(1, -2).flip(-1);
            let ([sign, log], [due_sign, due_log]): ([Tensor; 2], [Tensor; 2]) =
                (linalg::slogdet(&shuffled).into(), linalg::slogdet(&in_f64(&a)).into());
            let swaps = n - 1 + n / 2;
            assert_close(&sign, &(due_sign * if swaps % 2 == 0 { 1 } else { -1 }), 0.0, &context);
            assert_close(&log, &due_log, 1e-5, &context);
        });
    }
}

#[test]
fn a_large_likelihood_has_its_textbook_gradient_in_every_precision() {
    for device in both() {
        let n = if is_software(&device) || !device.is_gpu() { 200 } else { 2500 };
        let (a, y) = (definite([n, n], &device), random([n, 1], 1, &device));
        let loss = |a: &Tensor| {
            let lower = linalg::cholesky(a);
            (&y * linalg::cholesky_solve(&y, &lower)).sum(..)
                + 2 * lower.diagonal(0, 0, 1).log().sum(..)
        };
        let inverse = linalg::inv(&in_f64(&a));
        let weights = inverse.matmul(&in_f64(&y));
        let expected = inverse - weights.matmul(&weights.t());
        for precision in [Precision::F32, Precision::Mixed] {
            assert_close(
                &with_precision(precision, || grad(loss)(&a)),
                &expected,
                1e-5,
                "A⁻¹ − ααᵀ",
            );
        }
    }
}

#[test]
fn values_near_1e25_and_its_reciprocal_scale_exactly() {
    type Case = (&'static str, fn(&Tensor) -> Tensor, f64);
    let cases: [Case; 13] = [
        ("cholesky", linalg::cholesky, 0.5),
        ("inv", linalg::inv, -1.0),
        ("pinv", linalg::pinv, -1.0),
        ("solve", |a| linalg::solve(a, &a.select(-1, 0)), 0.0),
        ("lstsq", |a| linalg::lstsq(&a.narrow(-1, 0, 3), &a.select(-1, 4)), 0.0),
        ("lu", |a| linalg::lu(a).2, 1.0),
        ("qr", |a| linalg::qr(a).1, 1.0),
        ("eigvalsh", linalg::eigvalsh, 1.0),
        ("eigh", |a| linalg::eigh(a).1, 0.0),
        ("svd", |a| linalg::svd(&a.narrow(-1, 0, 3)).0, 0.0),
        ("svdvals", linalg::svdvals, 1.0),
        ("matrix_norm", |a| linalg::matrix_norm(a, linalg::MatrixNorm::Frobenius), 1.0),
        ("matrix_rank", |a| linalg::matrix_rank(a).to_dtype(DType::F32), 0.0),
    ];
    for device in both() {
        let a = definite([2, 6, 6], &device);
        for ((name, op, degree), scale) in
            cases.into_iter().flat_map(|case| [(case, 1e25), (case, 1e-25)])
        {
            tapegrad::with_fusion(!is_software(&device), || {
                let unscaled = |a: &Tensor| op(&(a * scale)) * f64::powf(scale, -degree);
                assert_close(&unscaled(&a), &op(&a), 2e-5, &format!("{name} at {scale:e}"));
                // The others' gradients are out of f32's range on the way.
                if degree > 0.0 {
                    let weighted = |y: Tensor| (crate::ops::table::upstream(&y) * y).sum(..);
                    let [found, expected] =
                        [grad(|a| weighted(unscaled(a)))(&a), grad(|a| weighted(op(a)))(&a)];
                    assert_close(
                        &found,
                        &expected,
                        2e-5,
                        &format!("the gradient of {name} at {scale:e}"),
                    );
                }
            });
        }
        let logarithm = linalg::slogdet(&(&a * 1e25)).1;
        assert_close(&logarithm, &(linalg::slogdet(&a).1 + 6.0 * 1e25f64.ln()), 1e-6, "slogdet");
        assert_values(&linalg::matrix_exp(&(a * -1e25)), &[0.0; 72], 0.0);
    }
}

#[test]
fn halves_are_computed_in_f32_and_stay_halves() {
    for device in both() {
        let a = definite([5, 5], &device).to_dtype(DType::BF16);
        for op in [
            linalg::cholesky,
            linalg::inv,
            linalg::det,
            linalg::eigvalsh,
            linalg::pinv,
            |a: &Tensor| linalg::qr(a).0,
        ] {
            assert_eq!(op(&a).dtype(), DType::BF16);
            assert_close(&op(&a), &op(&in_f64(&a)), 4e-3, "bf16");
        }
        let low_rank = random([6, 2], 0, &device).matmul(&random([2, 6], 1, &device));
        assert_values(&linalg::matrix_rank(&low_rank.to_dtype(DType::BF16)), &[2.0], 0.0);
        let (a, x) = (definite([5, 5], &device), random([5, 2], 0, &device));
        assert_close(
            &with_precision(Precision::Mixed, || linalg::solve(&a, &a.matmul(&x))),
            &x,
            5e-3,
            "mixed",
        );
    }
}
