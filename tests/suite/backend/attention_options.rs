//! Each of attention's options, alone and together, against a definition in f64 that shares none of its code.

use tapegrad::AttentionOptions;
use tapegrad::autograd::{grad, vmap};
use tapegrad::prelude::*;

use crate::ops::table::upstream;
use crate::support::*;

const BATCH: usize = 2;
const HEADS: [usize; 2] = [4, 2];
const SIZE: usize = 8;

#[derive(Clone, Copy, Debug)]
struct Case {
    /// Of queries and keys.
    lengths: [usize; 2],
    first_query: usize,
    is_causal: bool,
    window: Option<usize>,
    /// Whether the bias varies along each axis.
    bias: Option<[bool; 4]>,
    soft_cap: Option<f64>,
    dropout: f64,
    has_documents: bool,
    is_padded: bool,
}

const PLAIN: Case = Case {
    lengths: [75, 75],
    first_query: 0,
    is_causal: false,
    window: None,
    bias: None,
    soft_cap: None,
    dropout: 0.0,
    has_documents: false,
    is_padded: false,
};

const EVERYTHING: Case = Case {
    lengths: [70, 133],
    first_query: 60,
    is_causal: true,
    window: Some(50),
    bias: Some([false, true, true, true]),
    soft_cap: Some(2.0),
    dropout: 0.3,
    has_documents: true,
    is_padded: true,
};

/// Runs of unequal length. An id may come again.
fn document_of(example: usize, position: usize) -> usize {
    (position * position / 700 + position / 97 * example) / (1 + example)
}

impl Case {
    fn is_padding(self, example: usize, key: usize) -> bool {
        self.is_padded && (key * 7 + example).is_multiple_of(5)
    }

    fn sees(self, example: usize, query: usize, key: usize) -> bool {
        let position = self.first_query + query;
        (!self.is_causal || key <= position)
            && self.window.is_none_or(|size| key.abs_diff(position) < size)
            && (!self.has_documents || document_of(example, key) == document_of(example, position))
            && !self.is_padding(example, key)
    }

    fn definition(self, x: &[Tensor]) -> Tensor {
        let ([queries, keys], cpu) = (self.lengths, &Device::cpu());
        let [k, v] = [&x[1], &x[2]].map(|x| x.repeat_interleave(HEADS[0] / HEADS[1], 1));
        let mut scores = x[0].matmul(&k.transpose(2, 3)) / (SIZE as f64).sqrt();
        scores = self.soft_cap.iter().fold(scores, |scores, &cap| (scores / cap).tanh() * cap);
        scores = x[3..].iter().fold(scores, |scores, bias| scores + bias);
        let seen = (0..BATCH * queries * keys)
            .map(|at| self.sees(at / keys / queries, at / keys % queries, at % keys));
        let weights = scores.exp()
            * Tensor::from_slice(&Vec::from_iter(seen), [BATCH, 1, queries, keys], cpu);
        let kept = Tensor::rand(scores.shape(), &Generator::new(5, cpu)).ge(self.dropout);
        (&weights / weights.sum_keepdim(3).clamp_min(1e-100) * kept / (1.0 - self.dropout))
            .matmul(&v)
    }

    fn attention(self, x: &[Tensor]) -> Tensor {
        let (keys, device) = (self.lengths[1], x[0].device());
        let mut options =
            AttentionOptions::new().causal(self.is_causal).first_query(self.first_query);
        options = options.dropout(self.dropout, &Generator::new(5, device));
        options = self.window.into_iter().fold(options, AttentionOptions::sliding_window);
        options = self.soft_cap.into_iter().fold(options, AttentionOptions::soft_cap);
        options = x[3..].iter().fold(options, AttentionOptions::bias);
        let places = || (0..BATCH * keys).map(|at| (at / keys, at % keys));
        if self.has_documents {
            let numbers =
                Vec::from_iter(places().map(|(example, key)| document_of(example, key) as i64));
            let numbers = Tensor::from_slice(&numbers, [BATCH, keys], device);
            options = options.documents(&numbers.remainder(3));
        }
        if self.is_padded {
            let is_padding =
                Vec::from_iter(places().map(|(example, key)| self.is_padding(example, key)));
            options =
                options.key_padding_mask(&Tensor::from_slice(&is_padding, [BATCH, keys], device));
        }
        x[0].scaled_dot_product_attention(&x[1], &x[2], &options)
    }

    /// Exact in bf16, so that every precision has the same inputs.
    fn inputs(self) -> Vec<Tensor> {
        let ([queries, keys], rng) = (self.lengths, &Generator::new(1, &Device::cpu()));
        let scores = [BATCH, HEADS[0], queries, keys];
        let bias = self
            .bias
            .map(|varies| std::array::from_fn(|axis| if varies[axis] { scores[axis] } else { 1 }));
        let shapes = [
            [BATCH, HEADS[0], queries, SIZE],
            [BATCH, HEADS[1], keys, SIZE],
            [BATCH, HEADS[1], keys, SIZE],
        ];
        shapes
            .into_iter()
            .chain(bias)
            .map(|shape| (Tensor::randn(shape, rng) * 16).round() / 16)
            .collect()
    }

