//! `gradcheck` must fail wrong gradients and pass right ones.

use tapegrad::autograd::{gradcheck, gradcheck_module};
use tapegrad::nn;
use tapegrad::prelude::*;

use crate::support::*;

/// The values of `x`, with a gradient that is `factor` times the true one.
fn distorted(x: &Tensor, factor: impl tapegrad::Operand) -> Tensor {
    x.detach() + (x - x.detach()) * factor
}

#[test]
fn wrong_gradients_fail_at_any_scale() {
    for device in both() {
        for scale in [1e-15, 1.0, 1e15] {
            let x = [Tensor::randn([3, 4], &Generator::new(0, &device)) * scale];
            gradcheck(|t| t[0].square(), &x).unwrap();
            assert_fails(gradcheck(|t| t[0].square().detach(), &x), "gradcheck failed for input 0");
            assert_fails(gradcheck(|t| distorted(&t[0], 1.01).square(), &x), "backward gives");
            assert_fails(gradcheck(|t| distorted(&t[0], f32::NAN), &x), "NaN");
        }
    }
}

#[test]
fn the_upstream_gradient_is_not_uniform() {
    let x = [Tensor::randn([3, 3], &Generator::new(0, &Device::cpu()))];
    // The values are transposed but the gradient is not, which a sum would never show.
    assert_fails(gradcheck(|t| t[0].detach().t() + (&t[0] - t[0].detach()), &x), "input 0");
}

#[test]
fn one_wrong_element_among_thousands_is_found() {
    let device = Device::cpu();
    let x = [Tensor::randn([5000], &Generator::new(0, &device))];
    let factors: Vec<_> = (0..5000).map(|index| if index == 4321 { -1.0 } else { 1.0 }).collect();
    gradcheck(|t| t[0].exp().sum(..), &x).unwrap();
    assert_fails(
        gradcheck(|t| distorted(&t[0], vector(&factors, &device)).exp().sum(..), &x),
        "from 225",
    );
}

#[test]
fn right_gradients_pass_where_differences_are_hard() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let x = Tensor::randn([2, 5], &rng);
        let check = |function: &dyn Fn(&Tensor) -> Tensor, x: Tensor| {
            gradcheck(|t| function(&t[0]), &[x]).unwrap()
        };
        check(&|x| x.softmax(1).sum(..), x.clone());
        check(&Tensor::exp, &x * 1e-20);
        check(&Tensor::exp, x.zeros_like());
        check(&|x| x.softmax(1), &x + 1e5);
        check(&|y| x.gt(0).where_(y, f32::NEG_INFINITY), x.clone());
        check(&|y| y * &x * Tensor::rand([5], &rng), x.clone());
        for scale in [1e-20, 1e-9, 1e-7] {
            assert_fails(gradcheck(|t| t[0].exp().detach(), &[&x * scale]), "input 0");
        }
    }
}

#[test]
fn a_modules_parameters_are_checked_by_name() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let model = (
            nn::RmsNorm::new(4, &device),
            nn::SwiGlu::new(4, 6, &rng),
            nn::Linear::new(4, 3, &rng),
        );
        let (x, labels) =
            (Tensor::randn([5, 4], &rng), Tensor::from_slice(&[0, 2, 1, 1, 0], [5], &device));
        let hidden = || &x + model.1.forward(&model.0.forward(&x));
        gradcheck_module(&model, || nn::cross_entropy(&model.2.forward(&hidden()), &labels))
            .unwrap();
        assert_fails(
            gradcheck_module(&model, || model.2.forward(&hidden().detach())),
            "failed for 0.weight",
        );
    }
}

#[test]
fn layers_with_kernels_of_their_own_are_replayed_in_f64() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        let x = Tensor::randn([2, 4, 6], rng);
        let (batch, group) = (nn::BatchNorm::new(4, &device), nn::GroupNorm::new(2, 4, &device));
        let lstm = nn::Lstm::new(6, 2, &nn::RnnOptions::new(), rng);
        let layers: [&dyn Fn(&Tensor) -> Tensor; 5] = [
            &|x| batch.forward(x),
            &|x| group.forward(x),
            &|x| lstm.forward(x, None).0,
            &|x| x.avg_pool1d(2),
            &|x| x.var(1, 1),
        ];
        for layer in layers {
            gradcheck(|inputs| layer(&inputs[0]), std::slice::from_ref(&x)).unwrap();
        }
    }
}
