//! Activation checkpointing gives the bits that the plain program does. `tests/counters` has its memory.

use std::cell::Cell;

use tapegrad::autograd::{checkpoint, grad, gradcheck, hvp, jacobian, vmap};
use tapegrad::prelude::*;
use tapegrad::{BackwardOptions, nn, optim};

use crate::support::*;

/// Runs a part of a program, under a checkpoint or not.
type Wrap<'a> = &'a dyn Fn(&dyn Fn() -> Tensor) -> Tensor;

fn expect_no_change(devices: Vec<Device>, program: impl Fn(Wrap, &Generator) -> Vec<Tensor>) {
    for device in devices {
        let outcome = |wrap: Wrap| {
            let rng = Generator::new(1, &device);
            (Vec::from_iter(program(wrap, &rng).iter().flat_map(read)), rng.state())
        };
        let plain = outcome(&|body| body());
        assert!(plain.0.iter().any(|&value| value != 0.0));
        assert_eq!(outcome(&|body| checkpoint(body)), plain, "on {device}");
    }
}

#[test]
fn training_with_dropout_ends_on_the_same_bits() {
    expect_no_change(both(), |wrap, rng| {
        let blocks =
            [(); 2].map(|()| (nn::RmsNorm::new(8, rng.device()), nn::SwiGlu::new(8, 16, rng)));
        let (x, mut optimizer) = (Tensor::randn([5, 8], rng), optim::Sgd::new(&blocks, 0.1));
        for _ in 0..3 {
            let output = blocks.iter().fold(x.clone(), |x, (norm, ffn)| {
                wrap(&|| ffn.forward(&norm.forward(&x).dropout(0.5, rng)).dropout(0.2, rng) + &x)
            });
            optimizer.step(&output.square().mean(..).backward());
        }
        blocks.parameters().iter().map(Param::value).collect()
    });
}

#[test]
fn checkpoints_nest_and_work_under_every_transform() {
    expect_no_change(both(), |wrap, rng| {
        let (x, weight) = (Tensor::randn([3, 3], rng), Param::new(Tensor::randn([3], rng)));
        let layer =
            |x: &Tensor| wrap(&|| (x.dropout(0.3, rng) * weight.value()).tanh().flip(0).exp());
        let loss = |x: &Tensor| wrap(&|| layer(&layer(&x.sin()).softmax(0)).square()).sum(..);
        let twice = loss(&x).backward_with(&BackwardOptions::new().create_graph(true));
        vec![
            vmap(grad(loss))(&x),
            grad(|x| vmap(loss)(x).sum(..))(&x),
            hvp(loss)(&x, &x),
            jacobian(grad(loss))(&x),
            wrap(&|| grad(loss)(&x)).square().sum(..).backward()[&weight].clone(),
            twice[&weight].square().sum(..).backward()[&weight].clone(),
        ]
    });
}

#[test]
fn a_replay_uses_the_weights_and_the_precision_of_its_forward_pass() {
    expect_no_change(both(), |wrap, rng| {
        let (layer, x) = (nn::Linear::new(256, 256, rng), Tensor::randn([256, 256], rng));
        let output = with_precision(Precision::Fast, || wrap(&|| layer.forward(&x).tanh()));
        // This step would overwrite the weights, if the checkpoint did not hold them.
        optim::Sgd::new(&layer, 1.0).step(&layer.forward(&x).sum(..).backward());
        vec![output.sum(..).backward()[&layer.weight].clone()]
    });
}

#[test]
fn the_body_runs_once_and_may_read_leak_and_move_values() {
    for device in both() {
        let (x, runs) = (vector(&[1.0, 2.0], &device).requires_grad(), Cell::new(0));
        let (leaked, output) = checkpoint(|| {
            runs.set(runs.get() + 1);
            let square = (&x * 1).square();
            let largest = square.max(..).item::<f32>().unwrap();
            (
                square.clone(),
                (square.to_device(&Device::cpu()) * largest).square().to_device(&device),
            )
        });
        assert_eq!(read(&(leaked + output).sum(..).backward()[&x]), [66.0, 516.0]);
        assert_eq!(runs.get(), 1);
        gradcheck(|t| grad(|x: &Tensor| checkpoint(|| x.sin().square()).sum(..))(&t[0]), &[x])
            .unwrap();
    }
}

#[test]
fn a_fault_or_a_panic_inside_is_not_lost_and_does_no_harm() {
    let x = vector(&[1.0, 2.0], &Device::cpu()).requires_grad();
    assert!(caught(|| checkpoint(|| x.exp().reshape([3]))).is_err());
    let picked = checkpoint(|| x.exp().index_select(0, &(x.argmax(0) + 5).unsqueeze(0)).square());
    assert_fails(picked.backward()[&x].to_vec::<f32>(), "index 6 is out of range");
    assert_eq!(read(&checkpoint(|| (&x * 2).square()).sum(..).backward()[&x]), [8.0, 16.0]);
}

#[test]
fn deep_graphs_need_no_deep_stack_in_any_mode() {
    let work = || {
        let x = Tensor::ones([], &Device::cpu());
        let chain = |x: &Tensor| (0..20_000).fold(x.square(), |x, _| x.abs());
        let hooked = |x: &Tensor| (0..20_000).fold(x.clone(), |x, _| x.with_hook(Tensor::clone));
        assert_eq!(read(&grad(|x| checkpoint(|| chain(x)))(&x)), [2.0]);
        assert_eq!(read(&grad(grad(chain))(&x)), [2.0]);
        assert_eq!(read(&hvp(chain)(&x, &x)), [2.0]);
        assert_eq!(read(&grad(hooked)(&x)), [1.0]);
        let holding = |y: Tensor| x.requires_grad().with_hook(move |grad| grad * &y);
        drop((0..20_000).fold(x.clone(), |y, _| holding(y)));
        let many = (0..20_000).fold(x.requires_grad(), |x, _| checkpoint(|| x.abs().abs()));
        assert_eq!(tapegrad::autograd::to_dot(&many, &()).matches(" -> ").count(), 40_000);
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();
}
