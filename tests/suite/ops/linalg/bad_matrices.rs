//! Matrices that are singular, indefinite or not finite.

use tapegrad::autograd::{detect_anomalies, grad, vmap};
use tapegrad::{linalg, optim};

use super::*;

/// A batch `[2, 3]` of sound matrices, but for `bad` at `[1, 1]` and `[1, 2]`.
fn with_two_bad(bad: &Tensor) -> Tensor {
    definite([2, 3, bad.size(0), bad.size(0)], bad.device()).slice_assign(s![1, 1..], bad)
}

#[test]
fn a_fault_names_the_op_the_line_and_the_first_bad_matrix() {
    for device in both() {
        let a = with_two_bad(&Tensor::ones([4, 4], &device));
        let (results, line) =
            ([linalg::cholesky(&a), linalg::inv(&a), vmap(|a| linalg::inv(a))(&a)], line!());
        let reasons =
            [("cholesky", "not positive definite"), ("inv", "singular"), ("inv", "singular")];
        for (result, (op, reason)) in results.iter().zip(reasons) {
            let message = (result + 1).sum(..).item::<f32>().unwrap_err().to_string();
            assert!(
                message.starts_with(op) && message.contains(&format!("bad_matrices.rs:{line}:")),
                "{message}"
            );
            assert!(
                message.contains(&format!("matrix [1, 1] of the batch is {reason}")),
                "{message}"
            );
        }
        _ = device.sync();
    }
}

#[test]
fn flags_number_the_first_bad_pivot_and_leave_the_other_matrices_alone() {
    for (device, n) in both().into_iter().flat_map(|device| [(device.clone(), 4), (device, 150)]) {
        let (last_but_one, sound) = (n as f64 - 1.0, definite([2, 3, n, n], &device));
        let bad = definite([n, n], &device).slice_assign(s![.., -2], 0).slice_assign(s![-2], 0);
        let a = with_two_bad(&bad);
        let ((lower, info), (inverse, other_info)) = (linalg::cholesky_ex(&a), linalg::inv_ex(&a));
        for info in [info, other_info, linalg::solve_ex(&a, &a).1] {
            assert_eq!((info.dtype(), info.shape()), (DType::I32, &[2, 3][..]));
            assert_values(&info, &[0.0, 0.0, 0.0, 0.0, last_but_one, last_but_one], 0.0);
        }
        assert!(doubles(&lower.slice(s![1, 1..])).iter().all(|x| x.is_nan()));
        assert_close(
            &lower.select(0, 0),
            &linalg::cholesky(&sound.select(0, 0)),
            1e-6,
            "beside a bad one",
        );
        assert_close(
            &inverse.select(0, 0),
            &linalg::inv(&sound.select(0, 0)),
            1e-6,
            "beside a bad one",
        );
        device.sync().unwrap();
    }
}

#[test]
fn a_matrix_that_only_rounding_keeps_from_singular_is_a_fault_and_a_badly_scaled_one_is_not() {
    for device in both() {
        let a = matrix([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]], &device);
        assert_fails(linalg::inv(&a).to_vec::<f32>(), "the matrix is singular");
        assert_fails(linalg::lstsq(&a, &a).to_vec::<f32>(), "does not have full rank");
        let (a, scales) = (definite([3, 3], &device), vector(&[1e-12, 1.0, 1e12], &device));
        let inverse = linalg::inv(&(&a * &scales)) * scales.unsqueeze(1);
        assert_close(&inverse, &linalg::inv(&a), 1e-5, "scaled columns");
        _ = device.sync();
    }
}

#[test]
fn singular_matrices_of_integers_are_found_whatever_their_pivots() {
    for (device, n) in both().into_iter().flat_map(|device| [3, 8, 32].map(|n| (device.clone(), n)))
    {
        let [x, y] = [[100, n, n - 1], [100, n - 1, n]]
            .map(|shape| (random(shape, shape[1] as u64, &device) * 3).round());
        let a = x.matmul(&y);
        let missed = linalg::inv_ex(&a).1.eq(0).sum(..).item::<i64>().unwrap();
        assert_eq!(missed, 0, "of size {n} on {device}");
        for tall in x
            .matmul(&y.narrow(-1, 0, n - 1).roll(1, -1).triu(0).slice_assign(s![.., -1], 0))
            .narrow(0, 0, 5)
            .unbind(0)
        {
            assert_fails(linalg::lstsq(&tall, &tall).to_vec::<f32>(), "does not have full rank");
        }
        _ = device.sync();
    }
}

