//! An argument that has no effect is never passed over in silence.

use tapegrad::autograd::{Weights, with_weights};
use tapegrad::prelude::*;
use tapegrad::{AttentionOptions, PoolOptions, nn, optim};

use crate::support::*;

#[test]
fn the_weights_of_another_module_get_a_warning() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        let ([a, b], x) =
            ([(); 2].map(|()| nn::Linear::new(3, 2, rng)), Tensor::randn([4, 3], rng));
        let (own, others) = (Weights::of(&a), Weights::of(&b));
        assert_warns("bound_to", || with_weights(&others, || a.forward(&x)));
        assert_warns("bound_to", || with_weights(&own, || with_weights(&others, || a.forward(&x))));
        assert_quiet(|| {
            with_weights(&own, || with_weights(&others, || (a.forward(&x), b.forward(&x))))
        });
    }
}

#[test]
fn an_option_without_effect_gets_a_warning() {
    let rng = &Generator::new(0, &Device::cpu());
    let (x, param) = (Tensor::randn([1, 4, 4], rng), Param::new(Tensor::ones([2], rng.device())));
    let attend = |options| x.scaled_dot_product_attention(&x, &x, &options);
    assert_warns("first_query", || attend(AttentionOptions::new().first_query(2)));
    assert_quiet(|| attend(AttentionOptions::new().first_query(2).causal(true)));

    let options = nn::RnnOptions::new().dropout(0.5);
    assert_warns("one layer", || nn::Lstm::new(2, 2, &options, rng));
    assert_quiet(|| nn::Gru::new(2, 2, &options.num_layers(2), rng));

    let options = PoolOptions::new(2).count_include_pad(false);
    assert_warns("count_include_pad", || x.max_pool1d(&options));
    assert_quiet(|| x.avg_pool1d(&options));

    let step = |mut optimizer: optim::Sgd| optimizer.step(&param.value().sum(..).backward());
    assert_warns("nesterov", || step(optim::Sgd::new(&param, 0.1).nesterov(true)));
    assert_quiet(|| step(optim::Sgd::new(&param, 0.1).nesterov(true).momentum(0.9)));

    assert_warns("min_lr", || optim::Schedule::constant(1.0).min_lr(0.1));
    assert_quiet(|| optim::Schedule::cosine(1.0, 9).min_lr(0.1));
}

#[test]
fn a_change_that_a_line_search_overwrites_gets_a_warning() {
    let x = Param::new(Tensor::zeros([3], &Device::cpu()));
    let loss = || (x.value() - 2).square().sum(..);
    let meddling = || {
        optim::Sgd::new(&x, 0.01).step(&loss().backward());
        loss()
    };
    assert_warns("overwrites", || optim::Lbfgs::new(&x, 1.0).step(meddling).unwrap());
    x.set(x.value().zeros_like());
    assert_quiet(|| optim::Lbfgs::new(&x, 1.0).step(loss).unwrap());
}

#[test]
fn weights_are_bound_to_another_module_by_name() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        let ([a, b], x) =
            ([(); 2].map(|()| nn::Linear::new(3, 2, rng)), Tensor::randn([4, 3], rng));
        let as_b = || with_weights(&Weights::of(&b).bound_to(&a), || a.forward(&x));
        assert_quiet(as_b);
        assert_eq!(read(&as_b()), read(&b.forward(&x)));
        let gradients = as_b().sum(..).backward();
        assert!(gradients.get(&a.bias.clone().unwrap()).is_none());
        assert_eq!(read(&gradients[b.bias.as_ref().unwrap()]), [4.0, 4.0]);

        let bare = a.clone().bias(false);
        refuses("has no parameter \"bias\"", || Weights::of(&b).bound_to(&bare));
        refuses("no entry for \"bias\"", || Weights::of(&bare).bound_to(&b));
    }
}
