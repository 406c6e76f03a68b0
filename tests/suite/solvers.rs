//! `solvers`, beside closed forms and direct solutions.

use tapegrad::autograd::{
    Weights, grad, hessian, jacobian, jacobian_forward, jvp, vmap, with_weights,
};
use tapegrad::prelude::*;
use tapegrad::solvers::{
    KrylovOptions, OdeOptions, conjugate_gradient, fixed_point, odeint, odeint_adjoint, root,
};
use tapegrad::{Complex, linalg, nn, optim};

use crate::support::*;

type Pair = (Tensor, Tensor);

/// Lavapipe would compile a shader for each of the many fused programs.
fn on_both(check: impl Fn(&Device)) {
    for device in both() {
        tapegrad::with_fusion(!is_software(&device), || check(&device));
        _ = device.sync();
    }
}

fn cube_root(a: &Tensor) -> Tensor {
    root(|x, a| x.pow(3) - a, &a.pow(1.0 / 3.0), a, &KrylovOptions::new())
}

#[test]
fn a_root_has_derivatives_of_every_order_in_both_modes_and_under_vmap() {
    on_both(|device| {
        let (a, one) = (Tensor::full([], 8.0, device), Tensor::ones([], device));
        let slope = |a: &Tensor| jvp(cube_root)(a, &one).1;
        let found = [
            grad(cube_root)(&a),
            slope(&a),
            grad(slope)(&a),
            hessian(cube_root)(&a),
            grad(grad(grad(cube_root)))(&a),
        ];
        let expected = [1.0 / 12.0, 1.0 / 12.0, -1.0 / 144.0, -1.0 / 144.0, 10.0 / 27.0 / 256.0];
        found
            .iter()
            .zip(expected)
            .for_each(|(found, expected)| assert_values(found, &[expected], 1e-5));
        assert_values(
            &vmap(grad(cube_root))(&vector(&[1.0, 8.0, 27.0], device)),
            &[1.0 / 3.0, 1.0 / 12.0, 1.0 / 27.0],
            1e-5,
        );
    });
}

#[test]
fn a_solver_that_works_on_the_host_is_differentiated() {
    on_both(|device| {
        let on_host =
            |a: &Tensor| vector(&Vec::from_iter(read(a).into_iter().map(f32::cbrt)), a.device());
        // Its Jacobian is indefinite, and has more distinct values than a first cycle of GMRES has steps.
        let (a, signs) =
            (Tensor::linspace(1.0, 30.0, 40, device), Tensor::arange(0, 40, 1, device) % 2 * 2 - 1);
        let residual = move |x: &Tensor, a: &Tensor| (x.pow(3) - a) * &signs;
        let gradient = grad(|a: &Tensor| {
            root(residual.clone(), &on_host(a), a, &KrylovOptions::new()).sum(..)
        })(&a);
        assert_close(&gradient, &(a.pow(-2.0 / 3.0) / 3), 2e-5, "the gradient");
    });
}

#[test]
fn a_layers_equilibrium_has_the_gradients_of_its_unrolled_iteration() {
    on_both(|device| {
        let rng = Generator::new(0, device);
        let (layer, input) =
            (nn::Linear::new(6, 6, &rng), Tensor::randn([5, 6], &rng).requires_grad());
        let inner = layer.clone();
        let step = move |z: &Tensor, (weights, input): &(Weights, Tensor)| {
            with_weights(weights, || (inner.forward(z) + input).tanh())
        };
        let params = (Weights::of(&layer), input.clone());
        let iterate = || (0..60).fold(input.zeros_like(), |z, _| step(&z, &params));
        let (unrolled, solution) = (iterate().square().sum(..).backward(), no_grad(iterate));
        let implicit = fixed_point(step, &solution, &params, &KrylovOptions::new())
            .square()
            .sum(..)
            .backward();
        assert_close(&implicit[&layer.weight], &unrolled[&layer.weight], 1e-5, "by the weight");
        assert_close(&implicit[&input], &unrolled[&input], 1e-5, "by the input");
    });
}

