//! L-BFGS and its line search.

use tapegrad::optim::Lbfgs;
use tapegrad::prelude::*;

use crate::support::*;

const START: [f32; 4] = [-1.25, 1.0, -0.5, 0.75];

fn rosenbrock(x: &Tensor) -> Tensor {
    let (earlier, later) = (x.slice(s![..-1]), x.slice(s![1..]));
    (100 * (later - earlier.square()).square() + (1 - earlier).square()).sum(..)
}

#[test]
fn it_tries_the_very_points_that_pytorch_does() {
    for (lr, expected) in fixture("lbfgs", &Device::cpu()) {
        let start = in_f64(&vector(&START, &Device::cpu()));
        let parts = [start.slice(s![..1]), start.slice(s![1..])].map(Param::new);
        let mut optimizer = Lbfgs::new(&parts, lr.parse().unwrap()).max_iter(6).history_size(4);
        let mut trials = Vec::new();
        for _ in 0..3 {
            let loss =
                || rosenbrock(trials.push_mut(Tensor::cat(&parts.each_ref().map(Param::value), 0)));
            optimizer.step(loss).unwrap();
        }
        assert_close(&Tensor::stack(&trials, 0), &expected, 1e-7, &format!("lr {lr}"));
    }
}

#[test]
fn it_finds_the_minimum_in_f32_and_leaves_unused_parameters_alone() {
    for device in both() {
        let model = [vector(&START, &device), vector(&[7.0], &device)].map(Param::new);
        let mut optimizer = Lbfgs::new(&model, 1.0).max_iter(200).history_size(4);
        let progress = no_grad(|| optimizer.step(|| rosenbrock(&model[0].value()))).unwrap();
        assert_values(&model[0].value(), &[1.0; 4], 1e-3);
        assert_values(&rosenbrock(&model[0].value()), &[progress.loss], 0.0);
        assert!(
            (10..200).contains(&progress.iterations) && progress.largest_gradient < 0.1,
            "{progress:?}"
        );
        assert_eq!(read(&model[1].value()), [7.0]);
    }
}

#[test]
fn it_backs_away_from_nan_and_does_not_depend_on_the_scale_of_the_loss() {
    for scale in [1.0, 1e-12] {
        let x = Param::new(Tensor::full([], 30.0, &Device::cpu()));
        let optimizer = Lbfgs::new(&x, 1.0).tolerance_grad(0.0).tolerance_change(0.0);
        let mut optimizer = optimizer.max_iter(50);
        optimizer.step(|| (x.value() - 0.5 * x.value().log()) * scale).unwrap();
        assert_values(&x.value(), &[0.5], 1e-3);
    }
}

#[test]
fn neither_rounding_nor_overflow_holds_it_in_place() {
    type Loss = fn(Tensor) -> Tensor;
    let cases: [(f64, Loss, f64); 3] = [
        (0.0, |x| (x - 10).square() * 1e-3 + 1e4, 10.0),
        (0.0, |x| (x - 1000).square() * 1e-3 + 1e8, 1000.0),
        (51.0, |x| (x - 1).cosh(), 1.0),
    ];
    for (start, loss, minimum) in cases {
        let x = Param::new(Tensor::full([], start, &Device::cpu()));
        let mut optimizer = Lbfgs::new(&x, 1.0).max_iter(100);
        (0..3).for_each(|_| _ = optimizer.step(|| loss(x.value())).unwrap());
        assert_values(&x.value(), &[minimum], 1e-3);
    }
}

#[test]
fn an_error_or_a_panic_leaves_the_last_accepted_point() {
    let x = Param::new(vector(&START, &Device::cpu()));
    let (mut optimizer, mut calls) = (Lbfgs::new(&x, 1.0), 0..);
    let faulty =
        || x.value().index_select(0, &Tensor::full([1], 9 * calls.next().unwrap(), &Device::cpu()));
    assert_fails(optimizer.step(faulty), "index 9 is out of range");
    assert_fails(optimizer.step(|| x.value().log().sum(..)), "not finite");
    let only_once = || if read(&x.value()) == START { rosenbrock(&x.value()) } else { panic!() };
    assert!(caught(|| optimizer.step(only_once)).is_err());
    assert_eq!(read(&x.value()), START);
    refuses("must have one element", || optimizer.step(|| x.value()));
    refuses("no parameter of this", || optimizer.step(|| x.value().detach().sum(..)));
}

#[test]
fn the_async_step_is_the_same_and_leaks_no_scope_while_it_waits() {
    for device in both() {
        let [blocking, yielding] = [(); 2].map(|()| Param::new(vector(&START, &device)));
        let expected =
            Lbfgs::new(&blocking, 1.0).max_iter(5).step(|| rosenbrock(&blocking.value()));
        let mut optimizer = Lbfgs::new(&yielding, 1.0).max_iter(5);
        let mut step = std::pin::pin!(optimizer.step_async(|| rosenbrock(&yielding.value())));
        let polled = std::future::poll_fn(|context| {
            let progress = step.as_mut().poll(context);
            assert!(!blocking.value().exp().is_tracked(), "another task is still under no_grad");
            progress
        });
        assert_eq!(no_grad(|| pollster::block_on(polled)).unwrap(), expected.unwrap());
        assert_eq!(read(&yielding.value()), read(&blocking.value()));
    }
}
