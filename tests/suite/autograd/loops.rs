//! Gradients that a loop sends to one tensor many times, which the backward pass sums together.

use tapegrad::autograd::checkpoint;
use tapegrad::prelude::*;
use tapegrad::{Activation, BackwardOptions, nn, s};

use crate::support::*;

const STEPS: usize = 9;

/// Of a sequence, a square weight and a bias.
type Loss = fn(&Tensor, &Tensor, &Tensor) -> Tensor;

fn unrolled(x: &Tensor, cell: impl Fn(usize, &Tensor) -> Tensor) -> Tensor {
    (1..STEPS)
        .fold(x.select(0, 0), |state, step| cell(step, &state))
        .to_dtype(x.dtype())
        .square()
        .sum(..)
}

#[rustfmt::skip]
const LOSSES: [(&str, Loss); 9] = [
    ("linear", |x, w, b| unrolled(x, |t, h| (h.linear(w, Some(b)) + x.select(0, t)).tanh())),
    ("an activation", |x, w, b| unrolled(x, |t, h| (h + x.select(0, t)).linear_activation(w, Some(b), Activation::Silu))),
    ("a transposed weight", |x, w, b| unrolled(x, |t, h| (h.matmul(&w.t()) + b + x.select(0, t)).tanh())),
    ("a weight on the left", |x, w, b| unrolled(x, |t, h| (w.matmul(&h.t()).t() * b + x.select(0, t)).tanh())),
    ("a weight with other uses", |x, w, b| unrolled(x, |t, h| {
        let h = if t % 3 == 0 { h * w.select(0, t % 6) + w.sum(0) } else { h.matmul(w) + b.exp() };
        h.tanh() + x.select(0, t)
    })),
    ("a shrinking batch", |x, w, b| (0..STEPS).map(|t| x.select(0, t).narrow(0, 0, 4 - t / 3).linear(w, Some(b)).tanh().sum(..)).reduce(|a, b| a + b).unwrap()),
    ("overlapping windows", |x, w, b| (0..STEPS - 2).map(|t| (x.narrow(0, t, 3).matmul(w) * b).sin().sum(..)).reduce(|a, b| a + b).unwrap()),
    ("interleaved and repeated slices", |x, w, b| {
        let parts = [x.slice(s![..;2, 1..]), x.slice(s![1..;2, 1..]), x.slice(s![..;2, 1..]), x.slice(s![3..3]), x.slice(s![2, ..2, ..3])];
        parts.iter().map(|part| part.sin().sum(..)).fold((w * b).sum(..), |a, b| a * 0.5 + b)
    }),
    ("chunks", |x, w, b| {
        let steps = x.unbind(0);
        unrolled(x, |t, h| {
            let [gate, _, value] = (h.linear(w, Some(b)) + &steps[t]).chunk_exact(-1);
            (gate.sigmoid() * value).repeat([1, 3])
        })
    }),
];

fn gradients(
    loss: impl Fn(&Tensor, &Tensor, &Tensor) -> Tensor,
    inputs: &[Tensor; 3],
    options: &BackwardOptions,
) -> [Tensor; 3] {
    let [x, w, b] = inputs.each_ref().map(|input| input.detach().requires_grad());
    let grads = loss(&x, &w, &b).backward_with(options);
    [x, w, b].map(|leaf| grads[&leaf].detach())
}

#[test]
fn sums_over_steps_equal_those_added_one_by_one() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let inputs =
            [&[STEPS, 4, 6][..], &[6, 6], &[6]].map(|shape| Tensor::randn(shape, &rng) * 0.4);
        let (plain, on_tape) = (BackwardOptions::new(), BackwardOptions::new().create_graph(true));
        for (name, loss) in LOSSES {
            // A pass that is itself on the tape adds each term as it comes.
            let exact = gradients(loss, &inputs.each_ref().map(in_f64), &on_tape);
            let (singles, mixed) = (
                gradients(loss, &inputs, &plain),
                with_precision(Precision::Mixed, || gradients(loss, &inputs, &plain)),
            );
            let recomputed = gradients(|x, w, b| checkpoint(|| loss(x, w, b)), &inputs, &plain);
            for input in 0..3 {
                assert_close(&singles[input], &exact[input], 1e-5, name);
                assert_close(&mixed[input], &exact[input], 1e-2, name);
                assert_eq!(doubles(&recomputed[input]), doubles(&singles[input]), "{name}");
            }
        }
    }
}