#[test]
fn conjugate_gradients_agree_with_a_direct_solve_to_second_order() {
    let gram =
        |root: &Tensor| root.matmul(&root.t().conj()) + Tensor::eye(root.size(0), root.device());
    let direct = |(root, b): &Pair| linalg::solve(&gram(root), b);
    let iterative = |(root, b): &Pair| {
        conjugate_gradient(move |x, root| gram(root).matmul(x), b, root, &KrylovOptions::new())
    };
    on_both(|device| {
        for (dtype, scale) in [(DType::F32, 1.0), (DType::F32, 1e-22), (DType::C64, 1.0)] {
            let rng = Generator::new(0, device);
            let x = (
                Tensor::randn_as([12, 12], dtype, &rng) / 3,
                Tensor::randn_as([12], dtype, &rng) * scale,
            );
            let all = |solve: &dyn Fn(&Pair) -> Tensor| {
                let gradient = grad(|x: &Pair| (solve(x) / scale).abs().square().sum(..));
                [solve(&x), gradient(&x).0, gradient(&x).1, jvp(&gradient)(&x, &x).1.0]
            };
            all(&iterative).iter().zip(all(&direct)).for_each(|(found, expected)| {
                assert_close(found, &expected, 5e-5, &format!("{dtype} at {scale}"))
            });
        }
        let (root, b) =
            (Tensor::randn([4, 4], &Generator::new(1, device)), Tensor::eye(4, device).tril(-1));
        let each = vmap(|b: &Tensor| iterative(&(root.clone(), b.clone())))(&b);
        assert_close(
            &each,
            &direct(&(root.clone(), b.t())).t(),
            1e-5,
            "a batch that includes zeros",
        );
    });
}

#[test]
fn a_linear_solver_that_fails_gives_a_fault_that_says_why() {
    on_both(|device| {
        let (b, options) = (Tensor::linspace(1.0, 50.0, 50, device), KrylovOptions::new());
        let solve = |diagonal: &Tensor, options: &KrylovOptions| {
            conjugate_gradient(|x, diagonal| x * diagonal, &b, diagonal, options).to_vec::<f32>()
        };
        assert_fails(solve(&-&b, &options), "the operator is not positive definite");
        assert_fails(solve(&(&b / 0), &options), "has a NaN or an infinity");
        assert_fails(solve(&b.square(), &options.max_iter(3)), "after 3 iterations");
        assert_fails(solve(&-&b, &options), "conjugate_gradient at tests/suite/solvers.rs");
        assert_fails(grad(cube_root)(&Tensor::zeros([], device)).item::<f32>(), "may be singular");
    });
}

#[test]
fn what_would_lose_a_gradient_or_does_not_fit_is_refused() {
    let (one, options) = (Tensor::ones([2], &Device::cpu()), &KrylovOptions::new());
    let (param, ode) = (Param::new(&one), &OdeOptions::new());
    let scaled = move |x: &Tensor, (): &()| x * param.value();
    let (inner, times) = (scaled.clone(), [0.0, 1.0]);
    let rate = move |_, y: &Tensor, params: &()| inner(y, params);
    refuses("captures a parameter", || conjugate_gradient(scaled.clone(), &one, &(), options));
    refuses("captures a parameter", || odeint_adjoint(rate, &one, &times, &(), ode));
    refuses("does not match its argument", || root(|x, ()| x.sum(..), &one, &(), options));
    refuses("do not match the state", || odeint(|_, y| y.sum(..), &one, &times, ode));
    refuses("which all rise or all fall", || odeint(|_, y| -y, &one, &[0.0, 1.0, 1.0], ode));
    refuses("not f16", || odeint(|_, y| -y, &one.to_dtype(DType::F16), &[0.0, 1.0], ode));
    assert_values(&no_grad(|| conjugate_gradient(scaled, &one, &(), options)), &[1.0; 2], 1e-6);
}

#[test]
fn an_ode_is_solved_to_its_tolerance_in_either_direction_at_the_fifth_order() {
    let one = Tensor::ones_as([], DType::F64, &Device::cpu());
    let solve = |times: &[f64], rtol: f64| {
        let calls = std::cell::Cell::new(0);
        let forced = |t: f64, y: &Tensor| {
            calls.set(calls.get() + 1);
            y * t.cos()
        };
        let y = odeint(forced, &one, times, &OdeOptions::new().rtol(rtol).atol(1e-15));
        assert_values(&y, &Vec::from_iter(times.iter().map(|t| t.sin().exp())), 10.0 * rtol);
        f64::from(calls.get())
    };
    solve(&[0.0, -0.001, -2.0, -7.0], 1e-8);
    solve(&[0.0], 1e-8);
    let ratio = solve(&[0.0, 10.0], 1e-11) / solve(&[0.0, 10.0], 1e-6);
    assert!((5.0..12.0).contains(&ratio), "five more digits take {ratio} times the calls");
}

