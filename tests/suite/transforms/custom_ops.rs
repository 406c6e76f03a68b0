//! Functions with derivatives of their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tapegrad::BackwardOptions;
use tapegrad::autograd::{
    CustomOp, Weights, checkpoint, grad, gradcheck, hessian, jacobian, jvp, vmap, with_weights,
};
use tapegrad::prelude::*;

use crate::support::*;

type Pair = (Tensor, Tensor);

fn polar((r, angle): &Pair) -> Pair {
    (r * angle.cos(), r * angle.sin())
}

/// Its rules read both its inputs and its outputs.
fn custom_polar() -> CustomOp<Pair, Pair> {
    CustomOp::new("polar", polar)
        .backward(|(r, _), (x, y), (gx, gy)| ((gx * x + gy * y) / r, gy * x - gx * y))
        .jvp(|(r, _), (x, y), (dr, da)| (dr * x / r - y * da, dr * y / r + x * da))
}

#[test]
fn right_rules_agree_with_the_engine_under_every_nesting() {
    for device in both() {
        let point = (vector(&[1.5, 0.7], &device), vector(&[0.3, -2.0], &device));
        let derivatives = |op: &dyn Fn(&Pair) -> Pair| {
            let loss = |p: &Pair| (op(p).0.pow(3) * op(&(p.1.exp(), p.0.clone())).1).sum(..);
            let shared_radius =
                |r: &Tensor| vmap(|a: &Tensor| loss(&(r.sum(..), a.clone())))(&point.1).sum(..);
            let marked = point.map_leaves(Tensor::requires_grad);
            let first = loss(&marked).backward_with(&BackwardOptions::new().create_graph(true));
            let results = (
                (hessian(loss)(&point), jacobian(grad(loss))(&point), vmap(grad(loss))(&point)),
                (grad(shared_radius)(&point.0), jvp(shared_radius)(&point.0, &point.1)),
                grad(|p| checkpoint(|| loss(p)))(&point),
                first[&marked.1].square().sum(..).backward()[&marked.0].clone(),
            );
            results.leaves()
        };
        let found = derivatives(&|p| custom_polar().apply(p));
        for (index, (found, expected)) in found.iter().zip(derivatives(&polar)).enumerate() {
            assert_close(found, &expected, 1e-5, &format!("result {index}"));
        }
    }
}

#[test]
fn a_rule_replaces_the_true_derivative_and_gradcheck_notices() {
    let x = vector(&[0.4, 1.7], &Device::cpu());
    let reversal = CustomOp::new("reversal", Tensor::clone).backward(|_, _, grad| -grad);
    let loss = |x: &Tensor| reversal.apply(x).square().sum(..);
    for found in [grad(loss)(&x), vmap(grad(loss))(&x), grad(|x| vmap(loss)(x).sum(..))(&x)] {
        assert_eq!(read(&found), [-0.8, -3.4]);
    }
    assert_fails(gradcheck(|t| loss(&t[0]), std::slice::from_ref(&x)), "gradcheck failed");
    gradcheck(|t| custom_polar().apply(&(t[0].clone(), t[1].clone())).1, &[x.clone(), x]).unwrap();
}

#[test]
fn one_call_of_the_rule_serves_all_outputs_and_integers_pass() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let op = CustomOp::new("three", |(x, n): &Pair| [x * n, x.square(), x.exp(), x.argmax(0)])
        .backward(move |(x, n), y, grads| {
            counted.fetch_add(1, Ordering::Relaxed);
            (&grads[0] * n + 2 * x * &grads[1] + &y[2] * &grads[2], x.clone())
        });
    let x = vector(&[1.0, 2.0], &Device::cpu()).requires_grad();
    let [scaled, squares, _, largest] = op.apply(&(x.clone(), Tensor::full([], 5, x.device())));
    assert_eq!(read(&(scaled + squares).sum(..).backward()[&x]), [7.0, 9.0]);
    assert_eq!((calls.load(Ordering::Relaxed), largest.is_tracked()), (1, false));
}

fn on_host(x: &Tensor, function: fn(f32) -> f32) -> Tensor {
    Tensor::from_slice(&Vec::from_iter(read(x).into_iter().map(function)), x.shape(), x.device())
}

#[test]
fn gradcheck_runs_a_function_that_reads_values_again() {
    let x = [vector(&[0.3, 1.0, -2.0], &Device::cpu())];
    let sine = CustomOp::new("sine", |x| on_host(x, f32::sin));
    let check = |op: CustomOp| gradcheck(|t| op.apply(&t[0]).exp(), &x);
    check(sine.clone().backward(|x, _, grad| grad * x.cos())).unwrap();
    assert_fails(check(sine.backward(|_, _, grad| grad.zeros_like())), "gradcheck failed");
}

