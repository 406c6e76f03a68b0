//! The tape and the transforms.

use std::cell::RefCell;

use tapegrad::autograd::{grad, jvp, vmap};
use tapegrad::nn;
use tapegrad::prelude::*;

use crate::support::*;

fn gradient(values: &[f32], device: &Device, function: impl Fn(&Tensor) -> Tensor) -> Tensor {
    let x = vector(values, device).requires_grad();
    function(&x).sum(..).backward()[&x].clone()
}

#[test]
fn gradients_are_summed_over_broadcast_axes() {
    for device in both() {
        let [a, b] = [[2, 1], [1, 3]].map(|shape| Tensor::ones(shape, &device).requires_grad());
        let grads = (&a + &b).sum(..).backward();
        assert_eq!((grads[&a].shape(), read(&grads[&a])), (&[2, 1][..], vec![3.0; 2]));
        assert_eq!((grads[&b].shape(), read(&grads[&b])), (&[1, 3][..], vec![2.0; 3]));
    }
}

#[test]
fn gradients_at_awkward_points() {
    for device in &both() {
        let at = |values: &[f32], function: fn(&Tensor) -> Tensor| {
            read(&gradient(values, device, function))
        };
        assert_eq!(at(&[2.0, 2.0, 1.0], |x| x.max(..)), [0.5, 0.5, 0.0]);
        assert_eq!(at(&[2.0], |x| x.maximum(x)), [1.0]);
        assert_eq!(at(&[3.0], |x| x * x), [6.0]);
        assert_eq!(at(&[0.0], |x| x.pow(0) + x.pow(2) + x.abs() + x.relu()), [0.0]);
        assert_eq!(at(&[1.0], |x| x.zeros_like().pow(x)), [0.0]);
        assert_eq!(at(&[-2.0], |x| x.pow(2) + x.pow(3)), [8.0]);
        assert_eq!(at(&[44.0, 45.0, 100.0, -100.0], Tensor::tanh), [0.0; 4]);
        assert_eq!(at(&[0.0, 0.0], |x| x.norm(2.0, ..)), [0.0; 2]);
        assert_eq!(at(&[0.0], |x| x.atan2(x)), [0.0]);
        assert_eq!(at(&[-1e30, -100.0, 100.0, 1e30], Tensor::gelu_tanh), [0.0, 0.0, 1.0, 1.0]);
        assert_values(&gradient(&[100.0, -100.0], device, Tensor::softplus), &[1.0, 0.0], 1e-7);
        assert_eq!(
            at(&[0.5], |slope| vector(&[f32::INFINITY, -1.0], slope.device()).leaky_relu(slope)),
            [-1.0]
        );
        assert_values(
            &gradient(&[1e-5], device, |x| x.to_dtype(DType::F16).log10()),
            &[43372.0],
            1e-3,
        );
        let masked = at(&[0.0, 100.0], |x| x.le(10).where_(x.exp(), 1));
        assert!(masked[0] == 1.0 && masked[1].is_nan());
        for activation in [Activation::Relu, Activation::Gelu, Activation::Silu] {
            let fused = |x: &Tensor| {
                x.unsqueeze(1).linear_activation(&Tensor::ones([1, 1], device), None, activation)
            };
            assert_values(
                &gradient(&[-1e4, -100.0, 100.0, 1e4], device, fused),
                &[0.0, 0.0, 1.0, 1.0],
                1e-7,
            );
        }
    }
}

#[test]
fn fused_gradients_match_those_worked_on_paper() {
    for device in &both() {
        let first_output = |x: &Tensor| x.rms_norm(Some(&x.ones_like()), 0.0).slice(s![0]);
        assert_values(&gradient(&[3.0, 4.0], device, first_output), &[0.18102, -0.13576], 1e-4);
        let strided = gradient(&[3.0, 9.0, 4.0], device, |x| first_output(&x.slice(s![..;2])));
        assert_values(&strided, &[0.18102, 0.0, -0.13576], 1e-4);

        let of_weight = gradient(&[1.0, 1.0], device, |w| {
            vector(&[3.0, 4.0], device).rms_norm(Some(w), 0.0).slice(s![0])
        });
        assert_values(&of_weight, &[0.84853, 0.0], 1e-4);

        let labels = Tensor::from_slice(&[0u8, 1], [2], device);
        let each = nn::CrossEntropyLoss::new().reduction(nn::Reduction::None);
        let of_logits = gradient(&[0.0; 4], device, |x| each.forward(&x.reshape([2, 2]), &labels));
        assert_eq!(read(&of_logits), [-0.5, 0.5, 0.5, -0.5]);
    }
}

#[test]
fn detach_and_no_grad_stop_every_kind_of_derivative() {
    let device = Device::cpu();
    let x = vector(&[3.0], &device);
    let stoppers: [fn(&Tensor) -> Tensor; 2] = [|x| x * x.detach(), |x| x * no_grad(|| x * 1)];
    for function in stoppers {
        assert_eq!(read(&gradient(&[3.0], &device, function)), [3.0]);
        assert_eq!(read(&grad(function)(&x)), [3.0]);
        assert_eq!(read(&jvp(function)(&x, &x.ones_like()).1), [3.0]);
        assert_eq!(read(&vmap(grad(function))(&x)), [3.0]);
    }
    assert_eq!(read(&no_grad(|| grad(Tensor::square)(&x))), [6.0]);
}