#[test]
fn both_ways_to_differentiate_an_ode_meet_the_matrix_exponential() {
    const TIMES: [f64; 3] = [0.0, 0.4, 1.5];
    let options = OdeOptions::new().rtol(1e-6);
    let exact =
        |(a, y0): &Pair| Tensor::stack(&TIMES.map(|t| linalg::matrix_exp(&(a * t)).matmul(y0)), 0);
    let direct = |(a, y0): &Pair| odeint(|_, y| a.matmul(y), y0, &TIMES, &options);
    let adjoint =
        |(a, y0): &Pair| odeint_adjoint(|_, y, a: &Tensor| a.matmul(y), y0, &TIMES, a, &options);
    on_both(|device| {
        let rng = Generator::new(0, device);
        let x = (Tensor::randn([3, 3], &rng) / 2, Tensor::randn([3], &rng));
        let all = |solve: &dyn Fn(&Pair) -> Tensor| {
            // A tiny loss, whose adjoint would all be under `atol`.
            let gradient = grad(|x: &Pair| solve(x).square().sum(..) * 1e-12);
            let [reverse, forward] = [jacobian(solve)(&x), jacobian_forward(solve)(&x)];
            [
                solve(&x),
                gradient(&x).0,
                gradient(&x).1,
                reverse.0,
                forward.0,
                forward.1,
                jvp(&gradient)(&x, &x).1.0,
            ]
        };
        let expected = all(&exact);
        for (name, found) in [("direct", all(&direct)), ("adjoint", all(&adjoint))] {
            (0..).zip(&found).for_each(|(at, found)| {
                assert_close(found, &expected[at], 5e-5, &format!("{name} {at}"))
            });
        }
    });
}

#[test]
fn a_state_may_be_a_tree_of_complex_and_real_tensors() {
    on_both(|device| {
        let one = Tensor::ones([], device);
        let spin = |_, (z, _): &Pair, speed: &Tensor| (z * speed * Complex::<f64>::I, z.real());
        let end = |speed: &Tensor| {
            let start = (one.to_dtype(DType::C64), one.zeros_like());
            odeint_adjoint(spin, &start, &[0.0, 2.0], speed, &OdeOptions::new()).1.select(0, 1)
        };
        // It is sin(2 · speed) / speed.
        assert_values(
            &Tensor::stack(&[end(&one), grad(end)(&one)], 0),
            &[2f64.sin(), 2.0 * 2f64.cos() - 2f64.sin()],
            1e-4,
        );
    });
}

#[test]
fn an_ode_that_cannot_be_solved_or_retraced_gives_a_fault_and_skips_the_step() {
    on_both(|device| {
        let (one, options) = (Tensor::ones([], device), OdeOptions::new());
        assert_fails(
            odeint(|_, y| y * f64::NAN, &one, &[1.0, 2.0], &options).to_vec::<f32>(),
            "the step has vanished at t = 1",
        );
        let rate = Param::new(one.full_like(1e4));
        let stiff = odeint(|_, y| -rate.value() * y, &one, &[0.0, 1.0], &options.max_steps(20));
        assert_fails(stiff.to_vec::<f32>(), "20 steps reach only");
        optim::Sgd::new(&rate, 1.0).step(&stiff.sum(..).backward());
        assert_fails(rate.value().item::<f32>(), "step was skipped");

        let by_rate = |times: &[f64]| {
            let relaxed = |rate: &Tensor| {
                odeint_adjoint(
                    |t, y, rate: &Tensor| rate * (t.sin() - y),
                    &one,
                    times,
                    rate,
                    &options,
                )
                .select(0, -1)
            };
            grad(relaxed)(&one.full_like(10))
        };
        assert_fails(by_rate(&[0.0, 2.0]).item::<f32>(), "give more times");
        // That of (r² sin 2 − r cos 2) / (r² + 1), which is all that is left by then.
        let expected = (20.0 * 2f64.sin() + 99.0 * 2f64.cos()) / 101f64.powi(2);
        assert_values(
            &by_rate(&Vec::from_iter((0..=10).map(|step| f64::from(step) / 5.0))),
            &[expected],
            2e-3,
        );
    });
}