#[test]
#[rustfmt::skip]
fn a_rule_that_reads_values_has_no_derivative_unless_it_detaches_them() {
    let x = Tensor::full([], 1.0, &Device::cpu());
    let with_slope = |slope: fn(&Tensor) -> Tensor| {
        let op = CustomOp::new("sine", Tensor::sin).backward(move |x, _, g| g * slope(x))
            .jvp(move |x, _, t| t * slope(x));
        move |x: &Tensor| op.apply(x)
    };
    let unknown = with_slope(|x| on_host(x, f32::cos));
    assert_values(&grad(&unknown)(&x.requires_grad()), &[1f64.cos()], 1e-6);
    for second in [caught(|| grad(grad(&unknown))(&x)), caught(|| jvp(grad(&unknown))(&x, &x).1)] {
        assert!(second.err().unwrap().message.contains("rule reads values, so it has no derivative"));
    }
    let logged = with_slope(|x| x.cos() + 0.0 * read(&x.detach())[0] as f64);
    assert_values(&grad(grad(logged))(&x), &[-(1f64.sin())], 1e-6);
}

#[test]
fn rules_and_hooks_see_the_weights_that_their_op_did() {
    let weight = Param::new(Tensor::full([], 2.0, &Device::cpu()));
    let (substitutes, x) = (Weights::of(&weight).map_leaves(|w| w + 3), weight.value().ones_like());
    let scale = move |x: &Tensor| x * weight.value().detach();
    let hook = scale.clone();
    let op = CustomOp::new("scale", scale.clone()).backward(move |_, _, grad| scale(grad));
    assert_eq!(
        read(&grad(|x| with_weights(&substitutes, || op.apply(x).with_hook(hook.clone())))(&x)),
        [25.0]
    );
}

#[test]
fn an_output_keeps_its_identity_in_a_differentiable_pass() {
    let x = Tensor::zeros([], &Device::cpu()).requires_grad();
    let y = CustomOp::new("exp", Tensor::exp).backward(|_, y, grad| grad * y).apply(&x);
    let slope = &y.backward_with(&BackwardOptions::new().create_graph(true))[&x];
    assert_eq!(read(&(slope + &y).backward_with(&BackwardOptions::new().including(&y))[&y]), [2.0]);
}

#[test]
fn an_op_that_takes_batches_may_read_them_whole() {
    let sine = CustomOp::new("sine", move |x| on_host(x, f32::sin))
        .backward(move |x, _, grad| grad * on_host(x, f32::cos))
        .takes_batches(true);
    let x = Tensor::randn([2, 3], &Generator::new(0, &Device::cpu()));
    let apply = |x: &Tensor| sine.apply(x);
    assert_close(&vmap(vmap(grad(apply)))(&x), &x.cos(), 1e-6, "nested batches");
    assert_close(&grad(|x| vmap(vmap(apply))(x).sum(..))(&x), &x.cos(), 1e-6, "under grad");
    assert_close(&vmap(jacobian(apply))(&x), &x.cos().diag_embed(), 1e-6, "jacobians");
}

#[test]
#[rustfmt::skip]
fn a_missing_or_ill_fitting_rule_is_an_error() {
    let x = Tensor::ones([2], &Device::cpu());
    let (bare, weight) = (CustomOp::new("bare", |x: &Tensor| x.sum(..)), Param::new(&x));
    refuses("has no backward rule", || grad(|x| bare.apply(x))(&x));
    refuses("add one with CustomOp::jvp", || jvp(|x| bare.apply(x))(&x, &x));
    let wrong = bare.clone().backward(|_, _, grad| grad.clone());
    refuses("backward rule does not fit: Tensor(f32 [] on CPU)", || grad(|x| wrong.apply(x))(&x));
    let careless = bare.takes_batches(true);
    refuses("lacks the batch axes [2]", || vmap(|x| careless.apply(x))(&x));
    let sharing = |x: &Tensor, y: Tensor| {
        CustomOp::new("sharing", Tensor::clone).backward(move |_, _, g| g * &y).takes_batches(true).apply(x)
    };
    let refusal = caught(|| vmap(|x: &Tensor| grad(|y| sharing(y, x.clone()))(x))(&x)).err().unwrap();
    assert!(refusal.message.contains("has captured a tensor from inside vmap"), "{}", refusal.message);
    let capturing = CustomOp::new("capturing", move |x: &Tensor| x * weight.value());
    refuses("pass that tensor as an input, or detach it", || capturing.apply(&x));
}
