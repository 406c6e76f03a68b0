//! Repeated eigenvalues and deficient ranks, where an iteration or a derivative could go wrong.

use tapegrad::autograd::{detect_anomalies, grad, gradcheck, hessian, jvp};
use tapegrad::linalg;

use super::*;

#[test]
fn structured_matrices_have_orthonormal_vectors() {
    for (device, n) in
        both().into_iter().flat_map(|device| [3, 16, 31, 70].map(|n| (device.clone(), n)))
    {
        let (eye, x) = (Tensor::eye(n, &device), random([n, n], 0, &device));
        let (q, steps) = (linalg::qr(&x).0, Tensor::arange(0, n, 1, &device));
        let with_values = |values: Tensor| (&q * values).matmul(&q.t());
        let all = [
            eye.clone(),
            eye.ones_like(),
            eye.flip(0),
            eye.roll(1, 0).triu(0) + eye.roll(-1, 0).triu(0),
            q.clone(),
            &eye + 1e-6 * &x,
            x.narrow(1, 0, 2).matmul(&x.narrow(0, 0, 2)),
            with_values(&steps % 2 * 2 - 1),
            with_values((&steps * -30.0 / n).exp()),
            &x * (&steps * -40.0 / n).exp(),
            (steps.unsqueeze(1) + &steps + 1).reciprocal(),
        ];
        let (a, context) = (Tensor::stack(&all, 0), format!("size {n} on {device}"));
        let symmetric = &a + mt(&a);
        let ((q, r), (u, s, vh), (values, v)) =
            (linalg::qr(&a), linalg::svd(&a), linalg::eigh(&symmetric));
        assert_below(miss(&a, &[&q, &r]).maximum(skew(&q)), 3e-6, &context);
        assert_below(
            miss(&a, &[&u, &s.diag_embed(), &vh]).maximum(skew(&u)).maximum(skew(&vh)),
            3e-6,
            &context,
        );
        assert_below(
            miss(&symmetric, &[&v, &values.diag_embed(), &mt(&v)]).maximum(skew(&v)),
            3e-6,
            &context,
        );
        let (p, l, upper) = linalg::lu(&a);
        assert_below(miss(&a, &[&p, &l, &upper]), 3e-6, &context);

        let zeros = eye.zeros_like();
        let vectors = [linalg::qr(&zeros).0, linalg::svd(&zeros).0, linalg::eigh(&zeros).1];
        assert_below(skew(&Tensor::stack(&vectors, 0)), 1e-6, &context);
        assert_values(&linalg::pinv(&zeros), &vec![0.0; n * n], 0.0);
    }
}

#[test]
fn every_device_gives_vectors_the_same_signs() {
    let vectors = |device: &Device| {
        let a = definite([20, 6, 6], device) + Tensor::arange(0, 6, 1, device).diag_embed();
        Tensor::stack(&[linalg::eigh(&a).1, linalg::svd(&a).0, linalg::qr(&a).0], 0)
    };
    let symmetric = |device: &Device| linalg::eigh(&matrix([[2.0, 1.0], [1.0, 2.0]], device)).1;
    for device in both() {
        assert_close(&vectors(&device), &vectors(&Device::cpu()), 1e-4, "vectors");
        assert_values(&(symmetric(&device) * 2f64.sqrt()), &[1.0, 1.0, -1.0, 1.0], 1e-6);
    }
}

#[test]
fn functions_of_repeated_values_have_their_gradients() {
    for device in both() {
        let a = vector(&[2.0, 2.0, 2.0, 5.0], &device).diag_embed();
        let by_values: [fn(&Tensor) -> Tensor; 4] =
            [linalg::eigvalsh, |a| linalg::eigh(a).0, linalg::svdvals, |a| linalg::svd(a).1];
        for values in by_values {
            let cubes = |a: &Tensor| values(a).pow(3).sum(..);
            assert_close(&grad(cubes)(&a), &(3 * a.square()), 1e-6, "reverse");
            _ = detect_anomalies(|| (grad(cubes)(&a), jvp(cubes)(&a, &a))).unwrap();
            assert_values(&jvp(cubes)(&a, &a.ones_like()).1, &[111.0], 1e-6);
        }
        // The leading vector is smooth, whatever ties the others have.
        let weights = random([4], 0, &device);
        let leading = |vector: Tensor| (vector * &weights).sum(..).square();
        gradcheck(
            |a| leading(linalg::eigh(&(&a[0] + a[0].t())).1.select(1, 3)),
            std::slice::from_ref(&a),
        )
        .unwrap();
        let low_rank = vector(&[3.0, 0.0, 0.0], &device).diag_embed().pad([0, 0, 0, 1], 0);
        gradcheck(|a| leading(linalg::svd(&a[0]).0.select(1, 0)), &[low_rank]).unwrap();
        gradcheck(|a| linalg::pinv(&a[0]), &[a.pad([0, 1], 0)]).unwrap();
    }
}