/// Its outputs, and the gradients of `x`, of `state` and of all its parameters.
fn through<M: Module>(
    layer: &M,
    inputs: [&Tensor; 2],
    forward: impl Fn(&M, &Tensor, &Tensor) -> Vec<Tensor>,
) -> Vec<Tensor> {
    let [x, state] = inputs.map(|input| input.detach().requires_grad());
    let outputs = forward(layer, &x, &state);
    let losses = outputs.iter().map(|output| (output + 0.5).square().sum(..));
    let grads = losses.reduce(|a, b| a + b).unwrap().backward();
    let of_parameters = Vec::from_iter(layer.parameters().iter().map(|own| grads[own].clone()));
    [outputs, vec![grads[&x].clone(), grads[&state].clone()], of_parameters].concat()
}

fn agrees_with_f64<M: Module + Clone>(
    layer: M,
    [x, state]: [&Tensor; 2],
    tolerance: f64,
    forward: impl Fn(&M, &Tensor, &Tensor) -> Vec<Tensor>,
) {
    // In f64 the layer runs its definition.
    let precise = layer.deep_copy();
    precise.move_to(&Device::cpu()).unwrap();
    precise.cast_to(DType::F64);
    let exact = through(&precise, [&in_f64(x), &in_f64(state)], &forward);
    let all = through(&layer, [x, state], &forward);
    for (which, found) in all.iter().enumerate() {
        assert_close(found, &exact[which], tolerance, &format!("result {which} for {x:?}"));
    }
    // Without gradients its kernel saves nothing.
    let inferred = tapegrad::no_grad(|| forward(&layer, x, state));
    assert_close(&inferred[0], &exact[0], tolerance, &format!("inference on {x:?}"));
}

fn check_recurrent_layers(
    rng: &Generator,
    (positions, batch, hidden): (usize, &[usize], usize),
    dtype: DType,
    tolerance: f64,
) {
    let options = nn::RnnOptions::new().num_layers(2).bidirectional(true);
    let x = &Tensor::randn([&[positions], batch, &[5]].concat(), rng).to_dtype(dtype);
    let state = &Tensor::randn([&[4], batch, &[hidden]].concat(), rng).to_dtype(dtype);
    let (lstm, gru) =
        (nn::Lstm::new(5, hidden, &options, rng), nn::Gru::new(5, hidden, &options, rng));
    lstm.cast_to(dtype);
    gru.cast_to(dtype);
    agrees_with_f64(lstm, [x, state], tolerance, |lstm, x, state| {
        let (outputs, (hidden, cell)) = lstm.forward(x, Some(&(state.clone(), state.cos())));
        vec![outputs, hidden, cell]
    });
    agrees_with_f64(gru, [x, state], tolerance, |gru, x, state| {
        <[_; 2]>::from(gru.forward(x, Some(state))).into()
    });
}

#[test]
fn recurrent_layers_agree_with_their_definitions_at_any_length() {
    let small = [(1, &[3][..], 8), (2, &[], 8), (STEPS, &[3], 8), (3, &[0], 8), (STEPS, &[2], 1)];
    // These have several tiles of the CPU's matmuls, and rows of no round length.
    let large = [(2, &[11][..], 139), (STEPS, &[11], 139), (STEPS, &[200], 33)];
    for device in both() {
        for sizes in small.into_iter().chain(large) {
            check_recurrent_layers(&Generator::new(0, &device), sizes, DType::F32, 1e-5);
        }
    }
}

#[test]
fn recurrent_layers_take_halves() {
    for device in both() {
        // A few roundings of each.
        for (dtype, tolerance) in [(DType::F16, 4e-3), (DType::BF16, 3e-2)] {
            for sizes in [(STEPS, &[3][..], 7), (3, &[64], 64)] {
                check_recurrent_layers(&Generator::new(0, &device), sizes, dtype, tolerance);
            }
        }
    }
}

#[test]
fn a_cell_state_of_halves_keeps_adding_under_a_transform() {
    let rng = &Generator::new(0, &Device::cpu());
    let lstm = nn::Lstm::new(1, 1, &nn::RnnOptions::new(), rng);
    lstm.parameters().iter().for_each(|own| own.set(own.value().ones_like() * 20));
    lstm.cast_to(DType::BF16);
    // Every gate is 1, so each step adds 1. In bf16, 256 + 1 is 256.
    let x = Tensor::ones([1, 320, 1], rng.device()).to_dtype(DType::BF16);
    let last_cell = |x: &Tensor| lstm.forward(x, None).1.1;
    assert_values(&last_cell(&x.select(0, 0)), &[320.0], 0.0);
    assert_values(&tapegrad::autograd::vmap(last_cell)(&x), &[320.0], 0.0);
}
