//! The kernels and the memory of complex arithmetic, factorisations, transforms and solvers.

use tapegrad::autograd::{grad, vmap};
use tapegrad::prelude::*;
use tapegrad::solvers::{OdeOptions, odeint, odeint_adjoint};
use tapegrad::{fft, linalg};

use crate::{count_named, dispatches, kernels, on_each_device, on_the_cpu, peak_growth};

#[test]
fn complex_arithmetic_fuses_and_its_parts_are_free() {
    on_each_device(|device, rng| {
        let [z, w] = [(); 2].map(|()| Tensor::randn_as([8, 8], DType::C64, rng));
        assert_eq!(dispatches(device, || Tensor::complex(&z.imag(), &w.real().t())), 0);
        assert_eq!(dispatches(device, || &z * w.conj() + &w), 1);
    });
}

#[test]
fn a_batch_of_small_matrices_is_one_kernel_on_its_own_device() {
    type Op = fn(&Tensor) -> Tensor;
    let ops: [(&str, Op); 6] = [
        ("cholesky", linalg::cholesky),
        ("lu", linalg::det),
        ("householder", |a| linalg::qr(a).1),
        ("solve_triangular", |a| linalg::solve_triangular(a, a, true)),
        ("eigh", |a| linalg::eigh(a).1),
        ("svd", |a| linalg::svd(a).0),
    ];
    on_each_device(|device, rng| {
        let a = Tensor::rand([50, 32, 32], rng) + 32 * Tensor::eye(32, device);
        device.sync().unwrap();
        for (name, op) in ops {
            let found = kernels(device, || op(&a));
            assert_eq!(count_named(&found, &format!("{name} [")), 1, "{found:?}");
        }
    });
}

#[test]
fn a_call_on_a_bad_matrix_does_not_wait() {
    on_each_device(|device, _| {
        let a = Tensor::ones([2, 3, 4, 4], device);
        device.sync().unwrap();
        let before = device.stats().dispatches;
        let results = [linalg::cholesky(&a), linalg::inv(&a), vmap(|a| linalg::inv(a))(&a)];
        assert_eq!(device.stats().dispatches, before);
        assert!(results.iter().all(|result| result.to_vec::<f32>().is_err()));
        _ = device.sync();
    });
}

#[test]
fn a_large_factorisation_is_panels_and_matmuls() {
    on_each_device(|device, rng| {
        let a = Tensor::rand([256, 256], rng) + 256 * Tensor::eye(256, device);
        device.sync().unwrap();
        let (found, panels) =
            (kernels(device, || linalg::cholesky(&a)), if device.is_gpu() { 4 } else { 2 });
        assert_eq!(
            [count_named(&found, "cholesky"), count_named(&found, "matmul")],
            [panels, panels - 1],
            "{found:?}"
        );
    });
}

#[test]
fn a_transform_is_one_kernel_an_axis_both_ways() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([3, 20, 24], rng);
        let round_trip = |x: &Tensor| fft::irfft2(&fft::rfft2(x), [20, 24]);
        assert_eq!(dispatches(device, || round_trip(&x)), 4);
        assert_eq!(dispatches(device, || tapegrad::autograd::vjp(round_trip)(&x).1(&x)), 4);
    });
}

#[test]
fn the_adjoint_needs_no_more_memory_for_more_steps() {
    on_the_cpu(|device, rng| {
        let y0 = Tensor::randn([4096], rng);
        let peaks = |solve: &dyn Fn(&Tensor, &OdeOptions) -> Tensor| {
            [0.1, 0.01].map(|step| {
                peak_growth(device, || {
                    grad(|y0| solve(y0, &OdeOptions::new().max_step_size(step)).sum(..))(&y0)
                })
            })
        };
        let [few, many] =
            peaks(&|y0, options| odeint_adjoint(|_, y, ()| y.sin(), y0, &[0.0, 1.0], &(), options));
        assert!(many <= few, "{few} bytes, and then {many}");
        let [few, many] = peaks(&|y0, options| odeint(|_, y| y.sin(), y0, &[0.0, 1.0], options));
        assert!(many > 4 * few, "{few} bytes, and then {many}");
    });
}