/// Their true values need what no rule can see, so they must not pass for numbers.
#[test]
fn derivatives_that_pass_through_tied_vectors_are_nan() {
    for device in both() {
        let (a, q) = (Tensor::eye(2, &device), linalg::qr(&random([3, 3], 0, &device)).0);
        let tied_but_for_rounding = (&q * vector(&[2.0, 2.0, 3.0], &device)).matmul(&q.t());
        let logarithm = |a: &Tensor| {
            let (values, v) = linalg::eigh(a);
            (&v * values.log()).matmul(&v.t()).sum(..)
        };
        for derivative in [
            grad(logarithm)(&a),
            grad(logarithm)(&tied_but_for_rounding),
            hessian(|a: &Tensor| linalg::eigvalsh(a).square().sum(..))(&a),
        ] {
            assert!(doubles(&derivative).iter().any(|x| x.is_nan()), "{derivative}");
        }
    }
}

#[test]
fn the_determinant_has_its_derivatives_at_every_rank() {
    for (device, n) in
        both().into_iter().flat_map(|device| [1, 2, 3, 5].map(|n| (device.clone(), n)))
    {
        // Small integers, so that the ranks are exact.
        let [x, y] = [0, 1].map(|seed| (random([n, n], seed, &device) * 1.5).round());
        let mut singular =
            Vec::from_iter((0..n).map(|rank| x.narrow(1, 0, rank).matmul(&y.narrow(0, 0, rank))));
        singular.push(Tensor::eye(n, &device).roll(1, 1).triu(1));
        let a = Tensor::stack(&singular, 0);
        let total = |a: &Tensor| (linalg::det(a)).sum(..);

        // A determinant is linear in each entry, so whole steps give exact differences.
        let units = Tensor::eye_as(n * n, DType::F64, &Device::cpu()).reshape([n * n, n, n]);
        let det_at =
            |steps: &Tensor| linalg::det(&(in_f64(&a).reshape([n + 1, 1, 1, n, n]) + steps));
        let (down, across) = (units.unsqueeze(1), units.unsqueeze(0));
        let plain = det_at(&units.zeros_like().narrow(0, 0, 1));
        let first = det_at(&across) - &plain;
        let second = det_at(&(&down + &across)) - det_at(&down) - &first;
        let found = tapegrad::with_fusion(!is_software(&device), || {
            tapegrad::autograd::vmap(hessian(total))(&a)
        });
        let beside_one = |x: &Tensor| {
            Tensor::cat(
                &[in_f64(x).reshape([-1]), plain.reshape([-1]).narrow(0, 0, 1).ones_like()],
                0,
            )
        };
        assert_close(
            &beside_one(&grad(total)(&a)),
            &beside_one(&first),
            1e-4,
            &format!("the cofactors of size {n}"),
        );
        assert_close(
            &beside_one(&found),
            &beside_one(&second),
            1e-3,
            &format!("the Hessian of size {n}"),
        );
    }
}

#[test]
fn a_small_matrix_with_a_row_of_zeros_has_its_cofactors() {
    for device in both() {
        let a = vector(&[1e-8, 1e-8, 1e-8, 0.0], &device).diag_embed();
        assert_close(
            &grad(linalg::det)(&a),
            &vector(&[0.0, 0.0, 0.0, 1e-24], &device).diag_embed(),
            1e-4,
            "cofactors",
        );
    }
}

#[test]
fn the_exponential_of_a_fast_rotation_and_of_a_stiff_decay() {
    for device in both() {
        let a = Tensor::stack(
            &[
                matrix([[0.0, -40.0], [40.0, 0.0]], &device),
                matrix([[-300.0, 300.0], [100.0, -100.0]], &device),
            ],
            0,
        );
        let (sin, cos) = 40f64.sin_cos();
        assert_values(
            &linalg::matrix_exp(&a),
            &[cos, -sin, sin, cos, 0.25, 0.75, 0.25, 0.75],
            3e-5,
        );
        assert_values(
            &linalg::matrix_exp(&in_f64(&a)),
            &[cos, -sin, sin, cos, 0.25, 0.75, 0.25, 0.75],
            1e-13,
        );
    }
}