#[test]
fn no_grad_covers_ops_that_change_nothing() {
    let x = vector(&[3.0], &Device::cpu()).requires_grad();
    let unchanged: [fn(&Tensor) -> Tensor; 14] = [
        |x| Tensor::cat(&[x], 0),
        |x| x.roll(0, 0),
        |x| x.split(1, 0).remove(0),
        |x| x.pad([0, 0], 0),
        |x| Tensor::einsum("i->i", &[x]),
        |x| x.pad_with([0, 0], tapegrad::PadMode::Circular),
        |x| x.dropout(0.0, &Generator::new(0, x.device())),
        |x| x.reshape([1]),
        |x| x.expand([1]),
        |x| x.sum_keepdim(0),
        Tensor::t,
        |x| x.narrow(0, 0, 1),
        |x| x.to_dtype(DType::F32),
        |x| x.to_device(x.device()),
    ];
    for (index, op) in unchanged.into_iter().enumerate() {
        assert!(op(&x).is_tracked() && !no_grad(|| op(&x)).is_tracked(), "op {index}");
    }
}

#[test]
fn marked_intermediates_get_gradients_and_pass_them_on() {
    let [x, unused] = [2.0, 5.0].map(|value| vector(&[value], &Device::cpu()).requires_grad());
    let middle = (&x * 3).requires_grad();
    let grads = middle.square().backward();
    assert_eq!((read(&grads[&middle]), read(&grads[&x])), (vec![12.0], vec![36.0]));
    assert!(grads.get(&unused).is_none());
}

#[test]
fn nested_transforms_keep_their_variables_apart() {
    for device in both() {
        let one = Tensor::ones([], &device);
        // d/dx [x · d/dy (x + y)] is 1. Confusing the two variables gives 2.
        assert_eq!(read(&grad(|x: &Tensor| x * grad(|y| x + y)(x))(&one)), [1.0]);
        assert_eq!(read(&jvp(|x: &Tensor| x * jvp(|y| x + y)(x, &one).1)(&one, &one).1), [1.0]);

        let x = vector(&[0.5, 2.0], &device);
        let third = vmap(|x| jvp(grad(|x| jvp(Tensor::sin)(x, &one).1))(x, &one).1);
        assert_close(&third(&x), &-x.cos(), 1e-6, "the third derivative");
        assert_eq!(read(&vmap(|a| vmap(|b| a * 10 + b)(&x))(&x)), [5.5, 7.0, 20.5, 22.0]);
        assert_eq!(
            read(&grad(|x: &Tensor| vmap(|a: &Tensor| a * x.sum(..))(x).sum(..))(&x)),
            [5.0, 5.0]
        );
    }
}

#[test]
fn unused_arguments_give_zeros_and_shared_results_are_repeated() {
    let x = vector(&[1.0, 2.0], &Device::cpu());
    assert_eq!(read(&grad(|_: &Tensor| x.sum(..))(&x)), [0.0; 2]);
    assert_eq!(read(&jvp(|_: &Tensor| x.sum(..))(&x, &x).1), [0.0]);
    assert_eq!(read(&vmap(|_: &Tensor| x.clone())(&x)), [1.0, 2.0, 1.0, 2.0]);
}

#[test]
fn a_transform_stays_differentiable_in_what_it_captures() {
    for device in both() {
        let weight = Param::new(vector(&[1.0, 3.0], &device));
        let captured = weight.value().square();
        // Softmax runs fused, and then meets a gradient that is itself on the tape.
        let slope =
            grad(|x: &Tensor| (x.softmax(0) * &captured).sum(..))(&Tensor::zeros([2], &device));
        assert_eq!(read(&slope), [-2.0, 2.0]);
        assert_eq!(read(&slope.slice(s![0]).backward()[&weight]), [0.5, -1.5]);
    }
}

#[test]
fn a_tensor_that_escapes_a_transform_is_an_ordinary_value() {
    let x = vector(&[3.0], &Device::cpu()).requires_grad();
    let escaped = RefCell::new(None);
    _ = grad(|x: &Tensor| escaped.borrow_mut().insert(x.square()).clone())(&x);
    assert_eq!(read(&(escaped.take().unwrap() * 2).backward()[&x]), [12.0]);
}

#[test]
fn gradients_cross_devices_and_dtypes() {
    for device in both() {
        let x = Tensor::from_slice(&[1.5f64], [1], &Device::cpu()).requires_grad();
        let grads = x.to_dtype(DType::F32).to_device(&device).square().backward();
        assert_eq!(
            (grads[&x].to_vec::<f64>().unwrap(), grads[&x].device()),
            (vec![3.0], x.device())
        );
    }
}

#[test]
fn deep_graphs_need_no_deep_stack() {
    let work = || {
        let x = Tensor::zeros([], &Device::cpu()).requires_grad();
        let chain = || (0..200_000).fold(x.clone(), |sum, _| sum + 1);
        drop(chain());
        let sum = chain();
        assert_eq!((read(&sum), read(&sum.backward()[&x])), (vec![200_000.0], vec![1.0]));
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();
}