#[test]
fn a_flagged_matrix_that_is_masked_sends_no_gradient_and_is_no_anomaly() {
    for device in both() {
        let (a, scale) = (with_two_bad(&Tensor::ones([4, 4], &device)), Tensor::ones([], &device));
        // Factors grow as the root of the scale, and inverses as its reciprocal.
        for (op, degree) in [(linalg::cholesky_ex as fn(&Tensor) -> _, 0.5), (linalg::inv_ex, -1.0)]
        {
            let total = |scale: &Tensor| {
                let (result, info) = op(&(&a * scale));
                info.eq(0).where_(result.sum([-2, -1]), 0).sum(..)
            };
            assert_close(&grad(total)(&scale), &(total(&scale) * degree), 1e-5, "the gradient");
            detect_anomalies(|| op(&a).1).unwrap().to_vec::<i32>().unwrap();
        }
    }
}

#[test]
fn a_step_on_a_bad_matrix_is_skipped() {
    for device in both() {
        let scale = Param::new(Tensor::full([], -1.0, &device));
        let loss = linalg::cholesky(&(definite([3, 3], &device) * scale.value())).sum(..);
        optim::Sgd::new(&scale, 0.1).step(&loss.backward());
        assert_fails(scale.value().item::<f32>(), "not positive definite");
        assert_eq!(scale.value().item::<f32>().unwrap(), -1.0);
        _ = device.sync();
    }
}

#[test]
fn nan_and_infinity_end_at_once_and_stay_in_their_own_matrix() {
    type Op = fn(&Tensor) -> Tensor;
    let ops: [Op; 9] = [
        linalg::eigvalsh,
        |a| linalg::eigh(a).1,
        linalg::svdvals,
        |a| linalg::svd(a).0,
        |a| linalg::qr(a).0,
        linalg::pinv,
        linalg::matrix_exp,
        |a| linalg::cholesky_ex(a).0,
        linalg::det,
    ];
    for device in both() {
        for (n, value) in [(5, f32::NAN), (5, f32::INFINITY), (80, f32::NAN)] {
            let sound = definite([2, n, n], &device) / 2;
            let a = sound.slice_assign(s![1, 3, 1], value);
            for (index, op) in ops.into_iter().enumerate() {
                let (found, expected) =
                    tapegrad::with_fusion(!is_software(&device), || (op(&a), op(&sound)));
                assert_close(
                    &found.select(0, 0),
                    &expected.select(0, 0),
                    1e-6,
                    &format!("op {index}"),
                );
                assert!(
                    doubles(&found.select(0, 1)).iter().all(|x| !x.is_finite()),
                    "op {index} of {value}"
                );
            }
            assert_fails(linalg::cholesky(&a).to_vec::<f32>(), "matrix [1] of the batch");
        }
        _ = device.sync();
    }
}

#[test]
fn the_triangle_that_is_not_read_may_hold_anything() {
    for (device, n) in both().into_iter().flat_map(|device| [(device.clone(), 5), (device, 140)]) {
        let a = definite([n, n], &device);
        let lower = a.tril(0) + a.full_like(f64::NAN).triu(1);
        assert_close(&linalg::cholesky(&lower), &linalg::cholesky(&a), 0.0, "cholesky");
        assert_close(&linalg::eigvalsh(&lower), &linalg::eigvalsh(&a), 0.0, "eigvalsh");
        let solved = linalg::solve_triangular(&lower.t(), &a, true);
        assert_close(
            &solved,
            &linalg::solve_triangular(&a.triu(0), &a, true),
            1e-6,
            "solve_triangular",
        );
    }
}