#[test]
fn conjugate_gradients_solve_for_a_models_weights() {
    on_both(|device| {
        let layer = nn::Linear::new(3, 2, &Generator::new(0, device));
        let (b, four) = (Weights::of(&layer), Tensor::full([], 4.0, device));
        let scaled = |x: &Weights, scale: &Tensor| x.map_leaves(|leaf| leaf * scale);
        let x = conjugate_gradient(scaled, &b, &four, &KrylovOptions::new());
        assert_close(&x[&layer.weight], &(layer.weight.value() / 4), 1e-6, "the solution");
        assert_values(&x[&layer.weight].sum(..).backward()[&layer.weight], &[0.25; 6], 1e-6);
    });
}

#[test]
fn conjugate_gradients_never_pass_off_a_singular_system_as_solved() {
    let rng = Generator::new(0, &Device::cpu());
    for _ in 0..40 {
        let (root, b) = (Tensor::randn([4, 3], &rng), Tensor::randn([4], &rng));
        let gram = root.matmul(&root.t());
        let x =
            conjugate_gradient(|x, gram: &Tensor| gram.matmul(x), &b, &gram, &KrylovOptions::new());
        let residual = ((gram.matmul(&x) - &b).norm(2.0, ..) / b.norm(2.0, ..)).item::<f32>();
        assert!(residual.clone().is_err() || residual.clone().unwrap() < 1e-2, "{residual:?}");
    }
    _ = rng.device().sync();
}

/// The loss scaler then sees the overflow, and lowers its scale.
#[test]
fn an_infinite_gradient_comes_back_as_nan_and_not_as_a_fault() {
    on_both(|device| {
        let (one, options) = (Tensor::ones([], device), OdeOptions::new());
        let decayed = |rate: &Tensor| {
            odeint_adjoint(|_, y, rate: &Tensor| -rate * y, &one, &[0.0, 1.0], rate, &options)
                .sum(..)
        };
        for gradient in [
            grad(|a| cube_root(a) * f64::INFINITY)(&one),
            grad(|a| decayed(a) * f64::INFINITY)(&one),
        ] {
            assert!(gradient.item::<f32>().unwrap().is_nan());
        }
    });
}

#[test]
fn a_state_at_rest_has_its_derivatives_and_a_late_start_its_steps() {
    on_both(|device| {
        let options = OdeOptions::new();
        for (level, start) in [(0.0, 0.0), (1.0, 0.0), (1e-9, 1.7e9)] {
            let y0 = Tensor::full([], level, device);
            let steered = |u: &Tensor| {
                odeint(|_, y| u - y, &y0, &[start, start + 10.0], &options).select(0, 1)
            };
            assert_values(&grad(steered)(&y0), &[1.0 - (-10f64).exp()], 1e-4);
        }
        let still = Tensor::zeros([], device);
        let swung = |angle: &Tensor| {
            let swing = |_, (angle, speed): &Pair| (speed.clone(), -9 * angle.sin());
            odeint(swing, &(angle.clone(), still.clone()), &[0.0, 4.0], &options).0.select(0, 1)
        };
        assert_values(&grad(swung)(&still), &[12f64.cos()], 1e-3);
    });
}

#[test]
fn neither_a_batch_nor_an_offset_hides_an_unstable_adjoint() {
    let cpu = &Device::cpu();
    for (count, offset) in [(20_000, 0.0), (1, 300.0)] {
        let settle = move |_, y: &Tensor, (): &()| 10 * (y - offset) * (1 - (y - offset).square());
        let end = |y0: &Tensor| {
            odeint_adjoint(settle, y0, &[0.0, 1.0], &(), &OdeOptions::new()).slice(s![1, 0])
        };
        let y0 = Tensor::ones([count], cpu).slice_assign(s![0], 0.1) + offset;
        assert_fails(grad(end)(&y0).to_vec::<f32>(), "give more times");
    }
    _ = cpu.sync();
}