    fn check(self, device: &Device, precision: Precision) {
        let inputs = self.inputs();
        let expected = with_gradients(inputs.iter().map(in_f64), |x| self.definition(x));
        let (actual, profile) = device.profile(|| {
            let attention =
                |x: &[Tensor]| with_precision(precision, || self.attention(x)).to_dtype(DType::F32);
            with_gradients(inputs.iter().map(|x| x.to_device(device)), attention)
        });
        let has_all_extras = self.bias.is_some() && self.has_documents && self.is_padded;
        assert!(
            has_all_extras || !profile.describe_plans().contains("softmax"),
            "{self:?} stored its scores"
        );
        let tolerance = match precision {
            Precision::F32 => 5e-6,
            Precision::MixedBf16 => 2e-2,
            _ => 3e-3,
        };
        for (part, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            assert_close(
                actual,
                expected,
                tolerance,
                &format!("result {part} of {self:?} in {precision:?}"),
            );
        }
    }
}

fn with_gradients(
    inputs: impl Iterator<Item = Tensor>,
    op: impl Fn(&[Tensor]) -> Tensor,
) -> Vec<Tensor> {
    let inputs = Vec::from_iter(inputs.map(|x| x.requires_grad()));
    let output = op(&inputs);
    let grads = (&output * upstream(&output)).sum(..).backward();
    [output].into_iter().chain(inputs.iter().map(|x| grads[x].clone())).collect()
}

fn each_option() -> Vec<Case> {
    let causal = Case { is_causal: true, ..PLAIN };
    vec![
        Case { dropout: 0.3, ..PLAIN },
        Case { dropout: 0.1, lengths: [64, 128], ..causal },
        Case { window: Some(2), ..causal },
        Case { window: Some(20), lengths: [200, 200], ..causal },
        Case { window: Some(40), lengths: [150, 100], first_query: 17, ..PLAIN },
        Case { has_documents: true, lengths: [200, 200], ..PLAIN },
        Case { has_documents: true, lengths: [40, 200], first_query: 160, ..causal },
        Case { soft_cap: Some(0.5), ..causal },
        Case { bias: Some([true; 4]), ..causal },
        Case { bias: Some([false, false, true, true]), ..PLAIN },
        Case { bias: Some([false, true, false, true]), ..causal },
        Case { bias: Some([true, false, false, true]), ..PLAIN },
    ]
}

#[test]
fn each_option_gives_the_definition_in_f32() {
    for device in both() {
        each_option()
            .into_iter()
            .chain([EVERYTHING])
            .for_each(|case| case.check(&device, Precision::F32));
    }
}

#[test]
fn each_option_gives_the_definition_on_tensor_cores() {
    for device in both() {
        for precision in [Precision::Fast, Precision::Mixed, Precision::MixedBf16] {
            // Software takes seconds to compile each variant. Windows need none of their own.
            let is_due = |case: &Case| {
                !is_software(&device) || case.window.is_some() && precision == Precision::Mixed
            };
            each_option()
                .into_iter()
                .filter(is_due)
                .chain([EVERYTHING])
                .for_each(|case| case.check(&device, precision));
        }
    }
}

#[test]
fn a_few_queries_give_the_definition_over_any_number_of_keys() {
    for device in both() {
        for lengths @ [queries, keys] in [[1, 2], [1, 256], [3, 700], [8, 3]] {
            let last = Case {
                lengths,
                first_query: keys.saturating_sub(queries),
                is_causal: true,
                ..PLAIN
            };
            last.check(&device, Precision::F32);
            Case { first_query: keys / 2, window: Some(300), ..last }
                .check(&device, Precision::F32);
        }
        for precision in [Precision::F32, Precision::MixedBf16] {
            let far = Case { lengths: [3, 601], first_query: 590, window: Some(400), ..EVERYTHING };
            // That far on, each document is a single token.
            Case { has_documents: false, ..far }.check(&device, precision);
            Case { first_query: 63, ..far }.check(&device, precision);
        }
    }
}

#[test]
fn eight_bindings_serve_any_two_extras_and_the_definition_all_three() {
    if let Some(device) = weakest_gpu() {
        Case { has_documents: false, ..EVERYTHING }.check(&device, Precision::F32);
        EVERYTHING.check(&device, Precision::F32);
    }
}

