//! The options of `backward`, sums of gradients, and hooks.

use std::sync::mpsc;

use tapegrad::autograd::{grad, jvp, vmap};
use tapegrad::prelude::*;
use tapegrad::{BackwardOptions, nn};

use crate::support::*;

fn differentiable() -> BackwardOptions {
    BackwardOptions::new().create_graph(true)
}

#[test]
fn a_kept_graph_serves_again_until_a_pass_releases_it() {
    let x = vector(&[1.0, 3.0], &Device::cpu()).requires_grad();
    let (y, keep) = (x.square(), BackwardOptions::new().retain_graph(true));
    let first = y.backward_with(&keep.upstream(&(&x * 10)));
    assert!(!first[&x].is_tracked());
    assert_eq!([read(&first[&x]), read(&y.sum(..).backward()[&x])], [[20.0, 180.0], [2.0, 6.0]]);
    refuses("give that pass BackwardOptions::retain_graph", || y.sum(..).backward());
    refuses("BackwardOptions::create_graph", || first[&x].sum(..).backward());
}

#[test]
fn a_differentiable_backward_reaches_any_order_even_under_no_grad() {
    for device in both() {
        let x = vector(&[0.5], &device).requires_grad();
        let mut derivative = (&x * 2).exp();
        for order in 1..=4 {
            derivative = no_grad(|| derivative.backward_with(&differentiable()))[&x].clone();
            assert_values(&derivative, &[2f64.powi(order) * 1f64.exp()], 1e-6);
        }
        let upstream = vector(&[3.0], &device).requires_grad();
        let gradient = &x.square().backward_with(&differentiable().upstream(&upstream))[&x];
        assert_eq!(read(&gradient.backward()[&upstream]), [1.0]);
    }
}

#[test]
fn a_gradient_penalty_through_fused_layers_passes_gradcheck() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let model = (nn::RmsNorm::new(4, &device), nn::SwiGlu::new(4, 6, &rng));
        let x = Tensor::randn([3, 4], &rng).requires_grad();
        let penalty = || {
            let score = model.1.forward(&model.0.forward(&x)).softmax(1).slice(s![.., 0]).sum(..);
            score.backward_with(&differentiable())[&x].square().sum(..)
        };
        // `gradcheck` has fused ops fall back on their definitions, so the same must come without it.
        tapegrad::autograd::gradcheck_module(&model, penalty).unwrap();
        let score =
            |x: &Tensor| model.1.forward(&model.0.forward(x)).softmax(1).slice(s![.., 0]).sum(..);
        let (found, expected) = (penalty().backward(), grad(score)(&x).square().sum(..).backward());
        for (name, param) in model.named_parameters() {
            assert_close(&found[&param], &expected[&param], 1e-5, &name);
        }
    }
}

#[test]
fn intermediates_get_gradients_when_asked_and_an_explanation_when_not() {
    let x = vector(&[2.0], &Device::cpu()).requires_grad();
    let (middle, other) = (&x * 3, &x + 1);
    let loss = middle.square() + &middle * &other;
    let grads =
        loss.backward_with(&BackwardOptions::new().including(&[middle.clone(), loss.clone()]));
    assert_eq!([&middle, &loss, &x].map(|key| read(&grads[key])[0]), [15.0, 1.0, 51.0]);
    refuses("is an intermediate value; name it in", || grads[&other].clone());
    let ill_fitting = differentiable().upstream(&x.gt(0));
    refuses("upstream gradient Tensor(bool", || x.backward_with(&ill_fitting));
}

#[test]
fn micro_batches_add_up_to_the_whole_batch() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let (model, rare) = (nn::Linear::new(4, 4, &rng), Param::new(Tensor::ones([], &device)));
        let x = Tensor::randn([12, 4], &rng);
        let loss = |x: &Tensor| nn::mse_loss(&model.forward(x), x);
        let mut total: Gradients = x.chunk(3, 0).iter().map(|x| (loss(x) / 3).backward()).sum();
        total += (rare.value() * 5).backward();
        let whole = loss(&x).backward();
        for (name, param) in model.named_parameters() {
            assert_close(&total[&param], &whole[&param], 1e-6, &name);
        }
        assert_eq!(read(&total[&rare]), [5.0]);
    }
}

#[test]
fn a_hook_sees_the_whole_gradient_once_and_may_replace_it() {
    let x = vector(&[1.0, 2.0], &Device::cpu()).requires_grad();
    let (sender, seen) = mpsc::channel();
    let scale = x.clone();
    let hooked = (&x * 2).with_hook(move |grad| {
        sender.send(read(grad)).unwrap();
        -grad * &scale
    });
    let grads = (hooked.square() + &hooked + &x).sum(..).backward();
    assert_eq!(Vec::from_iter(seen.try_iter()), [[5.0, 9.0]]);
    assert_eq!((read(&grads[&x]), grads[&x].is_tracked()), (vec![-9.0, -35.0], false));
    refuses("the hook turned", || x.with_hook(|g| g.sum(..)).sum(..).backward());
}

#[test]
fn a_hook_under_vmap_sees_each_example_and_forward_mode_passes_it_by() {
    let x = Tensor::from_slice(&[3.0f32, 4.0, 0.0, 2.0], [2, 2], &Device::cpu());
    let loss = |x: &Tensor| x.with_hook(|grad| grad / grad.norm(2.0, ..)).square().sum(..);
    for found in [vmap(grad(loss))(&x), grad(|x| vmap(loss)(x).sum(..))(&x)] {
        assert_values(&found, &[0.6, 0.8, 0.0, 1.0], 1e-6);
    }
    assert_eq!(read(&jvp(loss)(&x, &x).1), [58.0]);
}

#[test]
fn threads_differentiate_one_kept_graph_at_once() {
    for device in both() {
        let weight = Param::new(Tensor::ones([64], &device));
        let shared = tapegrad::autograd::checkpoint(|| (weight.value() * 2).square());
        let work = |thread: usize| {
            let options = BackwardOptions::new().retain_graph(true).create_graph(thread % 2 == 1);
            for _ in 0..10 {
                let expected = vec![8.0 * thread as f32; 64];
                assert_eq!(
                    read(&(&shared * thread).sum(..).backward_with(&options)[&weight]),
                    expected
                );
                assert_eq!(read(&grad(|x: &Tensor| (x * &shared).sum(..))(&shared)), [4.0; 64]);
            }
        };
        std::thread::scope(|scope| {
            (0..16).for_each(|thread| _ = scope.spawn(move || work(thread)))
        });
    }
}

#[test]
fn a_second_pass_through_relu_does_not_reach_its_input() {
    let [x, scale, bias] = [[1.0, -3.0], [2.0, 2.0], [0.5, 0.5]]
        .map(|own| vector(&own, &Device::cpu()).requires_grad());
    let first = (&x * &scale + &bias).relu().sum(..).backward_with(&differentiable());
    let second = first[&x].square().sum(..).backward();
    assert_eq!(read(&second[&scale]), [4.0, 0.0]);
    assert!(second.get(&bias).is_none());
}