#[test]
fn transforms_see_the_same_options_and_the_same_dropout() {
    for device in both() {
        let inputs = EVERYTHING.inputs();
        let second_derivative = |inputs: Vec<Tensor>, op: &dyn Fn(&[Tensor]) -> Tensor| {
            let of =
                |q: &Tensor| op(&[std::slice::from_ref(q), &inputs[1..]].concat()).square().sum(..);
            grad(|q: &Tensor| grad(of)(q).square().sum(..))(&inputs[0])
        };
        let expected =
            second_derivative(inputs.iter().map(in_f64).collect(), &|x| EVERYTHING.definition(x));
        let actual =
            second_derivative(inputs.iter().map(|x| x.to_device(&device)).collect(), &|x| {
                EVERYTHING.attention(x)
            });
        assert_close(&actual, &expected, 2e-5, "the second derivative");

        let (rng, x) = (Generator::new(0, &device), Tensor::ones([2, 20, 4], &device));
        let attend = |x: &Tensor| {
            x.scaled_dot_product_attention(x, x, &AttentionOptions::new().dropout(0.5, &rng))
        };
        let mapped = vmap(attend)(&x);
        assert_ne!(read(&mapped.select(0, 0)), read(&mapped.select(0, 1)));
    }
}

#[test]
fn a_bias_as_low_as_floats_go_hides_keys_or_is_shared_by_all() {
    for (device, precision) in
        both().iter().flat_map(|device| [(device, Precision::F32), (device, Precision::Fast)])
    {
        let rng = Generator::new(0, device);
        let [q, k, v] = [(); 3].map(|()| Tensor::randn([2, 20, SIZE], &rng));
        let hidden = Tensor::zeros([2, 1, 20], device)
            .slice_assign(s![0, .., 1..], f32::MIN)
            .slice_assign(s![1], f32::MIN);
        let mixed = with_precision(precision, || {
            q.scaled_dot_product_attention(&k, &v, &AttentionOptions::new().bias(&hidden))
        });
        let expected = Tensor::stack(&[v.slice(s![0, 0]), v.select(0, 1).mean(0)], 0).unsqueeze(1);
        assert_close(&mixed, &expected.expand([2, 20, SIZE]), 1e-3, "the output");
    }
}

#[test]
fn options_that_make_no_sense_are_refused() {
    let (x, new) = (Tensor::ones([2, 1, 5, 4], &Device::cpu()), AttentionOptions::new);
    let ids = Tensor::from_slice(&[0, 0, 1, 1, 1], [5], x.device());
    refuses("would hide every key", || new().sliding_window(0));
    refuses("must be positive and finite, but is 0", || new().soft_cap(0.0));
    refuses("must be positive and finite, but is inf", || new().soft_cap(f64::INFINITY));
    refuses("integers or bools, not f32", || new().documents(&x));
    for (cause, options) in [
        ("a bias is floats, not i32", new().bias(&ids)),
        ("bias [2, 1, 5, 4] does not broadcast", new().bias(&x)),
        ("ids [4] do not fit", new().documents(&ids.narrow(0, 0, 4))),
        ("5 queries from position 1 pass", new().documents(&ids).first_query(1)),
        ("from 0 to 1, but is 2", new().dropout(2.0, &Generator::new(0, x.device()))),
    ] {
        refuses(cause, || x.scaled_dot_product_attention(&x, &x, &options));
    }
}

#[test]
fn long_sums_of_halves_are_rounded_once() {
    // The gradient of a lone value is the sum of all upstream ones: 1,001, by way of 2¹⁷.
    const QUERIES: usize = 1 << 15;
    for device in both() {
        let [q, k] =
            [QUERIES, 1].map(|count| Tensor::zeros([1, count, 4], &device).to_dtype(DType::F16));
        let v = k.detach().requires_grad();
        let mut upstream =
            Vec::from_iter((0..QUERIES).map(|at| if at < QUERIES / 2 { 8.0f32 } else { -8.0 }));
        upstream[0] += 1001.0;
        let upstream = Tensor::from_slice(&upstream, [QUERIES, 1], &device);
        let mixed = q.scaled_dot_product_attention(&k, &v, &AttentionOptions::new());
        assert_eq!(
            doubles(&(mixed.to_dtype(DType::F32) * upstream).sum(..).backward()[&v]),
            [1001.0; 4]
        );
    }
}

#[test]
fn an_expanded_bias_gives_what_the_small_one_does() {
    for device in both() {
        let case = Case { bias: Some([false, true, false, true]), ..PLAIN };
        let inputs = case.inputs();
        let expected = with_gradients(inputs.iter().map(in_f64), |x| case.definition(x));
        let expanded = |x: &[Tensor]| {
            case.attention(&[&x[..3], &[x[3].expand([BATCH, HEADS[0], 75, 75])]].concat())
        };
        let actual = with_gradients(inputs.iter().map(|x| x.to_device(&device)), expanded);
        actual
            .iter()
            .zip(&expected)
            .for_each(|(actual, expected)| assert_close(actual, expected, 5e-6, "a bias"));
    }
}
